package service

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tgbroker/tgbroker/internal/authz"
	"github.com/tgbroker/tgbroker/internal/model"
	"github.com/tgbroker/tgbroker/internal/policy"
)

// recheckInterval bounds how long a stream outlives its token, or a tag that its
// grant rests on. A reload counts at once.
const recheckInterval = 30 * time.Second

// Watch is a request to follow a group.
type Watch struct {
	Group model.GroupRef
	// Targets is empty for all.
	Targets []model.Target
	// SnapshotTimeout bounds the wait for the first update.
	SnapshotTimeout time.Duration
	Stream          Stream
}

// Stream is the caller's end of a Watch.
type Stream interface {
	// Verify checks the caller's credentials again.
	Verify(ctx context.Context) error
	// Send reports whether the caller is still there.
	Send(update Update) bool
}

// Update is a snapshot, or what has changed since the last Update.
type Update struct {
	Snapshot   bool
	Targets    []TargetStatus
	Removed    []model.Target
	ObservedAt time.Time
}

// watcher is one stream.
type watcher struct {
	Watch
	caller model.Caller
	group  model.Group
	// watched is Targets with their ports filled in, sorted, and each once.
	watched []model.Target
	// denial is why the caller may not list the group. If set, it sees only its own targets and claims.
	denial error
	// sent is the frame that the updates so far add up to.
	sent *frame
}

// Watch sends updates until ctx ends or the caller goes, and then returns nil.
func (s *Service) Watch(ctx context.Context, call Call, req Watch) error {
	w := &watcher{Watch: req, caller: call.Caller}
	reloaded := s.authorizer.Reloaded()
	f, current, err := s.joinFeed(ctx, w)
	if err != nil {
		return err
	}
	defer f.leave(w.caller, w.watched)

	recheck := time.NewTicker(recheckInterval)
	defer recheck.Stop()
	for {
		update, err := w.update(current)
		if err != nil {
			return err
		}
		if update.Snapshot || len(update.Targets) > 0 || len(update.Removed) > 0 {
			connected := w.Stream.Send(update)
			if !connected {
				return nil
			}
		}
		due := false
		select {
		case <-current.superseded:
		case <-recheck.C:
			due = true
		case <-reloaded:
		case <-ctx.Done():
			return nil
		}
		// This is checked whatever ended the wait, so that no frame is sent under an old policy.
		if latest := s.authorizer.Reloaded(); due || latest != reloaded {
			reloaded = latest
			if err := s.recheck(ctx, w); err != nil {
				return err
			}
		}
		current = f.frame()
	}
}

// joinFeed authorizes the watcher, and returns its group's feed with the first frame.
func (s *Service) joinFeed(ctx context.Context, w *watcher) (*feed, *frame, error) {
	ctx, cancel := context.WithTimeout(ctx, w.SnapshotTimeout)
	defer cancel()
	for attempt := 1; ; attempt++ {
		if err := s.authorizeWatcher(ctx, w); err != nil {
			return nil, nil, err
		}
		w.watched = w.group.ResolveAll(w.Targets)
		slices.SortFunc(w.watched, model.Target.Compare)
		w.watched = slices.Compact(w.watched)
		f, first, err := s.feeds.join(ctx, w.caller, w.group.ARN, w.watched)
		nameWasStale := model.IsGroupGone(err) && w.Group.ByName()
		if !nameWasStale || attempt == 2 {
			return f, first, err
		}
	}
}

// authorizeWatcher finds the group for a caller who may list it, or who holds every named target in it.
func (s *Service) authorizeWatcher(ctx context.Context, w *watcher) error {
	decision, err := s.authorizer.Authorize(ctx, authz.Request{Caller: w.caller, Action: policy.List, Group: w.Group})
	w.group = decision.Group
	w.denial = err
	if !model.HasReason(err, model.PolicyDenied) || len(w.Targets) == 0 {
		return err
	}
	for _, group := range s.targets.StoredGroups(w.Group) {
		if s.holdsAll(w, group) && (!w.Group.ByName() || !s.directory.Deleted(group.ARN)) {
			w.group = group
			return nil
		}
	}
	return err
}

func (s *Service) holdsAll(w *watcher, group model.Group) bool {
	for _, target := range group.ResolveAll(w.Targets) {
		if !slices.ContainsFunc(s.targets.Record(group.ARN, target).Claims, w.owns) {
			return false
		}
	}
	return true
}

// owns ignores the instance, which a watch does not name and which proves nothing.
func (w *watcher) owns(claim model.Claim) bool { return claim.Caller.Holder("") == w.caller.Holder("") }

// recheck ends a stream only for a definite refusal, and not for an outage.
func (s *Service) recheck(ctx context.Context, w *watcher) error {
	ctx, cancel := context.WithTimeout(ctx, authz.TagsTimeout)
	defer cancel()
	if err := w.Stream.Verify(ctx); model.HasReason(err, model.CallerUnverified) {
		return err
	}
	_, err := s.authorizer.Authorize(ctx, authz.Request{Caller: w.caller, Action: policy.List, Group: w.group.ARN})
	switch {
	case err == nil:
		w.denial = nil
	case model.HasReason(err, model.PolicyDenied) && len(w.Targets) > 0:
		w.denial = err
	case !model.AsError(err).Reason.Retryable():
		return err
	}
	return nil
}

// update returns what the caller lacks of the frame.
func (w *watcher) update(next *frame) (Update, error) {
	if next.err != nil {
		return Update{}, next.err
	}
	update := Update{Snapshot: w.sent == nil, ObservedAt: next.readAt}
	var before map[model.Target]revision
	if w.sent != nil {
		before = w.sent.targets
	}
	w.sent = next
	for _, target := range w.targetsIn(before, next.targets) {
		was, known := before[target]
		now, present := next.targets[target]
		if w.denial != nil {
			now.Claims = w.ownClaims(now.Claims)
			// A holder that has let go may see its target drain, but not its next owner's health.
			if len(now.Claims) == 0 && now.Registered() {
				return Update{}, w.denial
			}
		}
		if present && now.number != was.number {
			update.Targets = append(update.Targets, now.TargetStatus)
		} else if known && !present {
			update.Removed = append(update.Removed, target)
		}
	}
	slices.SortFunc(update.Targets, func(a, b TargetStatus) int { return a.Compare(b.Target) })
	slices.SortFunc(update.Removed, model.Target.Compare)
	return update, nil
}

// targetsIn returns the watched targets or, for a watch of the whole group, those of either frame.
func (w *watcher) targetsIn(before, next map[model.Target]revision) []model.Target {
	if len(w.watched) > 0 {
		return w.watched
	}
	all := slices.Collect(maps.Keys(next))
	for target := range before {
		if _, still := next[target]; !still {
			all = append(all, target)
		}
	}
	return all
}

func (w *watcher) ownClaims(claims []ClaimStatus) (own []ClaimStatus) {
	for _, claim := range claims {
		if w.owns(claim.Claim) {
			own = append(own, claim)
		}
	}
	return own
}

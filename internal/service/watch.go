package service

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tgbroker/tgbroker/internal/groups"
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
	// Patience bounds the wait for the snapshot.
	Patience time.Duration
	// Verify checks the caller's credentials again.
	Verify func(context.Context) error
	// Send reports whether the caller is still there.
	Send func(Update) bool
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
	// denial is why the caller may not list the group. If set, it sees only its own targets and claims.
	denial error
	// sent is the frame that the caller's picture matches.
	sent *frame
}

// Watch sends updates until ctx ends or the caller goes, and then returns nil.
func (s *Service) Watch(ctx context.Context, call Call, req Watch) error {
	w := &watcher{Watch: req, caller: call.Caller}
	reloaded := *s.access.replaced.Load()
	var f *feed
	opening, cancel := context.WithTimeout(ctx, req.Patience)
	current, err := twiceIfStale(req.Group, func() (first *frame, stale bool, err error) {
		if err := s.admitWatcher(opening, w); err != nil {
			return nil, false, err
		}
		w.Targets = withPorts(w.group, req.Targets)
		slices.SortFunc(w.Targets, model.Target.Compare)
		w.Targets = slices.Compact(w.Targets)
		f, first, err = s.feeds.join(opening, w.group.ARN, w.Targets)
		return first, model.IsGroupGone(err), err
	})
	cancel()
	if err != nil {
		return err
	}
	defer f.leave(w.Targets)

	recheck := time.NewTicker(recheckInterval)
	defer recheck.Stop()
	for {
		update, err := w.update(current)
		if err != nil {
			return err
		}
		if (update.Snapshot || len(update.Targets)+len(update.Removed) > 0) && !w.Send(update) {
			return nil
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
		if latest := *s.access.replaced.Load(); due || latest != reloaded {
			reloaded = latest
			if err := s.recheck(ctx, w); err != nil {
				return err
			}
		}
		current = f.frame()
	}
}

// admitWatcher finds the group for a caller who may list it, or who holds every named target in it.
func (s *Service) admitWatcher(ctx context.Context, w *watcher) error {
	l, err := s.access.decide(ctx, question{caller: w.caller, action: policy.List, group: w.Group})
	if w.group, w.denial = l.group, err; !model.HasReason(err, model.PolicyDenied) || len(w.Targets) == 0 {
		return err
	}
	for _, group := range s.claims.Known(w.Group) {
		holdsAll := !slices.ContainsFunc(withPorts(group, w.Targets), func(target model.Target) bool {
			return !slices.ContainsFunc(s.claims.Record(group.ARN, target).Claims, w.owns)
		})
		if holdsAll && (!w.Group.ByName() || !s.directory.Deleted(group.ARN)) {
			w.group = group
			return nil
		}
	}
	return err
}

// owns ignores the instance, which a watch does not name and which proves nothing.
func (w *watcher) owns(claim model.Claim) bool { return claim.Caller.Holder("") == w.caller.Holder("") }

// recheck ends a stream only for a definite refusal, and not for an outage.
func (s *Service) recheck(ctx context.Context, w *watcher) error {
	ctx, cancel := context.WithTimeout(ctx, firstTagsPatience)
	defer cancel()
	if err := w.Verify(ctx); model.HasReason(err, model.CallerUnverified) {
		return err
	}
	_, err := s.access.decide(ctx, question{caller: w.caller, action: policy.List, group: w.group.ARN})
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
	consider := func(target model.Target) error {
		was, known := before[target]
		now, present := next.targets[target]
		if w.denial != nil {
			now.Claims = slices.DeleteFunc(slices.Clone(now.Claims), func(c ClaimStatus) bool { return !w.owns(c.Claim) })
			// A holder that has let go may see its target drain, but not its next owner's health.
			if len(now.Claims) == 0 && now.Registered() {
				return w.denial
			}
		}
		if present && now.number != was.number {
			update.Targets = append(update.Targets, now.TargetStatus)
		} else if known && !present {
			update.Removed = append(update.Removed, target)
		}
		return nil
	}
	watched := w.Targets
	if len(watched) == 0 {
		watched = slices.Collect(maps.Keys(next.targets))
		for target := range before {
			if _, still := next.targets[target]; !still {
				watched = append(watched, target)
			}
		}
	}
	for _, target := range watched {
		if err := consider(target); err != nil {
			return Update{}, err
		}
	}
	slices.SortFunc(update.Targets, func(a, b TargetStatus) int { return a.Compare(b.Target) })
	slices.SortFunc(update.Removed, model.Target.Compare)
	return update, nil
}

// watchedStatuses returns the group as the broker knows it now, and when AWS was last read.
func (s *Service) watchedStatuses(ctx context.Context, group model.GroupRef, only []model.Target) (map[model.Target]TargetStatus, time.Time) {
	// Claims first: by the time a released claim is gone, its target shows as draining.
	var view groups.View
	records := make(map[model.Target]model.Record, len(only))
	if only == nil {
		records, view = s.claims.Records(group), s.directory.LastView(group)
	} else {
		for _, target := range only {
			records[target] = s.claims.Record(group, target)
		}
		view = s.directory.LastViewOf(group, only)
	}
	covers := s.access.quietCoverage(ctx, group)
	statuses := make(map[model.Target]TargetStatus, len(view.Targets))
	for _, target := range presentOrClaimed(view, records) {
		statuses[target] = statusOf(group, target, view, records[target], covers)
	}
	return statuses, view.ReadAt
}

package service

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tgbroker/tgbroker/internal/model"
	"github.com/tgbroker/tgbroker/internal/policy"
)

// syncKey is what a whole set belongs to. The group is by name, as both forms may mean one.
type syncKey struct {
	group  model.GroupRef
	holder model.Holder
}

func syncKeyOf(call Call, w Write) syncKey {
	return syncKey{w.Group.WithoutID(), call.Caller.Holder(w.Instance)}
}

func syncLockTimeout(group model.GroupRef) error {
	return model.Errorf(model.OutcomeUnknown, "time ran out behind an earlier call of this holder's for %s; this one changed nothing", group).WithFix("Retry")
}

// syncSet collects the results of a Sync.
type syncSet struct {
	*resultSet
	// group is zero for an empty set, which needs neither a grant nor AWS.
	group model.Group
	// renewed has the indexes of the targets that needed no write, and so get no audit line.
	renewed map[int]bool
}

func newSyncSet(call Call, w Write) *syncSet {
	return &syncSet{resultSet: newResultSet(call, w), renewed: map[int]bool{}}
}

// Sync makes the holder's claims in the group exactly w.Targets. With keep, what it releases stays in AWS.
func (s *Service) Sync(ctx context.Context, call Call, w Write, keep bool) (Reply, error) {
	s.NoteRenewal(call, w)
	key := syncKeyOf(call, w)
	if err := s.syncLocks.Lock(ctx, key); err != nil {
		return Reply{}, syncLockTimeout(w.Group)
	}
	defer s.syncLocks.Unlock(key)

	set := newSyncSet(call, w)
	err := s.claimSet(ctx, set)
	if set.nameWasStale(err) {
		set = newSyncSet(call, w)
		err = s.claimSet(ctx, set)
	}
	if err != nil {
		return Reply{}, err
	}

	// If no new target could be claimed, the old ones stay, unless they take up the room.
	overQuota := set.failedWith(model.TargetQuotaExceeded)
	var released []model.Result
	if !set.allFailed() || len(overQuota) > 0 {
		released = s.releaseRest(ctx, set, keep)
	}
	if removed := countRemoved(released); len(overQuota) > 0 && removed > 0 {
		s.retryOverQuota(ctx, set, overQuota, removed)
	}

	warnings := s.auditAndReply(set.withoutRenewals()).Warnings
	if len(w.Targets) == 0 && len(released) == 0 {
		warnings = append(warnings, warnOfIdleRelease(key.holder, s.claimsIn(w.Group), "target")...)
	}
	return Reply{Results: set.results, Released: released, Warnings: warnings}, nil
}

// allFailed is false of an empty set.
func (set *syncSet) allFailed() bool {
	for _, result := range set.results {
		if result.Err == nil {
			return false
		}
	}
	return len(set.results) > 0
}

// withoutRenewals returns the results that are to be audited.
func (set *syncSet) withoutRenewals() *resultSet {
	changes := &resultSet{Write: set.Write, call: set.call, arn: set.arn}
	for i, result := range set.results {
		if !set.renewed[i] {
			changes.results = append(changes.results, result)
			changes.grants = append(changes.grants, set.grants[i])
		}
	}
	return changes
}

func countRemoved(released []model.Result) (removed int) {
	for _, result := range released {
		if result.Outcome == model.Deregistered {
			removed++
		}
	}
	return removed
}

// claimsIn returns every claim in the groups that the reference can mean.
func (s *Service) claimsIn(ref model.GroupRef) (claims []model.Claim) {
	for _, group := range s.targets.StoredGroups(ref) {
		for _, record := range s.targets.Records(group.ARN) {
			claims = append(claims, record.Claims...)
		}
	}
	return claims
}

// claimSet gives every target of the set its result.
func (s *Service) claimSet(ctx context.Context, set *syncSet) error {
	if len(set.Targets) == 0 {
		return nil
	}
	decision, err := s.authorizer.AuthorizeEach(ctx, set.authzRequest(policy.Register))
	if err != nil {
		return err
	}
	set.setDecision(decision)
	set.group = decision.Group
	for i, denial := range decision.Denials {
		if denial != nil {
			set.results[i] = model.FailedResult(set.resolved(set.group, i), denial)
		}
	}
	selected, err := set.selectRegistrable(set.group)
	if err != nil {
		return err
	}
	if !set.DryRun {
		selected = s.renewUnchanged(set, selected)
	}
	return s.registerSelected(ctx, set.resultSet, set.group, selected)
}

// renewUnchanged renews the claims that are as the set wants them. It returns the rest of the selection.
func (s *Service) renewUnchanged(set *syncSet, selected selection) (rest selection) {
	own := map[model.Target]model.Record{}
	for _, record := range s.targets.Own(set.arn, set.holder()) {
		own[record.Target] = record
	}
	view := s.directory.LastViewOf(set.arn, slices.Collect(maps.Keys(own)))
	rest = selection{}
	var renewable []model.Record
	for i, spec := range selected {
		record, held := own[spec.Target]
		heldBy := s.drains.RefOf(record)
		missing := !view.ReadAt.IsZero() && !view.Has(spec.Target)
		switch {
		case held && record.Claims[0].Evicted():
			// Register will refuse it. It is renewed all the same, as its lapse would end the eviction.
			renewable = append(renewable, record)
			rest[i] = spec
		case held && heldBy.Name != "" && isHeldAs(record, spec, set.TTL):
			renewable = append(renewable, record)
			set.results[i] = model.Result{Target: spec, Outcome: model.Drained, Drain: heldBy}
			set.renewed[i] = true
		case held && !missing && record.Placed && isHeldAs(record, spec, set.TTL):
			renewable = append(renewable, record)
			set.results[i] = model.Result{Target: spec, Outcome: model.Registered}
			set.renewed[i] = true
		default:
			rest[i] = spec
		}
	}
	s.targets.Renew(set.arn, renewable)
	return rest
}

// isHeldAs reports whether a Register of the target with that ttl would change nothing in the claim of a record from Manager.Own.
func isHeldAs(own model.Record, spec model.TargetSpec, ttl time.Duration) bool {
	claim := own.Claims[0]
	sameZone := spec.ZoneID == "" || spec.ZoneID == claim.ZoneID
	return claim.State == model.ClaimHeld && claim.Live() && claim.TTL == ttl && own.Asked == spec.Placement && sameZone
}

// releaseRest releases the holder's claims that are not in the set, in the group
// and in deleted ones that had its name, and audits that.
func (s *Service) releaseRest(ctx context.Context, set *syncSet, keep bool) (released []model.Result) {
	for _, group := range s.storedGroups(set.Group) {
		w := set.Write
		w.Targets = s.heldOutsideSet(set, group)
		if len(w.Targets) == 0 {
			continue
		}
		rs := newResultSet(set.call, w)
		rs.arn = group.ARN
		if ctx.Err() == nil {
			all := selection(maps.Collect(slices.All(w.Targets)))
			rs.setResults(all, s.release(ctx, rs.targetsRequest(group, all), keep))
		} else {
			// The lane would send these removals before the additions that are still queued.
			tooLate := model.Errorf(model.OutcomeUnknown, "time ran out before the new targets were registered, so this one was not released").
				WithFix("Retry, with a longer deadline")
			for i, spec := range w.Targets {
				rs.results[i] = model.FailedResult(spec, tooLate)
			}
		}
		s.noteOwnInstances(set.holder(), []model.Group{group}, rs.results)
		released = append(released, s.auditAndReply(rs).Results...)
	}
	return released
}

// heldOutsideSet returns, sorted, the targets that the holder claims in the group and that the set does not want there.
func (s *Service) heldOutsideSet(set *syncSet, group model.Group) (outside []model.TargetSpec) {
	wanted := map[model.Target]bool{}
	if group.ARN == set.group.ARN {
		for i := range set.Targets {
			wanted[set.resolved(set.group, i).Target] = true
		}
	}
	for target, record := range s.targets.Records(group.ARN) {
		claim := record.ClaimOf(set.holder())
		if claim != nil && claim.State != model.ClaimLeft && !wanted[target] {
			outside = append(outside, model.TargetSpec{Target: target})
		}
	}
	slices.SortFunc(outside, func(a, b model.TargetSpec) int { return a.Compare(b.Target) })
	return outside
}

// retryOverQuota registers the targets that did not fit, now that others have gone.
func (s *Service) retryOverQuota(ctx context.Context, set *syncSet, overQuota selection, removed int) {
	for i := range overQuota {
		set.results[i] = model.Result{}
	}
	if err := s.registerSelected(ctx, set.resultSet, set.group, overQuota); err != nil {
		for i, spec := range overQuota {
			set.results[i] = model.FailedResult(spec, err)
		}
	}
	detail := fmt.Sprintf(". The claims outside the set were released to make room, which removed %d of their targets", removed)
	for i := range overQuota {
		if failure := set.results[i].Err; failure != nil {
			set.results[i].Err = failure.WithDetail(detail)
		}
	}
}

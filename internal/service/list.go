package service

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tgbroker/tgbroker/internal/groups"
	"github.com/tgbroker/tgbroker/internal/model"
	"github.com/tgbroker/tgbroker/internal/policy"
	"github.com/tgbroker/tgbroker/internal/targets"
)

// listFreshness is how old a read may be and still serve List. It bounds what
// any number of readers cost.
const listFreshness = time.Second

// Page selects part of an ordered listing.
type Page[Key any] struct {
	Size int
	// After is the last key of the previous page, or nil for the first page.
	After *Key
}

// TargetStatus is a target as AWS and the broker see it.
type TargetStatus struct {
	model.TargetHealth
	Claims []ClaimStatus
	// Unmanaged means that the target is registered and the broker leaves it alone.
	Unmanaged bool
}

// ClaimStatus is a claim as it stands under today's policy.
type ClaimStatus struct {
	model.Claim
	Group        model.GroupRef
	Target       model.TargetSpec
	Unauthorized bool
}

// List returns a page of the targets that are in the group or have a claim on it.
func (s *Service) List(ctx context.Context, call Call, ref model.GroupRef, page Page[model.Target]) (statuses []TargetStatus, more bool, err error) {
	var group model.Group
	view, err := twiceIfStale(ref, func() (groups.View, bool, error) {
		l, err := s.access.decide(ctx, question{caller: call.Caller, action: policy.List, group: ref})
		if err != nil {
			return groups.View{}, false, err
		}
		group = l.group
		view, err := s.directory.Health(ctx, group.ARN, listFreshness)
		return view, model.IsGroupGone(err), err
	})
	if err != nil {
		return nil, false, err
	}
	records := s.claims.Records(group.ARN)
	listed := presentOrClaimed(view, records)
	listed = slices.DeleteFunc(listed, func(t model.Target) bool { return page.After != nil && t.Compare(*page.After) <= 0 })
	slices.SortFunc(listed, model.Target.Compare)
	covers := s.access.Coverage(ctx, group.ARN)
	for _, target := range listed[:min(len(listed), page.Size)] {
		statuses = append(statuses, statusOf(group.ARN, target, view, records[target], covers))
	}
	return statuses, len(listed) > page.Size, nil
}

func presentOrClaimed(view groups.View, records map[model.Target]model.Record) []model.Target {
	listed := slices.Collect(maps.Keys(view.Targets))
	for target, record := range records {
		if _, shown := view.Targets[target]; !shown && len(record.Claims) > 0 {
			listed = append(listed, target)
		}
	}
	return listed
}

func statusOf(group model.GroupRef, target model.Target, view groups.View, record model.Record, covers targets.Coverage) TargetStatus {
	health, shown := view.Targets[target]
	if !shown {
		health = model.TargetHealth{TargetSpec: model.TargetSpec{Target: target, Placement: record.Asked}, Health: model.Absent}
	}
	status := TargetStatus{TargetHealth: health, Unmanaged: health.Registered() && len(record.Claims) == 0 && !record.Placed}
	for _, claim := range record.Claims {
		status.Claims = append(status.Claims, claimStatus(group, record, claim, covers))
	}
	return status
}

func claimStatus(group model.GroupRef, record model.Record, claim model.Claim, covers targets.Coverage) ClaimStatus {
	return ClaimStatus{Claim: claim, Group: group, Target: model.TargetSpec{Target: record.Target, Placement: record.Asked}, Unauthorized: covers.Denies(record.Target, claim)}
}

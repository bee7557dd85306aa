package service

import (
	"maps"
	"slices"

	"github.com/tgbroker/tgbroker/internal/authz"
	"github.com/tgbroker/tgbroker/internal/drain"
	"github.com/tgbroker/tgbroker/internal/groups"
	"github.com/tgbroker/tgbroker/internal/model"
)

// TargetStatus is a target as AWS and the broker see it.
type TargetStatus struct {
	model.TargetHealth
	Claims []ClaimStatus
	// Unmanaged means that the target is registered and the broker leaves it alone.
	Unmanaged bool
	Drain     model.DrainRef
}

// ClaimStatus is a claim as it stands under today's policy.
type ClaimStatus struct {
	model.Claim
	Group        model.GroupRef
	Target       model.TargetSpec
	Unauthorized bool
	Drain        model.DrainRef
	// Health is its target's. Only ListClaims fills it in.
	Health model.HealthState
}

// State is a word that describes a claim, or a target that has none.
type State string

// The states. They are part of the API.
const (
	Held         State = "held"
	Leased       State = "leased"
	Pending      State = "pending"
	Releasing    State = "releasing"
	Lapsed       State = "lapsed"
	Evicted      State = "evicted"
	Drained      State = "drained"
	Unauthorized State = "unauthorized"
	Unmanaged    State = "unmanaged"
)

// ClaimStates are those that a claim can be in.
var ClaimStates = []State{Held, Leased, Pending, Releasing, Lapsed, Evicted, Drained, Unauthorized}

// Is reports whether the claim is in the state. It can be in several, such as Drained and Lapsed.
func (c *ClaimStatus) Is(state State) bool {
	switch state {
	case Held:
		return c.State == model.ClaimHeld && c.Live() && c.Drain.Name == ""
	case Leased:
		return c.Is(Held) && c.TTL != 0
	case Pending:
		return c.State == model.ClaimPending && !c.Evicted()
	case Releasing:
		return c.State == model.ClaimReleasing
	case Lapsed:
		return c.Renewable() && c.Lease.Lapsed
	case Evicted:
		return c.Evicted()
	case Drained:
		return c.Drain.Name != ""
	case Unauthorized:
		return c.Unauthorized
	default:
		return false
	}
}

// claimStatusOf leaves Unauthorized and Health for its caller.
func claimStatusOf(group model.GroupRef, record model.Record, claim model.Claim, drain model.DrainRef) ClaimStatus {
	status := ClaimStatus{Claim: claim, Group: group, Target: model.TargetSpec{Target: record.Target, Placement: record.Asked, ZoneID: claim.ZoneID}}
	if claim.Renewable() {
		status.Drain = drain
	}
	return status
}

// lastHealth returns the target's state in a view that may have had no read. It is empty if that says nothing of the target.
func lastHealth(view groups.View, target model.Target) model.HealthState {
	if health, shown := view.Targets[target]; shown || view.ReadAt.IsZero() {
		return health.State
	}
	return model.Absent.State
}

// presentOrClaimed returns the targets that AWS shows or that have a claim, in no order.
func presentOrClaimed(view groups.View, records map[model.Target]model.Record) []model.Target {
	listed := slices.AppendSeq(make([]model.Target, 0, len(view.Targets)), maps.Keys(view.Targets))
	for target, record := range records {
		if _, shown := view.Targets[target]; !shown && len(record.Claims) > 0 {
			listed = append(listed, target)
		}
	}
	return listed
}

func statusOf(group model.GroupRef, target model.Target, view groups.View, record model.Record, coverage *authz.Coverage, drains *drain.Registry) TargetStatus {
	health, shown := view.Targets[target]
	if !shown {
		health = model.TargetHealth{TargetSpec: model.TargetSpec{Target: target, Placement: record.Asked}, Health: model.Absent}
	}
	status := TargetStatus{TargetHealth: health, Unmanaged: health.Registered() && !record.Managed(), Drain: drains.RefOf(record)}
	status.ZoneID = record.ZoneID()
	for _, claim := range record.Claims {
		claimStatus := claimStatusOf(group, record, claim, status.Drain)
		claimStatus.Unauthorized = coverage.Denies(target, claim)
		status.Claims = append(status.Claims, claimStatus)
	}
	return status
}

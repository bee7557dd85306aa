package diagnose

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/tgbroker/tgbroker/internal/authz"
	"github.com/tgbroker/tgbroker/internal/aws/awsaccount"
	"github.com/tgbroker/tgbroker/internal/groups"
	"github.com/tgbroker/tgbroker/internal/model"
)

// Subject is a group that the caller may diagnose, with what the broker knows of it.
type Subject struct {
	model.GroupFacts
	// Target, if set, has its port resolved. Covered means that the caller's
	// grants reach it even if it is not in the group.
	Target  *model.TargetSpec
	Covered bool
	Caller  model.Caller

	Records  map[model.Target]model.Record
	Coverage *authz.Coverage
	Drains   Drains
	// Writer knows the last failed write of each target.
	Writer *groups.Writer
	// View is empty if ViewErr is set.
	View    groups.View
	ViewErr error
}

// Drains says which drain holds a record's target out. The broker's is drain.Registry.
type Drains interface {
	RefOf(record model.Record) model.DrainRef
}

// drainOf is zero unless a drain holds the target out.
func (s Subject) drainOf(target model.Target) model.DrainRef {
	if s.Records[target].Drain == "" {
		return model.DrainRef{}
	}
	return s.Drains.RefOf(s.Records[target])
}

// targetInGroup reports whether the target is registered or claimed.
func (s Subject) targetInGroup() bool {
	return s.View.Has(s.Target.Target) || len(s.Records[s.Target.Target].Claims) > 0
}

// hasUnauthorizedClaim reports whether the policy is known not to cover one of the target's claims.
func (s Subject) hasUnauthorizedClaim() bool {
	for _, claim := range s.Records[s.Target.Target].Claims {
		if s.Coverage.Denies(s.Target.Target, claim) {
			return true
		}
	}
	return false
}

// lastFailedWrite is about the target, or about the whole group if there is no target.
func (s Subject) lastFailedWrite() groups.FailedWrite {
	var target model.Target
	if s.Target != nil {
		target = s.Target.Target
	}
	return s.Writer.LastFailure(s.ARN, target)
}

// unhealthyTarget returns a target that is failing or unused, or nil.
// One that times out comes first, because the checks can explain that best. Any other that fails
// comes next, because behind an NLB a blocked port has no reason of its own.
func (s Subject) unhealthyTarget() *model.TargetSpec {
	var failing, unused *model.TargetSpec
	for _, target := range slices.SortedFunc(maps.Keys(s.View.Targets), model.Target.Compare) {
		switch health := s.View.Targets[target]; {
		case health.Reason == model.ReasonTimeout:
			return &health.TargetSpec
		case health.Failing():
			failing = cmp.Or(failing, &health.TargetSpec)
		case health.State == model.StateUnused:
			unused = cmp.Or(unused, &health.TargetSpec)
		}
	}
	return cmp.Or(failing, unused)
}

// inFamily reports whether the block has addresses of the kind that the group takes.
func (s Subject) inFamily(block netip.Prefix) bool {
	return block.Addr().Is6() == (s.Family == model.IPv6)
}

// clusterOfTarget finds the target's cluster by its holders, else by the caller, else by its address.
func (s Subject) clusterOfTarget(clusters *awsaccount.Clusters) (cluster model.Lane, found bool) {
	for _, claim := range s.Records[s.Target.Target].Claims {
		if claim.Caller.Namespace != "" {
			return clusters.OfHolder(claim.Caller, s.Target.ID)
		}
	}
	return clusters.Guess(s.Caller, s.Target.ID)
}

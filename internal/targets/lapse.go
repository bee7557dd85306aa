package targets

import (
	"slices"
	"time"

	"github.com/tgbroker/tgbroker/internal/model"
)

// lapseRule decides, from one read of a group, what becomes of its lapsed leases.
// Silence is not death: a holder may be cut off from the broker and still serve.
type lapseRule struct {
	readAt time.Time
	grace  time.Duration
	health map[model.Target]model.TargetHealth
	// surplus is each principal's healthy targets with a live claim, less its
	// healthy targets that are deserted.
	surplus map[model.Principal]int
	// lapsedHealthy counts the latter.
	lapsedHealthy int
	// returning has the principals whose count is not yet to be trusted.
	returning map[model.Principal]time.Time
}

func newLapseRule(entries []*entry, health map[model.Target]model.TargetHealth, readAt time.Time, grace time.Duration) lapseRule {
	rule := lapseRule{readAt: readAt, grace: grace, health: health, surplus: map[model.Principal]int{}}
	for _, e := range entries {
		if health[e.Target].State != model.StateHealthy {
			continue
		}
		counts, weight := model.Claim.Live, 1
		if e.Deserted() {
			counts, weight = isLapsed, -1
			rule.lapsedHealthy++
		}
		for _, principal := range principals(e.Claims, counts) {
			rule.surplus[principal] += weight
		}
	}
	return rule
}

func principals(claims []model.Claim, counts func(model.Claim) bool) (distinct []model.Principal) {
	for _, claim := range claims {
		if counts(claim) && !slices.Contains(distinct, claim.Caller.Principal) {
			distinct = append(distinct, claim.Caller.Principal)
		}
	}
	return distinct
}

func (rule lapseRule) step(r model.Record) step {
	var lapsedAt time.Time
	for _, claim := range r.Claims {
		if isLapsed(claim) {
			lapsedAt = later(lapsedAt, claim.Lease.Expires)
		}
	}
	if lapsedAt.IsZero() || rule.readAt.Before(lapsedAt) {
		return rest
	}
	health, graceOver := rule.health[r.Target], !rule.readAt.Before(lapsedAt.Add(rule.grace))
	outnumbered := func(p model.Principal) bool { return rule.surplus[p] < 0 || !rule.returning[p].IsZero() }
	switch {
	case r.Live() && graceOver:
		return dropLapsed
	case r.Live():
		return rest
	case health.Failing():
		return expire
	case !graceOver, health.State == model.StateHealthy && slices.ContainsFunc(principals(r.Claims, isLapsed), outnumbered):
		return rest
	default:
		return expire
	}
}

package sgrules

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/tgbroker/tgbroker/internal/audit"
	"github.com/tgbroker/tgbroker/internal/model"
)

// shortestPause is the least time between a change and the sweep that follows it up.
const shortestPause = 2 * time.Second

// tend sweeps the security group until it has no records.
func (m *Manager) tend(group model.SecurityGroup, s *site) {
	// Sweeps come a little early, so that the repair is done within the interval.
	pace := 0.75 + 0.15*rand.Float64()
	for swept := time.Now(); ; {
		select {
		case <-s.wake:
			continue
		case <-m.ctx.Done():
			return
		case <-time.After(time.Until(swept.Add(time.Duration(pace * float64(m.pause(group, s, swept)))))):
		}
		over := false
		_ = m.visit(m.ctx, group, func(v *visit) { // It fails only when the manager closes.
			v.sweep()
			m.mu.Lock()
			defer m.mu.Unlock()
			if over = len(s.records) == 0 && time.Since(s.changedAt) > readLag; over {
				delete(m.sites, group)
			}
		})
		if swept = time.Now(); over {
			return
		}
	}
}

// pause is the resync interval, or less while something is unfinished: the less, the more recent the last change.
func (m *Manager) pause(group model.SecurityGroup, s *site, swept time.Time) time.Duration {
	resync := m.settings.Load().ResyncInterval
	unfinished := slices.ContainsFunc(m.recordsIn(group), func(r model.RuleRecord) bool {
		return len(r.Claims) == 0 || slices.ContainsFunc(r.Claims, func(c model.RuleClaim) bool { return c.State != model.ClaimHeld })
	})
	if !unfinished {
		return resync
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return min(resync, max(shortestPause, swept.Sub(s.changedAt)/10))
}

func (v *visit) sweep() {
	if v.settings.Load().Paused(v.group.Lane) {
		return
	}
	for _, stale := range v.recordsIn(v.group) {
		if _, err := v.find(stale.Opening.Ingress); err != nil {
			if v.Manager.ctx.Err() == nil {
				v.deps.Log.Warn("could not check a security group's rules", "security_group", v.group.ID, "account", v.group.Account, "region", v.group.Region, "error", err)
			}
			return
		}
		v.mend(v.record(stale.Opening))
		v.tidy(v.record(stale.Opening))
	}
}

// mend puts a claimed rule in place. A silent holder's stays out, so that restoring a backup opens nothing.
func (v *visit) mend(record model.RuleRecord) {
	if present, _ := v.find(record.Opening.Ingress); present != nil { // The sweep has read them.
		if i := slices.IndexFunc(record.Claims, func(c model.RuleClaim) bool { return c.State == model.ClaimPending }); i >= 0 && v.save(confirmed(record)) == nil {
			v.putOwnOnRecord(audit.OpenRule, record.Claims[i].Group, "an earlier request was left unfinished", Result{Rule: record.Opening, Outcome: model.Registered})
		}
		return
	}
	for _, claim := range record.Claims {
		if !claim.Live() || claim.Lease.Silent {
			continue
		}
		covered, err := v.deps.Authorizer.CoversRule(v.ctx, record.Opening, claim)
		if covered {
			v.putOwnOnRecord(audit.OpenRule, claim.Group, "a claimed rule was missing from AWS", v.open(record, record))
			return
		}
		v.deps.Log.Warn("not adding a missing rule, as no grant is known to cover its claim", "rule", record.Opening.String(), "principal", claim.Caller.Principal, "error", err)
	}
}

// tidy deals with the claims that were released or have lapsed.
func (v *visit) tidy(record model.RuleRecord) {
	ended := slices.IndexFunc(record.Claims, func(c model.RuleClaim) bool { return !c.Live() })
	if ended < 0 && len(record.Claims) > 0 {
		return
	}
	result := v.retire(record)
	if result.Err != nil || result.Outcome == model.Deregistered {
		var group model.GroupRef
		if ended >= 0 {
			group = record.Claims[ended].Group
		}
		v.putOwnOnRecord(audit.CloseRule, group, "nothing claims or needs the rule any more", result)
		return
	}
	after := v.record(record.Opening)
	for _, claim := range record.Claims {
		if claim.Standing() && after.ClaimOf(claim.Holder(), claim.Group) == nil {
			v.putOwnOnRecord(audit.Expire, claim.Group, "a lease lapsed", result)
		}
	}
}

func (v *visit) putOwnOnRecord(action audit.Action, group model.GroupRef, note string, result Result) {
	v.putOnRecord(audit.Line{RequestID: model.NewRequestID(), Principal: audit.Broker, Action: action, Note: note}, group, result)
}

package sgrules

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/tgbroker/tgbroker/internal/audit"
	"github.com/tgbroker/tgbroker/internal/model"
)

const (
	// choreLimit bounds a chore's reads of ELB, and so their age when it acts on them.
	choreLimit = time.Minute
	// gonePatience is how long a repair waits to hear that its group is deleted.
	gonePatience = 5 * time.Second
)

// chore is what a sweep leaves to be done apart, as it must ask ELB in some lane.
type chore struct {
	lane model.Lane
	// repair is true for missing rules, and false for ended claims.
	repair bool
}

// sweep does what EC2 and memory can decide, and returns the claims that are left for each chore.
func (v *visit) sweep() map[chore][]Claim {
	if v.settings.Load().Paused(v.group.Lane) {
		return nil
	}
	chores := map[chore][]Claim{}
	for _, record := range v.recordsIn(v.group) {
		rule := record.Opening
		present, err := v.find(rule.Ingress)
		if err != nil {
			if v.Manager.ctx.Err() == nil {
				v.deps.Log.Warn("could not check a security group's rules", "security_group", v.group.ID, "account", v.group.Account, "region", v.group.Region, "error", err)
			}
			return nil
		}
		missing := present == nil || v.isGoing(record, present)
		v.onSite(func(s *site) {
			if s.missing[rule.Ingress] = missing; !missing {
				s.found(rule.Ingress)
			}
		})
		if i := slices.IndexFunc(record.Claims, isPending); i >= 0 && !missing && v.confirm(record) == nil {
			v.putOwnOnRecord(audit.OpenRule, record.Claims[i].Group, "an earlier request was left unfinished", Result{Rule: rule, Outcome: model.Registered})
		}
		v.endForDeletedGroups(record)
		v.tidy(v.record(rule.Ingress), nil)
		for _, claim := range v.record(rule.Ingress).Claims {
			// A silent holder's rule stays out, so that restoring a backup opens nothing.
			if key := (chore{claim.Group.Lane, claim.Live()}); !key.repair || missing && !claim.Lease.Silent {
				chores[key] = append(chores[key], Claim{claim, rule})
			}
		}
	}
	return chores
}

func (v *visit) endForDeletedGroups(record model.RuleRecord) {
	for _, claim := range record.Claims {
		if claim.Standing() && v.deps.Directory.Deleted(claim.Group) && v.end(record.Opening, claim.Holder(), claim.Group).Err == nil {
			v.putOwnOnRecord(audit.Expire, claim.Group, "the target group was deleted", Result{Rule: record.Opening, Outcome: model.StillNeeded})
		}
	}
}

// repair puts the claims' rules back, where a grant still covers them and their groups still exist.
func (m *Manager) repair(group model.SecurityGroup, claims []Claim) {
	ctx, cancel := context.WithTimeout(m.ctx, choreLimit)
	defer cancel()
	briefly, cancel := context.WithTimeout(ctx, gonePatience)
	defer cancel()
	covered := map[model.Opening]Claim{}
	for _, claim := range claims {
		if _, found := covered[claim.Rule]; found {
			continue
		}
		if _, err := m.deps.Directory.Health(briefly, claim.Group, gonePatience); model.IsGroupGone(err) {
			continue
		}
		if covers, err := m.deps.Authorizer.CoversRule(ctx, claim.Rule, claim.RuleClaim); covers {
			covered[claim.Rule] = claim
		} else if m.ctx.Err() == nil {
			m.deps.Log.Warn("not adding a missing rule, as no grant is known to cover its claim", "rule", claim.Rule.String(), "principal", claim.Caller.Principal, "error", err)
		}
	}
	m.revisit(group, claims, func(v *visit, record model.RuleRecord) {
		rule := record.Opening.Ingress
		claim, wanted := covered[record.Opening]
		if now := record.ClaimOf(claim.Holder(), claim.Group); !wanted || now == nil || !now.Live() {
			v.onSite(func(s *site) { delete(s.unrepaired, rule) })
		} else if present, err := v.find(rule); err == nil && (present == nil || v.isGoing(record, present)) {
			result := v.open(record, record)
			v.onSite(func(s *site) { s.unrepaired[rule] = result.Err != nil })
			v.putOwnOnRecord(audit.OpenRule, claim.Group, "a claimed rule was missing from AWS", result)
		}
	})
}

// settle finds out which of the ended claims still hold their rules open.
func (m *Manager) settle(group model.SecurityGroup, claims []Claim) {
	ctx, cancel := context.WithTimeout(m.ctx, choreLimit)
	defer cancel()
	// If time runs out, others come first in the next round.
	rand.Shuffle(len(claims), func(i, j int) { claims[i], claims[j] = claims[j], claims[i] })
	known := usages{}
	for _, claim := range claims {
		if _, read := known[claim.Group]; !read && ctx.Err() == nil {
			hasOtherRules := slices.ContainsFunc(m.Claims(claim.Group), func(other Claim) bool { return other.Live() && other.Rule.SecurityGroup == group })
			known[claim.Group] = m.readUsage(ctx, claim.Group, true, hasOtherRules)
		}
	}
	m.revisit(group, claims, func(v *visit, record model.RuleRecord) { v.tidy(record, known) })
}

// revisit does a chore's work for the record of each of its claims, as that stands by then.
func (m *Manager) revisit(group model.SecurityGroup, claims []Claim, work func(*visit, model.RuleRecord)) {
	_ = m.visit(m.ctx, group, func(v *visit) { // It fails only when the manager closes.
		for _, record := range v.recordsIn(group) {
			concerned := slices.ContainsFunc(claims, func(claim Claim) bool { return claim.Rule == record.Opening })
			if concerned && m.ctx.Err() == nil && !m.settings.Load().Paused(group.Lane) {
				work(v, v.record(record.Opening.Ingress))
			}
		}
	})
}

// tidy deals with the claims that were released or have lapsed.
func (v *visit) tidy(record model.RuleRecord, known usages) {
	ended := slices.IndexFunc(record.Claims, func(c model.RuleClaim) bool { return !c.Live() })
	if ended < 0 && len(record.Claims) > 0 {
		return
	}
	result := v.retire(record, known)
	if result.Err != nil || result.Outcome == model.Deregistered {
		var group model.GroupRef
		if ended >= 0 {
			group = record.Claims[ended].Group
		}
		v.putOwnOnRecord(audit.CloseRule, group, "nothing claims the rule any more", result)
		return
	}
	after := v.record(record.Opening.Ingress)
	for _, claim := range record.Claims {
		if claim.Standing() && after.ClaimOf(claim.Holder(), claim.Group) == nil {
			v.putOwnOnRecord(audit.Expire, claim.Group, "a lease lapsed", result)
		}
	}
}

func (v *visit) putOwnOnRecord(action audit.Action, group model.GroupRef, note string, result Result) {
	v.putOnRecord(audit.Line{RequestID: model.NewRequestID(), Principal: audit.Broker, Action: action, Note: note}, group, result)
}

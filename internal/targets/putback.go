package targets

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/tgbroker/tgbroker/internal/audit"
	"github.com/tgbroker/tgbroker/internal/authz"
	"github.com/tgbroker/tgbroker/internal/drain"
	"github.com/tgbroker/tgbroker/internal/model"
)

// reviewDrains does what the drains call for without a read: it puts back the targets that none selects any
// more. It also has the schedule ask for a sweep, which is where selected targets are taken out.
func (m *Manager) reviewDrains(ctx context.Context, g *groupState, next *schedule) {
	set := m.deps.Drains.Current()
	rules := m.drainRules(set.Drains, g.ARN, m.lastTags(g.ARN))
	g.hasDrains.Store(len(rules) > 0)
	if len(rules) == 0 && !g.hasDrainedTargets() {
		return
	}
	m.carryOut(ctx, g, &putBackPlan{
		drains: set, rules: rules, schedule: next, paused: m.settings.Load().Paused(g.ARN.Lane),
		returns: returnRule{coverage: m.deps.Authorizer.KnownCoverage(g.ARN), groupDeleted: m.deps.Directory.Deleted(g.ARN)},
	})
}

func (g *groupState) hasDrainedTargets() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, e := range g.entries {
		if e.Drain != "" {
			return true
		}
	}
	return false
}

// putBackPlan is the proposal of reviewDrains.
type putBackPlan struct {
	drains  *drain.Set
	rules   []drain.Rule
	returns returnRule
	paused  bool
	// schedule is told by Changes what is left to do.
	schedule *schedule
}

func (p *putBackPlan) Exclusive() bool { return false }

func (p *putBackPlan) Changes(g *groupState) (changes []change) {
	if p.drains.IsSuperseded() {
		return nil // The reconcile loop is about to be woken.
	}
	entries := g.latestEntries()
	selection := selectEntries(p.rules, entries)
	p.returns.mostlySilent = mostlySilent(maps.Values(entries), time.Now())
	for _, choice := range selection.Choices {
		if choice.Rule.ReachUnknown && choice.Matching > 0 {
			p.schedule.drainsNeedTags = true
		}
	}

	for target, e := range entries {
		var c drainChange
		var due bool
		if rule := selection.Owner(target); rule != nil {
			c, due = p.reviewSelected(e, rule, g.lastDrainCheck)
		} else if e.Drain != "" {
			c, due = p.reviewUnselected(e)
		}
		if due && e.retryAt.After(time.Now()) {
			p.schedule.wakeAt = earlier(p.schedule.wakeAt, e.retryAt)
		} else if due {
			changes = append(changes, c)
		}
	}
	return changes
}

// reviewSelected asks for the read that the target needs, and passes it on to its new owner if it is out already.
func (p *putBackPlan) reviewSelected(e *entry, rule *drain.Rule, lastCheck drainCheck) (c drainChange, due bool) {
	switch {
	case e.write != nil && e.write.reason.action == audit.PutBack:
		e.write.calledOff.Store(true)
	case e.write != nil && e.write.reason.action == audit.HoldOut:
		p.schedule.sweepUrgently(drainSweepInterval, rule.Creator.Principal)
	case e.write != nil, e.Drain != "" && !e.Placed:
	case lastCheck.leftInGroup(e.Target, p.drains):
		p.schedule.sweepInterval = min(p.schedule.sweepInterval, drainSweepInterval)
	default:
		p.schedule.sweepUrgently(minSweepInterval, rule.Creator.Principal)
	}
	if e.Drain == "" || e.Drain == rule.Name {
		return drainChange{}, false
	}
	note := "drain " + string(e.Drain) + " no longer selects it, but drain " + string(rule.Name) + " does"
	return drainChange{target: e.Target, action: drainMark, reason: reason{action: audit.HoldOut, drain: rule.Name, note: note}}, true
}

// reviewUnselected decides for a target that was taken out, and that no drain selects now.
func (p *putBackPlan) reviewUnselected(e *entry) (c drainChange, due bool) {
	unmark := drainChange{target: e.Target, action: drainUnmark}
	if !e.Claimed() {
		// An evicted target keeps its mark, so that restoring it does not undo the drain.
		_, inForce := p.drains.Find(e.Drain)
		return unmark, !inForce
	}
	isLeaving := e.write != nil && e.write.reason.action == audit.HoldOut && len(e.waiting) == 0
	if isLeaving {
		e.write.calledOff.Store(true)
	} else if e.write != nil {
		return drainChange{}, false
	}

	why := reason{action: audit.PutBack, drain: e.Drain, note: "drain " + string(e.Drain) + " has ended or no longer selects it"}
	verdict := p.returns.decide(e.Record)
	switch {
	case verdict == returnNow && !p.paused:
		// All of a drain's writes take their turns in the lane as one caller's.
		return drainChange{target: e.Target, action: drainPutBack, reason: why, caller: model.Holder{Principal: audit.Broker}}, true
	case verdict == returnNeedsTags:
		p.schedule.drainsNeedTags = true
		return drainChange{}, false
	case verdict == returnLapsed && !e.Placed:
		unmark.reason = why
		unmark.reason.note += ", but its lease has lapsed while most of its principal's are renewed, so it is put back only if its holder calls again"
		return unmark, !isLeaving
	case verdict == returnNowhere, verdict != returnNow && e.Placed:
		return unmark, !isLeaving
	default:
		return drainChange{}, false
	}
}

// returnVerdict is what becomes of a drained target once no drain selects it.
type returnVerdict int

const (
	returnNow returnVerdict = iota
	// returnLapsed is for a target whose holder seems to have died.
	returnLapsed
	// returnNowhere is for a target whose group has been deleted.
	returnNowhere
	// With the rest, the target waits: for its holder to confirm an imported record, for a grant, or for the group's tags.
	returnUnconfirmed
	returnNotGranted
	returnNeedsTags
)

// returnRule decides whether a drained target is put back.
type returnRule struct {
	coverage     *authz.Coverage
	groupDeleted bool
	mostlySilent map[model.Principal]bool
}

// decide puts back even a lapsed target if its cluster may only be cut off, since a
// drain must be undone without the cluster. If it is dead after all, it fails its health checks and is removed.
func (rule returnRule) decide(r model.Record) returnVerdict {
	switch {
	case rule.groupDeleted:
		return returnNowhere
	case isUntrustedImport(r):
		return returnUnconfirmed
	}
	verdict := returnLapsed
	for _, claim := range r.Claims {
		if !claim.Wanted() && (!claim.Renewable() || !rule.mostlySilent[claim.Caller.Principal]) {
			continue
		}
		covered, err := rule.coverage.Covers(r.Target, claim)
		switch {
		case covered:
			return returnNow
		case errors.Is(err, authz.ErrTagsUnknown):
			verdict = returnNeedsTags
		case verdict != returnNeedsTags:
			verdict = returnNotGranted
		}
	}
	return verdict
}

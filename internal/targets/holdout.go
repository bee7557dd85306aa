package targets

import (
	"context"
	"fmt"
	"time"

	"github.com/tgbroker/tgbroker/internal/audit"
	"github.com/tgbroker/tgbroker/internal/drain"
	"github.com/tgbroker/tgbroker/internal/groups"
	"github.com/tgbroker/tgbroker/internal/model"
)

const (
	// drainSweepInterval is how often a group is read while a drain is blocked there, or its removals are queued.
	drainSweepInterval = 10 * time.Second
	// maxFloorAge is how old the group's last read may be when a drain's removal is sent.
	maxFloorAge = 30 * time.Second
	// drainTagsTimeout is how long a sweep waits for tags that a drain depends on.
	drainTagsTimeout = 5 * time.Second
)

// drainCheck is what a sweep did about a group's drains.
type drainCheck struct {
	// drains are those that were in force.
	drains *drain.Set
	// judged has the selected targets that the sweep decided on.
	judged map[model.Target]bool
	// stayed has those of them that it left in the group. Any other that is in the group has come back since.
	stayed map[model.Target]bool
	// failure is why it could decide on none.
	failure *model.Error
}

// covers reports whether the sweep dealt with the target under these drains.
func (c drainCheck) covers(target model.Target, drains *drain.Set) bool {
	return c.drains == drains && (c.failure != nil || c.judged[target])
}

// leftInGroup reports whether the sweep could not take the target out under these drains, so that another could only if the group has changed.
func (c drainCheck) leftInGroup(target model.Target, drains *drain.Set) bool {
	return c.drains == drains && (c.failure != nil || c.stayed[target])
}

// setDrainCheck fills in the check's stayed, and makes it the group's last.
func (g *groupState) setDrainCheck(check drainCheck) {
	g.mu.Lock()
	defer g.mu.Unlock()
	check.stayed = map[model.Target]bool{}
	for target := range check.judged {
		e := g.entries[target]
		check.stayed[target] = e != nil && e.write == nil && (e.Drain == "" || e.Placed)
	}
	g.lastDrainCheck = check
}

// holdOut takes out the selected targets that the floor lets go. The group must just have been read.
func (m *Manager) holdOut(ctx context.Context, g *groupState) {
	set := m.deps.Drains.Current()
	tagsCtx, cancel := context.WithTimeout(ctx, drainTagsTimeout)
	defer cancel()
	rules, tagsErr := m.currentRules(tagsCtx, set.Drains, g.ARN)
	check := drainCheck{drains: set}
	if tagsErr != nil {
		check.failure = model.AsError(tagsErr)
	}
	if len(rules) > 0 {
		plan := &holdOutPlan{drains: set, rules: rules, directory: m.deps.Directory, paused: m.settings.Load().Paused(g.ARN.Lane)}
		m.carryOut(ctx, g, plan)
		check.judged = plan.judged
	}
	if ctx.Err() == nil {
		g.setDrainCheck(check)
	}
}

// holdOutPlan is the proposal that takes targets out for the drains.
type holdOutPlan struct {
	drains    *drain.Set
	rules     []drain.Rule
	directory *groups.Directory
	paused    bool
	// judged is filled in by Changes.
	judged map[model.Target]bool
}

func (p *holdOutPlan) Exclusive() bool { return true }

func (p *holdOutPlan) Changes(g *groupState) (changes []change) {
	p.judged = map[model.Target]bool{}
	// The view is taken under the group's lock, so that it shows each removal whose record has gone.
	view := p.directory.LastView(g.ARN)
	if p.drains.IsSuperseded() || time.Since(view.ReadAt) > maxFloorAge {
		return nil
	}
	entries := g.latestEntries()
	selection := selectEntries(p.rules, entries)
	decision := selection.Decide(view.Targets)

	for _, target := range selection.Targets {
		e, rule, verdict := entries[target], selection.Owner(target), decision.Verdicts[target]
		if e.write != nil {
			if e.write.reason.action == audit.HoldOut && verdict.Blocks() {
				e.write.calledOff.Store(true)
			}
			continue
		}
		p.judged[target] = true
		c := drainChange{target: target, caller: rule.Creator.Holder(""), reason: holdOutReason(rule, decision, view.ReadAt)}
		mayBeInGroup := e.Placed || view.Has(target)
		switch {
		case e.retryAt.After(time.Now()), verdict == drain.Gone:
			continue
		case verdict.Blocks() && e.Drain != "":
			c = drainChange{target: target, action: drainUnmark, registered: true}
		case verdict.Blocks():
			continue
		case mayBeInGroup && !p.paused:
			c.action = drainRemove
		case !mayBeInGroup && e.Drain == "":
			c.action = drainMark
		default:
			continue
		}
		changes = append(changes, c)
	}
	return changes
}

func holdOutReason(rule *drain.Rule, decision drain.Decision, readAt time.Time) reason {
	return reason{action: audit.HoldOut, rule: audit.Drained, drain: rule.Name, note: fmt.Sprintf(
		"drain %s of %s selects it: by the read at %s, %d healthy targets remain, and the floor is %d",
		rule.Name, model.Clip(string(rule.Creator.Principal), 300), formatTime(readAt), decision.Healthy, decision.Floor)}
}

package targets

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/tgbroker/tgbroker/internal/audit"
	"github.com/tgbroker/tgbroker/internal/model"
)

// doubtSweep is how often a group is read while a write to it may still land.
const doubtSweep = 10 * time.Second

// tend finishes the group's owed writes and sweeps it for drift, until ctx ends.
func (m *Manager) tend(ctx context.Context, g *group, lastSweep time.Time) {
	// Sweeps come a little early, so that the repair is done within the interval,
	// and at each group's own pace, so that they spread out.
	pace := 0.75 + 0.15*rand.Float64()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-timer.C:
		case <-g.wake:
		case <-ctx.Done():
			return
		}
		interval := time.Duration(m.resync.Load())
		due, nextRetry, inDoubt := g.unfinished(interval)
		if len(due) > 0 {
			m.carryOut(ctx, g, due, func(d *draft) step { return owed(d.Record) })
		}
		if inDoubt {
			interval = min(interval, doubtSweep)
		}
		untilSweep := time.Until(lastSweep.Add(time.Duration(float64(interval) * pace)))
		if untilSweep <= 0 {
			lastSweep = time.Now()
			m.sweep(ctx, g)
		}
		timer.Reset(min(untilSweep, nextRetry))
	}
}

// unfinished returns the targets whose owed write is due, how long until the
// next one is (at most limit), and whether any target is in doubt.
func (g *group) unfinished(limit time.Duration) (due []model.Target, next time.Duration, inDoubt bool) {
	next = limit
	for _, e := range g.snapshot() {
		inDoubt = inDoubt || !e.DoubtUntil.IsZero()
		if e.write != nil || owed(e.Record) == rest {
			continue
		}
		if wait := min(time.Until(e.retryAt), time.Until(e.changedAt.Add(limit))); wait > 0 {
			next = min(next, wait)
		} else {
			due = append(due, e.Target)
		}
	}
	return due, next, inDoubt
}

// sweep compares the group's records with one read. A failed read changes nothing.
func (m *Manager) sweep(ctx context.Context, g *group) {
	began := time.Now()
	view, err := m.deps.Directory.Survey(ctx, g.ARN)
	gone := model.IsGroupGone(err)
	if gone {
		view.ReadAt = began
	} else if err != nil {
		if ctx.Err() == nil {
			m.deps.Log.Warn("could not check a group for drift", "group", g.ARN.String(), "error", err)
		}
		return
	}
	next := func(e *entry) step {
		if e.write != nil || e.changedAt.After(view.ReadAt) {
			return rest
		}
		return plan(e.Record, observation{at: view.ReadAt, shown: view.ReadHad(e.Target), registered: view.Has(e.Target), groupGone: gone})
	}
	covers := m.deps.Authorizer.Coverage(ctx, g.ARN)
	steps := map[model.Target]step{}
	var targets []model.Target
	for _, e := range g.snapshot() {
		if s := next(e); s != rest && (s != repair || m.mayRepair(g, e.Record, covers)) {
			steps[e.Target], targets = s, append(targets, e.Target)
		}
	}
	m.carryOut(ctx, g, targets, func(d *draft) step {
		if s := next(&d.entry); s == steps[d.Target] {
			return s
		}
		return rest // A request got there first.
	})
}

// mayRepair reports whether some grant still covers one of the target's live claims.
func (m *Manager) mayRepair(g *group, record model.Record, covers Coverage) bool {
	return slices.ContainsFunc(record.Claims, func(claim model.Claim) bool {
		if !claim.Live() {
			return false
		}
		covered, err := covers(record.Target, claim)
		if !covered {
			m.deps.Log.Warn("not putting back a missing target, as no grant is known to cover its claim",
				"group", g.ARN.String(), "target", record.Target.String(), "principal", claim.Caller.Principal, "error", err)
		}
		return covered
	})
}

// carryOut takes the step that decide gives for each target that is still idle.
func (m *Manager) carryOut(ctx context.Context, tended *group, targets []model.Target, decide func(*draft) step) {
	if len(targets) == 0 {
		return
	}
	g := m.hold(tended.Group)
	defer m.release(g)
	slices.SortFunc(targets, model.Target.Compare)
	_ = m.apply(ctx, g, edit{ // After a failure the records still show what is to be done.
		targets: targets,
		change: func(_ int, d *draft) {
			if d.write == nil {
				d.take(decide(d))
			}
		},
		unsaved: func(_ int, d *draft, _ error) {
			d.changedAt = d.now
			d.backOff()
		},
	})
}

func (d *draft) take(s step) {
	var caller model.Holder
	if len(d.Claims) > 0 {
		caller = d.Claims[0].Holder()
	}
	switch s {
	case rest:
	case finishAdd:
		d.send(model.Add, caller, audit.Resume)
	case finishRemove:
		d.send(model.Remove, caller, audit.Resume)
	case repair:
		d.send(model.Add, caller, audit.Repair)
		d.write.Present = false
	case purge:
		d.Placed = true
		d.send(model.Remove, caller, audit.Purge)
	case confirm:
		d.confirm()
		d.DoubtUntil = time.Time{}
		d.ownResult = &ownResult{audit.Resume, model.Result{Target: model.TargetSpec{Target: d.Target}, Outcome: model.Registered}}
	case endDoubt:
		d.DoubtUntil = time.Time{}
	}
}

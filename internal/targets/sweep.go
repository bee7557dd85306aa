package targets

import (
	"context"
	"runtime"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/tgbroker/tgbroker/internal/model"
)

// sweepsPerCPU bounds the sweeps of all lanes in a second. Without it, a mass
// lapse would leave no processor for the renewals that end it.
const sweepsPerCPU = 40

func newSweepPace() *rate.Limiter {
	perSecond := sweepsPerCPU * max(2, runtime.GOMAXPROCS(0))
	return rate.NewLimiter(rate.Limit(perSecond), perSecond)
}

// findings are what a sweep saw that a person should look at.
type findings struct{ unauthorized, lapsedHealthy int }

// sweep compares the group's records with one read. A failed read changes nothing.
func (m *Manager) sweep(ctx context.Context, g *group) {
	if m.sweeps.Wait(ctx) != nil {
		return
	}
	began, settings := time.Now(), m.settings.Load()
	// A watcher's poll of a moment ago will do.
	view, err := m.deps.Directory.Survey(ctx, g.ARN, began.Add(-min(minSweepGap, settings.ResyncInterval/10)))
	gone := model.IsGroupGone(err)
	if gone {
		view.ReadAt = began
	} else if err != nil {
		if ctx.Err() == nil {
			m.deps.Log.Warn("could not check a group for drift", "group", g.ARN.String(), "error", err)
		}
		return
	}
	entries, covers := g.snapshot(), m.deps.Authorizer.Coverage(ctx, g.ARN)
	lapses := newLapseRule(entries, view.Targets, view.ReadAt, settings.HealthyGrace)
	lapses.returning = g.snapshotReturning()
	next := func(e *entry) step {
		if e.write != nil || e.changedAt.After(view.ReadAt) {
			return rest
		}
		return plan(e.Record, observation{
			at: view.ReadAt, shown: view.ReadHad(e.Target), registered: view.Has(e.Target), groupGone: gone, lapse: lapses.step(e.Record),
		})
	}
	steps := map[model.Target]step{}
	for _, e := range entries {
		if s := next(e); s != rest && (s != repair || m.mayRepair(g, e.Record, covers)) {
			steps[e.Target] = s
		}
	}
	m.carryOut(ctx, g, steps, next)
	m.report(g, findings{unauthorized: countUnauthorized(entries, covers), lapsedHealthy: lapses.lapsedHealthy})
}

// mayRepair reports whether some grant still covers one of the claims that want the target back.
func (m *Manager) mayRepair(g *group, record model.Record, covers Coverage) bool {
	return slices.ContainsFunc(record.Claims, func(claim model.Claim) bool {
		if !healable(claim) {
			return false
		}
		covered, err := covers(record.Target, claim)
		if !covered {
			m.deps.Log.Warn("not registering a missing target, as no grant is known to cover its claim",
				"group", g.ARN.String(), "target", record.Target.String(), "principal", claim.Caller.Principal, "error", err)
		}
		return covered
	})
}

// countUnauthorized also keeps the group's tags current for renewals, if a grant rests on them.
func countUnauthorized(entries []*entry, covers Coverage) (count int) {
	for _, e := range entries {
		for _, claim := range e.Claims {
			if covers.Denies(e.Target, claim) {
				count++
			}
		}
	}
	return count
}

func (m *Manager) report(g *group, found findings) {
	g.mu.Lock()
	before := g.findings
	g.findings = found
	g.mu.Unlock()
	if found.lapsedHealthy > before.lapsedHealthy {
		m.deps.Log.Warn("targets are healthy although their leases have lapsed; check whether their holders can reach the broker",
			"group", g.ARN.String(), "targets", found.lapsedHealthy)
	}
	if found.unauthorized > before.unauthorized {
		m.deps.Log.Warn("claims are no longer covered by any grant", "group", g.ARN.String(), "claims", found.unauthorized)
	}
}

package sgrules

import (
	"math/rand/v2"
	"slices"
	"time"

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
			chores := v.sweep()
			m.mu.Lock()
			defer m.mu.Unlock()
			for key, claims := range chores {
				m.startChore(group, s, key, claims)
			}
			if over = len(s.records) == 0 && len(s.chores) == 0 && time.Since(s.changedAt) > readLag; over {
				delete(m.sites, group)
			}
		})
		if swept = time.Now(); over {
			return
		}
	}
}

// startChore does nothing while the last such chore is under way. m.mu is held.
func (m *Manager) startChore(group model.SecurityGroup, s *site, key chore, claims []Claim) {
	if s.chores[key] {
		return
	}
	s.chores[key] = true
	m.tenders.Go(func() {
		if key.repair {
			m.repair(group, claims)
		} else {
			m.settle(group, claims)
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(s.chores, key)
	})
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

package targets

import (
	"time"

	"github.com/tgbroker/tgbroker/internal/model"
)

// StoredGroups returns the groups with records that the reference can mean. A name can
// mean several, if its group was deleted and created again.
func (m *Manager) StoredGroups(ref model.GroupRef) (known []model.Group) {
	for _, g := range m.matchingGroups(ref) {
		known = append(known, g.Group)
	}
	return known
}

// Groups returns every group that has records.
func (m *Manager) Groups() (all []model.Group) {
	for _, g := range m.allGroups() {
		all = append(all, g.Group)
	}
	return all
}

// Records returns the group's records. Their claims are shared, and must not be modified.
func (m *Manager) Records(arn model.GroupRef) map[model.Target]model.Record {
	records := map[model.Target]model.Record{}
	for _, g := range m.matchingGroups(arn) {
		g.mu.Lock()
		now := time.Now()
		for target, e := range g.entries {
			records[target] = g.recordWithLeases(e.Record, now)
		}
		g.mu.Unlock()
	}
	return records
}

// Record is like Records, for one target. It is zero if there is none.
func (m *Manager) Record(arn model.GroupRef, target model.Target) (record model.Record) {
	for _, g := range m.matchingGroups(arn) {
		g.mu.Lock()
		if e := g.entries[target]; e != nil {
			record = g.recordWithLeases(e.Record, time.Now())
		}
		g.mu.Unlock()
	}
	return record
}

// Census counts the claims in each state, with the evicted and the lapsed apart.
type Census struct {
	Pending, Held, Releasing, Evicted, Lapsed int
	// Findings are as of each group's last sweep.
	Findings
}

// Census counts all claims. Every scrape of the metrics calls it, so it copies no record.
func (m *Manager) Census() (census Census) {
	var claims []model.Claim
	for _, g := range m.allGroups() {
		g.mu.Lock()
		now := time.Now()
		census.add(g.findings)
		for _, e := range g.entries {
			claims = g.appendWithLeases(claims[:0], e.Record, now)
			for _, claim := range claims {
				census.count(claim)
			}
		}
		g.mu.Unlock()
	}
	return census
}

func (c *Census) count(claim model.Claim) {
	switch {
	case claim.Evicted():
		c.Evicted++
	case isLapsed(claim):
		c.Lapsed++
	case claim.State == model.ClaimPending:
		c.Pending++
	case claim.State == model.ClaimReleasing:
		c.Releasing++
	default:
		c.Held++
	}
}

package targets

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/tgbroker/tgbroker/internal/lease"
	"github.com/tgbroker/tgbroker/internal/model"
)

// withLeases returns the entry with its leases as they stand now. g.mu is held.
func (g *groupState) withLeases(e *entry, now time.Time) *entry {
	if !hasClaim(e.Record, isLease) {
		return e
	}
	copied := *e
	copied.Record = g.recordWithLeases(e.Record, now)
	return &copied
}

// recordWithLeases is like withLeases, for a caller that needs no copy of the entry. g.mu is held.
func (g *groupState) recordWithLeases(record model.Record, now time.Time) model.Record {
	if hasClaim(record, isLease) {
		record.Claims = g.appendWithLeases(make([]model.Claim, 0, len(record.Claims)), record, now)
	}
	return record
}

// appendWithLeases appends the record's claims, each with its Lease as of now. g.mu is held.
func (g *groupState) appendWithLeases(claims []model.Claim, record model.Record, now time.Time) []model.Claim {
	for _, claim := range record.Claims {
		claim.Lease = model.Lease{}
		if isLease(claim) {
			claim.Lease = g.clock.Lease(claim, g.renewalOf(claim.Holder(), record.Target).Calls, now)
		}
		claims = append(claims, claim)
	}
	return claims
}

// renewal is one of a holder's claims. Nearly every holder has one or two, so they are kept in a slice.
type renewal struct {
	target model.Target
	lease.Calls
}

// renewalOf returns nil if there is no such claim. g.mu is held.
func (g *groupState) renewalOf(holder model.Holder, target model.Target) *renewal {
	own := g.renewals[holder]
	if i, found := slices.BinarySearchFunc(own, target, byTarget); found {
		return &own[i]
	}
	return nil
}

func byTarget(r renewal, target model.Target) int {
	return cmp.Or(cmp.Compare(r.target.ID, target.ID), cmp.Compare(r.target.Port, target.Port))
}

// indexClaims keeps g.renewals in step with a target's claims, and returns the holders whose claims have gone. g.mu is held.
func (g *groupState) indexClaims(target model.Target, before, after []model.Claim) (gone []model.Holder) {
	before, after = trimSameHolders(before, after)
	kept := make(map[model.Holder]bool, len(after))
	for _, claim := range after {
		holder := claim.Holder()
		kept[holder] = true
		if i, found := slices.BinarySearchFunc(g.renewals[holder], target, byTarget); !found {
			g.renewals[holder] = slices.Insert(g.renewals[holder], i, renewal{target: target})
		}
	}
	for _, claim := range before {
		holder := claim.Holder()
		i, found := slices.BinarySearchFunc(g.renewals[holder], target, byTarget)
		if !found || kept[holder] {
			continue
		}
		gone = append(gone, holder)
		g.renewals[holder] = slices.Delete(g.renewals[holder], i, i+1)
		if len(g.renewals[holder]) == 0 {
			delete(g.renewals, holder)
		}
	}
	return gone
}

// trimSameHolders cuts from both ends of the lists the claims whose holders are the same in both.
func trimSameHolders(a, b []model.Claim) (restOfA, restOfB []model.Claim) {
	for len(a) > 0 && len(b) > 0 && a[0].Holder() == b[0].Holder() {
		a, b = a[1:], b[1:]
	}
	for len(a) > 0 && len(b) > 0 && a[len(a)-1].Holder() == b[len(b)-1].Holder() {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return a, b
}

// restartLeases carries out the draft's restartLease. It reports whether a lease could
// now lapse before the reconcile loop next looks. g.mu is held.
func (g *groupState) restartLeases(d *draft) (lapsesBeforeNextWake bool) {
	now := time.Now()
	for _, holder := range d.restartedLeases {
		claim := d.ClaimOf(holder)
		if claim == nil {
			continue
		}
		g.renewalOf(holder, d.Target).Renewed = now
		if was := d.before.ClaimOf(holder); was != nil {
			g.noteReturn(*was, now)
		}
		if isLease(*claim) && now.Add(claim.TTL).Before(g.nextWake) {
			lapsesBeforeNextWake = true
		}
	}
	return lapsesBeforeNextWake
}

// noteReturn is told of each claim that is renewed, as it stood before. When a
// partition heals, holders come back one by one, and the first to return must not
// make the rest a minority. g.mu is held.
func (g *groupState) noteReturn(claim model.Claim, now time.Time) {
	if claim.Lease.Lapsed {
		g.returning[claim.Caller.Principal] = now.Add(min(claim.TTL, longestReturn))
	}
}

// longestReturn is far more than a client's longest pause between retries.
const longestReturn = 5 * time.Minute

// snapshotReturning returns the principals whose holders are coming back now.
func (g *groupState) snapshotReturning() map[model.Principal]time.Time {
	g.mu.Lock()
	defer g.mu.Unlock()
	maps.DeleteFunc(g.returning, func(_ model.Principal, until time.Time) bool { return time.Now().After(until) })
	return maps.Clone(g.returning)
}

// Own returns the records in which the holder has a claim that is not being
// released, each with that claim alone.
func (m *Manager) Own(arn model.GroupRef, holder model.Holder) (own []model.Record) {
	for _, g := range m.matchingGroups(arn) {
		g.mu.Lock()
		now := time.Now()
		for _, r := range g.renewals[holder] {
			record := g.entries[r.target].Record
			claim := *record.ClaimOf(holder)
			claim.Lease = g.clock.Lease(claim, r.Calls, now)
			if !isReleasing(claim) && !isLapsedEviction(claim) {
				record.Claims = []model.Claim{claim}
				own = append(own, record)
			}
		}
		g.mu.Unlock()
	}
	slices.SortFunc(own, func(a, b model.Record) int { return a.Target.Compare(b.Target) })
	return own
}

// Renew starts again the leases of these records from Own, and updates them. It
// touches neither the store nor AWS.
func (m *Manager) Renew(arn model.GroupRef, own []model.Record) {
	revived := false
	for _, g := range m.matchingGroups(arn) {
		g.mu.Lock()
		now := time.Now()
		for _, record := range own {
			claim := &record.Claims[0]
			if r := g.renewalOf(claim.Holder(), record.Target); r != nil {
				r.Renewed = now
				g.noteReturn(*claim, now)
				revived = revived || claim.Lease.Silent
				claim.Lease = g.clock.Lease(*claim, r.Calls, now)
			}
		}
		g.mu.Unlock()
		if revived {
			g.wakeReconciler()
			m.deps.Directory.Changed(arn)
		}
	}
}

// NoteRenewal records that the holder has asked to keep all its claims in the
// group, whatever the answer will be. A refused lease still lapses, but its
// healthy target stays. An evicted one is renewed, as that only keeps its target out.
func (m *Manager) NoteRenewal(ref model.GroupRef, holder model.Holder) {
	for _, g := range m.matchingGroups(ref) {
		g.mu.Lock()
		now := time.Now()
		own := g.renewals[holder]
		for i := range own {
			claim := g.entries[own[i].target].ClaimOf(holder)
			if claim.Renewable() {
				own[i].Tried = now
			} else if claim.Evicted() && !hasLeft(*claim) {
				own[i].Renewed = now
			}
		}
		g.mu.Unlock()
	}
}

// NoteRegistration is like NoteRenewal for these targets alone, whose ports may be omitted. It leaves evictions alone.
func (m *Manager) NoteRegistration(ref model.GroupRef, holder model.Holder, targets []model.TargetSpec) {
	for _, g := range m.matchingGroups(ref) {
		g.mu.Lock()
		now := time.Now()
		for _, spec := range targets {
			if r := g.renewalOf(holder, g.Resolve(spec.Target)); r != nil && g.entries[r.target].ClaimOf(holder).Renewable() {
				r.Tried = now
			}
		}
		g.mu.Unlock()
	}
}

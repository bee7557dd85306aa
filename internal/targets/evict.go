package targets

import (
	"context"

	"github.com/tgbroker/tgbroker/internal/model"
)

// Evict removes the targets whoever claims them, and marks their claims evicted.
// For a target without claims, the request must give the placement that AWS shows.
func (m *Manager) Evict(ctx context.Context, req *Request) []model.Result {
	return m.run(ctx, req, operation{change: evict})
}

func evict(d *draft, w *waiter) {
	marked := map[model.Holder]model.Eviction{}
	for i, claim := range d.Claims {
		if !claim.Evicted() {
			marked[claim.Holder()] = model.Eviction{}
			d.Claims[i].Eviction = model.Eviction{By: w.request.Caller.Principal, Note: w.request.Note}
		}
	}
	if len(d.Claims) == 0 && !d.Placed {
		d.Accepted = w.target.Placement
	}
	placed, additions := d.Placed, d.additions
	d.Placed, w.evicting = true, true
	w.undo = func(d *draft) {
		// A registration in flight may have placed the target before the removal was refused.
		d.Placed = placed || d.additions != additions
		d.setEvictions(marked)
	}
	d.await(w, model.Remove)
}

// setEvictions sets the eviction of each of these holders' claims.
func (d *draft) setEvictions(evictions map[model.Holder]model.Eviction) {
	for holder, eviction := range evictions {
		if claim := d.ClaimOf(holder); claim != nil {
			claim.Eviction = eviction
		}
	}
}

// Forget deletes every claim on the targets and leaves AWS alone.
func (m *Manager) Forget(ctx context.Context, req *Request) []model.Result {
	return m.run(ctx, req, operation{ready: idle, change: func(d *draft, w *waiter) {
		d.Claims = nil
		d.disown()
		d.answer(w, model.Kept)
	}})
}

// Restore ends the targets' evictions, and registers each that is left with a live claim.
func (m *Manager) Restore(ctx context.Context, req *Request) []model.Result {
	return m.run(ctx, req, operation{change: restore})
}

func restore(d *draft, w *waiter) {
	d.dropClaims(func(c model.Claim) bool { return c.State == model.ClaimLeft || evictionLapsed(c) })
	lifted := map[model.Holder]model.Eviction{}
	for i, claim := range d.Claims {
		if claim.Evicted() && !isReleasing(claim) {
			lifted[claim.Holder()] = claim.Eviction
			d.Claims[i].Eviction = model.Eviction{}
		}
	}
	if !d.Live() {
		d.answer(w, model.NotRegistered)
		return
	}
	d.dropClaims(isReleasing)
	w.undo = func(d *draft) { d.setEvictions(lifted) }
	d.await(w, model.Add)
}

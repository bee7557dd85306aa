package targets

import (
	"context"
	"slices"
	"time"

	"github.com/tgbroker/tgbroker/internal/model"
)

// Release gives up the holder's claims, and removes each target that nobody else claims.
func (m *Manager) Release(ctx context.Context, req *Request) []model.Result {
	return m.run(ctx, req, operation{change: release})
}

func release(d *draft, w *waiter) {
	holder := w.request.holder()
	claim := d.claimOf(holder)
	if claim == nil {
		d.answer(w, model.NotRegistered)
		return
	}
	was := *claim
	claim.State = model.ClaimReleasing
	// A pending claim's registration may have landed, or be about to.
	d.Placed = d.Placed || was.Live()
	switch {
	case d.Live():
		d.dropClaimOf(holder)
		d.answer(w, model.StillClaimed)
	case was.Evicted() && !d.Placed:
		d.dropClaimOf(holder)
		d.answer(w, model.NotRegistered)
	default:
		w.undo = func(d *draft) {
			if claim := d.claimOf(holder); claim != nil {
				claim.State = was.State
			}
		}
		d.await(w, model.Remove)
	}
}

// Abandon drops the holder's claims and leaves AWS alone.
func (m *Manager) Abandon(ctx context.Context, req *Request) []model.Result {
	return m.run(ctx, req, operation{ready: idle, change: func(d *draft, w *waiter) {
		claim := d.claimOf(req.holder())
		if claim == nil {
			d.answer(w, model.NotRegistered)
			return
		}
		// An evicted holder does not get to call off the eviction's removal.
		evicted := claim.Evicted()
		d.dropClaimOf(req.holder())
		if !evicted && !slices.ContainsFunc(d.Claims, isHeld) {
			d.disown()
		}
		d.answer(w, model.Kept)
	}})
}

// idle holds back a promise to leave AWS alone until no write can break it.
func idle(e *entry, _ model.TargetSpec) bool { return e.write == nil }

// disown ends the broker's duty to remove the target. Doubt stays while a
// pending claim needs it.
func (d *draft) disown() {
	d.Placed = false
	if !slices.ContainsFunc(d.Claims, isPending) {
		d.DoubtUntil = time.Time{}
	}
}

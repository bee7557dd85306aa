package targets

import (
	"cmp"
	"context"
	"slices"

	"github.com/tgbroker/tgbroker/internal/model"
)

// Register claims the targets and has AWS register them. It asks AWS even for a
// target that is held already, since that may have drifted.
func (m *Manager) Register(ctx context.Context, req *Request) ([]model.Result, error) {
	if err := m.deps.Lanes.Admit(req.Group.ARN.Lane, req.holder(), len(req.Targets)); err != nil {
		return nil, err
	}
	return m.run(ctx, req, operation{
		// A registration under way can be shared only if it says the same.
		ready: func(e *entry, target model.TargetSpec) bool {
			return e.write == nil || e.write.Kind == model.Remove || e.write.Spec == target
		},
		change: register,
	}), nil
}

func register(d *draft, w *waiter) {
	req, holder := w.request, w.request.holder()
	d.dropClaims(isReleasing)
	d.dropClaims(evictionLapsed)
	claim := d.ClaimOf(holder)
	if claim != nil && claim.Evicted() {
		d.Claims = d.before.Claims
		d.fail(w, evictedError(d.Target, *claim))
		return
	}
	// Another's placement stands until AWS has accepted this one.
	if !slices.ContainsFunc(d.Claims, model.Claim.Standing) {
		d.Asked = w.target.Placement
	}
	isNew := claim == nil
	if isNew {
		d.Claims = append(d.Claims, model.Claim{Caller: req.Caller, Instance: req.Instance, State: model.ClaimPending, Created: d.now, Note: req.Note, TTL: req.TTL})
	}
	d.hearFrom(holder)
	w.undo = func(d *draft) {
		if isNew {
			d.dropClaimOf(holder)
		}
	}
	w.accept = func(d *draft) {
		if claim := d.ClaimOf(holder); claim != nil {
			claim.Caller, claim.Note, claim.TTL = req.Caller, cmp.Or(req.Note, claim.Note), req.TTL
			d.hearFrom(holder)
		}
	}
	if d.await(w, model.Add); d.startsWrite() {
		d.write.Spec = w.target
	}
}

package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tgbroker/tgbroker/internal/model"
)

// hold looks after claims for which the binding can state no set. It renews them,
// so that no healthy target is lost to a typo. Once a lasting cause has stood for
// a whole ttl, it releases those that fail their health checks, as a lapse would.
func (r *reconciler) hold(ctx context.Context, b *Binding, p *progress, groups []model.GroupRef, lasting bool) {
	if !lasting || len(groups) == 0 {
		p.heldSince = time.Time{}
	} else if p.heldSince.IsZero() {
		p.heldSince = time.Now()
	}
	if r.broker.dryRun {
		return
	}
	for _, group := range groups {
		failing, err := r.broker.renew(ctx, b, group)
		if len(failing) > 0 && lasting && time.Since(p.heldSince) >= r.broker.ttl {
			err = r.broker.deregister(ctx, b, group, failing)
		}
		if err != nil {
			r.log.Debug("cannot look after the binding's claims", "binding", b.note(), "group", group.String(), "error", err)
		}
	}
}

// formerGroups returns the groups that the binding has yet to leave.
func (p *progress) formerGroups(b *Binding) []model.GroupRef {
	return slices.DeleteFunc(b.claimedGroups(), func(group model.GroupRef) bool { return group == p.group.ARN })
}

// leaveFormerGroups is called once the binding's present group has taken its targets.
func (r *reconciler) leaveFormerGroups(ctx context.Context, b *Binding, p *progress) error {
	for _, former := range p.formerGroups(b) {
		if err := r.release(ctx, b, former, false); err != nil {
			return err
		}
	}
	if err := r.recordClaims(ctx, b, []model.GroupRef{p.group.ARN}); !errors.Is(err, errStale) { // Else the next sync records it.
		return err
	}
	return nil
}

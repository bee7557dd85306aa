package groups

import (
	"context"
	"slices"
	"time"

	"github.com/tgbroker/tgbroker/internal/lane"
	"github.com/tgbroker/tgbroker/internal/model"
)

const absenceCheckTimeout = 5 * time.Second

// Send makes one write, for a lane that has paid its token.
func (d *Directory) Send(ctx context.Context, group model.Group, kind model.WriteKind, batch []model.TargetSpec) (lane.Receipt, error) {
	sent := d.withZones(ctx, group, batch)
	requestID, err := d.aws.Write(ctx, group.ARN, kind, sent)
	if err == nil {
		getOrAdd(d.health, group.ARN).wrote(kind, sent)
		d.deleted.Remove(group.ARN)
		return lane.Receipt{Sent: sent, AWSRequestID: requestID}, nil
	}
	failure := *model.AsFailure(err)
	if corrected := d.learn(group, batch, sent, &failure); len(corrected) > 0 {
		failure.Kind, failure.Offenders = model.WrongZone, corrected
	}
	if failure.Kind == model.GroupGone {
		d.forget(group.ARN)
	}
	if kind == model.Remove && failure.Kind == model.BadTarget {
		// AWS can refuse to remove a target that is gone already, such as a
		// terminated instance. That is what the caller wanted, if a read agrees.
		if d.allAbsent(ctx, group.ARN, batch) {
			return lane.Receipt{Sent: sent, AWSRequestID: failure.Err.AWSRequestID}, nil
		}
		failure.Offenders = nil // So each is tried alone, and gets that check, before it fails.
	}
	return lane.Receipt{}, &failure
}

func (d *Directory) allAbsent(ctx context.Context, group model.GroupRef, batch []model.TargetSpec) bool {
	ctx, cancel := context.WithTimeout(ctx, absenceCheckTimeout)
	defer cancel()
	view, err := d.Health(ctx, group, 0)
	return err == nil && !slices.ContainsFunc(batch, func(t model.TargetSpec) bool { return view.Has(t.Target) })
}

package client

import (
	"context"
	"slices"
	"time"

	tgbrokerv1 "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

// watch follows the target's health, from its first registration until ctx ends.
func (k *keeper) watch(ctx context.Context) {
	var again <-chan time.Time
	for failures := 0; ; {
		select {
		case <-k.accepted:
		case <-again:
		case <-ctx.Done():
			return
		}
		began := time.Now()
		err := k.follow(ctx)
		if ctx.Err() != nil {
			return
		}
		if failures++; time.Since(began) > refusalPause {
			failures = 1
		}
		limit := refusalPause
		if Retryable(err) {
			limit = longestPause
		}
		again = time.After(pauseAfter(failures, limit, err))
		// A stream that has served ends in the ordinary course, as when its token expires.
		if failures > 1 {
			k.update(func(s *Status) { s.WatchErr = k.explain(err) })
		}
	}
}

// follow reads one stream to its end.
func (k *keeper) follow(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	target := k.current().Target
	stream, err := k.Watch(ctx, &tgbrokerv1.WatchRequest{TargetGroup: k.TargetGroup, Targets: []*tgbrokerv1.Target{target}})
	for err == nil {
		var update *tgbrokerv1.WatchResponse
		if update, err = stream.Recv(); err != nil {
			break
		}
		var seen *tgbrokerv1.TargetStatus
		if len(update.GetTargets()) > 0 {
			seen = update.GetTargets()[0]
		}
		k.update(func(s *Status) { s.Health, s.WatchErr = healthOf(seen), nil })
		// Whose claims these are, only a renewal can say.
		evicted := slices.ContainsFunc(seen.GetClaims(), (*tgbrokerv1.Claim).GetEvicted)
		if phase := k.current().Phase; phase == Registered && (evicted || len(seen.GetClaims()) == 0) || phase == Evicted && !evicted {
			signal(k.doubt)
		}
	}
	return err
}

func healthOf(target *tgbrokerv1.TargetStatus) Health {
	return Health{State: target.GetState(), Reason: target.GetReason(), Description: target.GetDescription()}
}

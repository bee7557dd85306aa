package client

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	tgbrokerv1 "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

// releasePause is short, because a pod's grace period is running.
const releasePause = time.Second

func (k *keeper) release(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, k.ReleaseTimeout)
	defer cancel()
	k.update(func(s *Status) { s.Phase, s.Err, s.WatchErr = Releasing, nil, nil })
	var cause error
	for failures := 1; ; failures++ {
		stays, err := k.letGo(ctx)
		if err == nil {
			k.update(func(s *Status) { s.Phase, s.StillRegistered, s.Err = Released, stays, nil })
			return nil
		}
		if cause == nil || ctx.Err() == nil {
			cause = err
			k.update(func(s *Status) { s.Err = err })
		}
		limit := releasePause
		if !Retryable(err) {
			limit = longestPause
		}
		if !sleep(ctx, pauseAfter(failures, limit, err)) {
			return fmt.Errorf("gave up deregistering after %v, and left the target to its lease: %w", k.ReleaseTimeout, plain{cause})
		}
	}
}

// plain prints a status without gRPC's preamble.
type plain struct{ error }

func (p plain) Error() string { return status.Convert(p.error).Message() }

func (p plain) Unwrap() error { return p.error }

// letGo succeeds once the holder has no claim left, and says whether the target stays even so.
func (k *keeper) letGo(ctx context.Context) (stays bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	// An earlier process of the same pod may have registered what this one never sent.
	targets, chosen := k.candidates(), k.current().Target
	if chosen != nil {
		targets = []*tgbrokerv1.Target{chosen}
	}
	outcome, err := k.deregister(ctx, targets)
	// A broker that has forgotten the claim would leave a dead address for ever.
	if outcome == tgbrokerv1.Outcome_OUTCOME_UNMANAGED && chosen != nil {
		adopt := &tgbrokerv1.RegisterRequest{TargetGroup: k.TargetGroup, Targets: k.candidates(), Ttl: durationpb.New(k.TTL), Instance: k.Instance, Note: k.Note}
		if _, err := k.Register(ctx, adopt, NoRetry()); err != nil {
			return true, err
		}
		outcome, err = k.deregister(ctx, targets)
	}
	return outcome != tgbrokerv1.Outcome_OUTCOME_UNSPECIFIED, err
}

// deregister returns the outcome that leaves a target registered, if there is one.
func (k *keeper) deregister(ctx context.Context, targets []*tgbrokerv1.Target) (staying tgbrokerv1.Outcome, err error) {
	resp, err := k.Deregister(ctx, &tgbrokerv1.DeregisterRequest{TargetGroup: k.TargetGroup, Instance: k.Instance, Note: k.Note, Targets: targets}, NoRetry())
	failures := []error{err}
	for _, result := range resp.GetResults() {
		if outcome := result.GetOutcome(); outcome == tgbrokerv1.Outcome_OUTCOME_STILL_CLAIMED || outcome == tgbrokerv1.Outcome_OUTCOME_UNMANAGED {
			staying = outcome
		}
		failures = append(failures, status.ErrorProto(result.GetError()))
	}
	for _, err := range failures {
		// The broker gives these two only for targets that the holder has no claim on.
		if err != nil && ReasonOf(err) != TargetGroupNotFound && ReasonOf(err) != InvalidRequest {
			return staying, err
		}
	}
	return staying, nil
}

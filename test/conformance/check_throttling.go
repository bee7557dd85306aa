package main

import (
	"context"
	"sync"
	"time"

	"github.com/tgbroker/tgbroker/internal/aws/awsapi"
	"github.com/tgbroker/tgbroker/internal/backoff"
	"github.com/tgbroker/tgbroker/internal/model"
)

const (
	// registrationBurst is what AWS's default bucket for registrations holds.
	registrationBurst = 20
	mostBursts        = 10
	// refillTime is enough for ELB's default buckets to fill.
	refillTime = 6 * time.Second
)

// checkThrottling takes turns between the user and a role, and reports how many
// calls passed. Not many more than one bucket's worth means that the two share it.
func (s *suite) checkThrottling(ctx context.Context) result {
	if !s.throttle {
		return notChecked("It disturbs the account's other users. Add --throttle.")
	}
	member, err := s.chainTo(ctx, memberRole)
	if err != nil {
		return broken(err)
	}
	callers := []*awsapi.Client{s.brokerWith(s.cfg.Credentials), s.brokerWith(member)}
	backoff.Sleep(ctx, refillTime) // If ctx ends, the calls fail.
	started, accepted := time.Now(), 0
	for i := range mostBursts {
		passed, err := s.burst(ctx, callers[i%len(callers)])
		accepted += passed
		if failsAs(err, model.Throttled) {
			return heldWith("Two identities had %d calls accepted in %v. Then: %s", accepted, time.Since(started).Round(100*time.Millisecond), model.AsError(err).Cause())
		}
		if err != nil {
			return unexpected("A write in a burst", err)
		}
	}
	return notChecked("AWS throttled none of 200 calls, so the account's limit is higher.")
}

// burst registers one target many times at once. It returns how many calls passed, and one of the errors.
func (s *suite) burst(ctx context.Context, broker *awsapi.Client) (passed int, failure error) {
	results := make([]error, registrationBurst)
	var calls sync.WaitGroup
	for i := range results {
		calls.Go(func() {
			results[i] = catchPanic(func() error {
				return errorOf(broker.Write(ctx, s.groups[mainGroup], model.Add, []model.TargetSpec{target("10.213.1.50", "")}))
			})
		})
	}
	calls.Wait()
	for _, err := range results {
		if err == nil {
			passed++
		} else if !failsAs(failure, model.Throttled) {
			failure = err
		}
	}
	return passed, failure
}

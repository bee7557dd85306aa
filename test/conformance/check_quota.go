package main

import (
	"context"
	"net/netip"
	"slices"

	"github.com/tgbroker/tgbroker/internal/model"
)

const (
	// largestBatch is the most that the broker sends in one call.
	largestBatch = 200
	// groupQuota is AWS's default number of targets in a group.
	groupQuota = 1000
)

const neverFull = "The group took more than 1,000 targets, so its quota is higher, or applies only behind a load balancer."

func consecutiveTargets(first string, count int) (targets []model.TargetSpec) {
	for addr := netip.MustParseAddr(first); len(targets) < count; addr = addr.Next() {
		targets = append(targets, target(addr.String(), ""))
	}
	return targets
}

func (s *suite) checkBatch(ctx context.Context) result {
	batch := consecutiveTargets("10.213.3.1", largestBatch)
	if _, err := s.registerAndRead(ctx, mainGroup, batch...); err != nil {
		return unexpected("Registering them", err)
	}
	if err := s.deregister(ctx, mainGroup, batch...); err != nil {
		return unexpected("Deregistering them", err)
	}
	if _, err := s.awaitListing(ctx, mainGroup, false, batch...); err != nil {
		return unexpected("Waiting for them to leave", err)
	}
	return held()
}

// The bulk group is filled with residents, and newcomer is one too many.
var (
	residents = consecutiveTargets("10.213.4.1", groupQuota)
	newcomer  = target("10.213.12.1", "")
)

// overfill registers the residents that the bulk group lacks, and returns AWS's refusal of the newcomer.
func (s *suite) overfill(ctx context.Context) (refusal, err error) {
	var read listing
	read, err = s.broker.Health(ctx, s.groups[bulkGroup])
	if err != nil {
		return nil, err
	}
	lacking := slices.DeleteFunc(slices.Clone(residents), func(resident model.TargetSpec) bool { return read.of(resident).Registered() })
	// Smaller than the broker's batches, whose size has a check of its own.
	for batch := range slices.Chunk(lacking, 125) {
		if err := s.register(ctx, bulkGroup, batch...); err != nil {
			return nil, err
		}
	}
	if _, err := s.awaitListing(ctx, bulkGroup, true, residents...); err != nil {
		return nil, err
	}
	return s.register(ctx, bulkGroup, newcomer), nil
}

func (s *suite) checkFullGroup(ctx context.Context) result {
	refusal, err := s.overfill(ctx)
	switch {
	case err != nil:
		return broken(err)
	case refusal == nil:
		return notChecked(neverFull)
	case !failsAs(refusal, model.GroupFull):
		return unexpected("Registering one target too many", refusal)
	}
	if err := s.register(ctx, bulkGroup, residents[0]); err != nil {
		return unexpected("Registering a target that the full group has", err)
	}
	return held()
}

func (s *suite) checkDrainingInFullGroup(ctx context.Context) result {
	refusal, err := s.overfill(ctx)
	if err != nil {
		return broken(err)
	}
	if refusal == nil {
		return notChecked(neverFull)
	}
	if err := s.deregister(ctx, bulkGroup, residents[0]); err != nil {
		return broken(err)
	}
	read, err := s.awaitListing(ctx, bulkGroup, false, residents[0])
	if err != nil {
		return broken(err)
	}
	state := describeHealth(read.of(residents[0]).Health)
	err = s.register(ctx, bulkGroup, newcomer)
	switch {
	case err == nil:
		return observed("No. It was %s when a new target took its place.", state)
	case failsAs(err, model.GroupFull):
		return observed("Yes. It was %s when a new target was refused.", state)
	}
	return broken(err)
}

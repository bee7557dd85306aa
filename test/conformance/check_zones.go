package main

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/tgbroker/tgbroker/internal/model"
)

func (s *suite) checkZoneInside(ctx context.Context) result {
	inside := target("10.213.1.1", "")
	if err := s.await(ctx, func() error { return s.register(ctx, mainGroup, inside) }); err != nil {
		return unexpected("Registering it", err)
	}
	read, err := s.awaitListing(ctx, mainGroup, true, inside)
	if err != nil {
		return unexpected("Reading it back", err)
	}
	if zone := read.of(inside).Zone; zone != s.zone {
		return differed("It is listed in zone %q, and its subnet is in %s.", zone, s.zone)
	}
	return held()
}

// refusedAs reports whether the broker learns from the refusal where the address lies.
func refusedAs(err error, locality model.Locality) bool {
	return failsAs(err, model.BadTarget) && model.AsFailure(err).Locality == locality && !model.AsFailure(err).NeedsZoneName
}

func (s *suite) checkZoneInsideAll(ctx context.Context) result {
	err := s.register(ctx, mainGroup, target("10.213.1.2", model.AllZones))
	if !refusedAs(err, model.InsideVPC) {
		return unexpected(`Registering it with "all"`, err)
	}
	return held()
}

func (s *suite) checkZoneOutside(ctx context.Context) result {
	return s.countsAsOutside(ctx, "10.214.0.10")
}

func (s *suite) checkZoneBetweenSubnets(ctx context.Context) result {
	return s.countsAsOutside(ctx, "10.213.200.10")
}

func (s *suite) countsAsOutside(ctx context.Context, address string) result {
	if err := s.register(ctx, mainGroup, target(address, "")); !refusedAs(err, model.OutsideVPC) {
		return unexpected("Registering it without a zone", err)
	}
	if _, err := s.registerAndRead(ctx, mainGroup, target(address, model.AllZones)); err != nil {
		return unexpected(`Registering it with "all"`, err)
	}
	return held()
}

func (s *suite) checkCrossZoneOff(ctx context.Context) result {
	err := s.register(ctx, zonalGroup, target("10.214.0.11", model.AllZones))
	if err == nil && !s.loadBalancer {
		return notChecked(`A group that no load balancer uses accepts "all". Add --load-balancer.`)
	}
	if !failsAs(err, model.BadTarget) || !model.AsFailure(err).NeedsZoneName {
		return unexpected(`Registering with "all"`, err)
	}
	if _, err := s.registerAndRead(ctx, zonalGroup, target("10.214.0.11", s.zone)); err != nil {
		return unexpected("Registering with a zone's name", err)
	}
	return held()
}

func (s *suite) checkUnknownZone(ctx context.Context) result {
	err := s.register(ctx, mainGroup, target("10.214.0.12", model.Zone(s.lane.Region+"z")))
	if !failsAs(err, model.BadTarget) {
		return unexpected("Registering with such a zone", err)
	}
	return held()
}

func (s *suite) checkDeregisterInAnotherZone(ctx context.Context) result {
	named := target("10.214.0.13", s.zone)
	if _, err := s.registerAndRead(ctx, mainGroup, named); err != nil {
		return unexpected("Registering with a zone's name", err)
	}
	if err := s.deregister(ctx, mainGroup, target("10.214.0.13", model.AllZones)); err != nil {
		return unexpected(`Deregistering with "all"`, err)
	}
	if _, err := s.awaitListing(ctx, mainGroup, false, named); err != nil {
		return unexpected("Waiting for it to leave", err)
	}
	return held()
}

func (s *suite) checkZoneIDs(ctx context.Context) result {
	var found model.Subnet
	err := s.await(ctx, func() error {
		subnets, err := s.broker.Subnets(ctx, s.lane, s.vpc)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(subnets, func(subnet model.Subnet) bool { return subnet.Contains(netip.MustParseAddr(interfaceAddress)) })
		if i < 0 {
			return fmt.Errorf("none has the range %s", targetsBlock)
		}
		found = subnets[i]
		return nil
	})
	if err != nil {
		return unexpected("Listing the VPC's subnets", err)
	}
	if _, err := model.ParseZoneID(string(found.ZoneID)); err != nil || found.Zone != s.zone || found.ZoneID != s.zoneID {
		return differed("The subnet in %s (%s) is listed in %q (%q).", s.zone, s.zoneID, found.Zone, found.ZoneID)
	}
	return held()
}

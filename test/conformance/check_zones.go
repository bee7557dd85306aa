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

// bothKinds has a group for each kind of load balancer, as their refusals are worded differently.
var bothKinds = []label{mainGroup, tcpGroup}

func (s *suite) checkZoneInsideAll(ctx context.Context) result {
	for _, group := range bothKinds {
		err := s.register(ctx, group, target("10.213.1.2", model.AllZones))
		if !refusedAs(err, model.InsideVPC) {
			return unexpected(fmt.Sprintf(`Registering it with "all" in the %s group`, group), err)
		}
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
	for _, group := range bothKinds {
		if err := s.register(ctx, group, target(address, "")); !refusedAs(err, model.OutsideVPC) {
			return unexpected(fmt.Sprintf("Registering it without a zone in the %s group", group), err)
		}
		if _, err := s.registerAndRead(ctx, group, target(address, model.AllZones)); err != nil {
			return unexpected(fmt.Sprintf(`Registering it with "all" in the %s group`, group), err)
		}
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

// checkUnknownZone avoids the main group: an HTTP group with cross-zone balancing on takes any zone for "all".
func (s *suite) checkUnknownZone(ctx context.Context) result {
	err := s.register(ctx, tcpGroup, target("10.214.0.12", model.Zone(s.lane.Region+"z")))
	if !failsAs(err, model.BadTarget) {
		return unexpected("Registering with such a zone", err)
	}
	return held()
}

// checkDeregisterInAnotherZone uses the groups that keep a target's zone.
func (s *suite) checkDeregisterInAnotherZone(ctx context.Context) result {
	named := target("10.214.0.13", s.zone)
	for _, group := range []label{tcpGroup, zonalGroup} {
		if _, err := s.registerAndRead(ctx, group, named); err != nil {
			return unexpected(fmt.Sprintf("Registering with a zone's name in the %s group", group), err)
		}
		if err := s.deregister(ctx, group, target("10.214.0.13", model.AllZones)); err != nil {
			return unexpected(fmt.Sprintf(`Deregistering with "all" from the %s group`, group), err)
		}
		if _, err := s.awaitListing(ctx, group, false, named); err != nil {
			return unexpected(fmt.Sprintf("Waiting for it to leave the %s group", group), err)
		}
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
		i := slices.IndexFunc(subnets, func(subnet model.Subnet) bool { return subnet.Contains(netip.MustParseAddr(delegatedAddress)) })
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

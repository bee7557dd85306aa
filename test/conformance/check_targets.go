package main

import (
	"context"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/tgbroker/tgbroker/internal/backoff"
	"github.com/tgbroker/tgbroker/internal/model"
)

// allowedReadLag is how long the broker lets a read of ELB or EC2 miss a write.
const allowedReadLag = 30 * time.Second

func (s *suite) checkRegisterTwice(ctx context.Context) result {
	twice := target("10.213.1.10", "")
	if _, err := s.registerAndRead(ctx, mainGroup, twice); err != nil {
		return broken(err)
	}
	if err := s.register(ctx, mainGroup, twice); err != nil {
		return unexpected("The second call", err)
	}
	read, err := s.settledHealth(ctx)
	if err != nil {
		return broken(err)
	}
	lines := slices.DeleteFunc(read, func(line model.TargetHealth) bool { return line.Target != twice.Target })
	if len(lines) != 1 || !lines[0].Registered() {
		return differed("The group lists it as %v.", lines)
	}
	return held()
}

func (s *suite) checkRegisterDraining(ctx context.Context) result {
	returning := target("10.213.1.11", "")
	if _, err := s.registerAndRead(ctx, mainGroup, returning); err != nil {
		return broken(err)
	}
	if err := s.deregister(ctx, mainGroup, returning); err != nil {
		return broken(err)
	}
	read, err := s.awaitListing(ctx, mainGroup, false, returning)
	if err != nil {
		return broken(err)
	}
	if read.of(returning).State != model.StateDraining {
		return notChecked("The target left without being seen to drain, as it may in a group that no load balancer uses. See --load-balancer.")
	}
	back, err := s.registerAndRead(ctx, mainGroup, returning)
	if err != nil {
		return unexpected("Registering it again", err)
	}
	backoff.Sleep(ctx, s.drainTime()*3/2) // If ctx ends, the next call fails.
	later, err := s.settledHealth(ctx)
	if err != nil {
		return broken(err)
	}
	if health := later.of(returning).Health; !health.Registered() {
		return differed("It came back, but after the deregistration delay it is %s.", describeHealth(health))
	}
	return heldWith("It came back as %s.", describeHealth(back.of(returning).Health))
}

func onOtherPort(spec model.TargetSpec) model.TargetSpec {
	spec.Port = groupPort + 1
	return spec
}

func (s *suite) checkDeregisterPort(ctx context.Context) result {
	staying := target("10.213.1.12", "")
	leaving := onOtherPort(staying)
	if _, err := s.registerAndRead(ctx, mainGroup, staying, leaving); err != nil {
		return unexpected("Registering it on two ports", err)
	}
	if err := s.deregister(ctx, mainGroup, leaving); err != nil {
		return unexpected("Deregistering one port", err)
	}
	read, err := s.awaitListing(ctx, mainGroup, false, leaving)
	if err != nil {
		return unexpected("Waiting for that port to leave", err)
	}
	if health := read.of(staying).Health; !health.Registered() {
		return differed("On the other port it is %s.", describeHealth(health))
	}
	return held()
}

func (s *suite) checkDeregisterWithoutPort(ctx context.Context) result {
	registered := onOtherPort(target("10.213.1.13", ""))
	if _, err := s.registerAndRead(ctx, mainGroup, registered); err != nil {
		return broken(err)
	}
	portless := registered
	portless.Port = 0
	err := s.deregister(ctx, mainGroup, portless)
	if failsAs(err, model.BadTarget) {
		return observed("The call is refused. The broker always sends the port.")
	}
	if err != nil {
		return broken(err)
	}
	read, err := s.settledHealth(ctx)
	if err != nil {
		return broken(err)
	}
	if read.of(registered).Registered() {
		return observed("The call succeeds and removes nothing. The broker always sends the port.")
	}
	return observed("The call removes the target. The broker always sends the port.")
}

func (s *suite) checkUnregisteredHealth(ctx context.Context) result {
	described, err := s.elb.DescribeTargetHealth(ctx, &elbv2.DescribeTargetHealthInput{
		TargetGroupArn: aws.String(s.groups[mainGroup].String()),
		Targets:        []elbtypes.TargetDescription{{Id: aws.String("10.213.1.14"), Port: aws.Int32(int32(groupPort))}},
	})
	if codeOf(err) == "InvalidTarget" {
		return observed("The read is refused. The broker reads only whole groups.")
	}
	if err != nil {
		return broken(err)
	}
	var health model.Health
	for _, line := range described.TargetHealthDescriptions {
		if line.TargetHealth != nil {
			health = model.Health{State: model.HealthState(line.TargetHealth.State), Reason: model.HealthReason(line.TargetHealth.Reason)}
		}
	}
	return observed("It is %s. The broker reads only whole groups.", describeHealth(health))
}

func (s *suite) checkTargetReadLag(ctx context.Context) result {
	timed := target("10.213.1.15", "")
	var longest time.Duration
	for _, kind := range []model.WriteKind{model.Add, model.Remove} {
		if err := s.writeAs(ctx, s.broker, s.groups[mainGroup], kind, timed); err != nil {
			return broken(err)
		}
		written := time.Now()
		if _, err := s.awaitListing(ctx, mainGroup, kind == model.Add, timed); err != nil {
			return unexpected("Waiting for the write to show", err)
		}
		longest = max(longest, time.Since(written))
	}
	return judgeLag(longest)
}

func judgeLag(lag time.Duration) result {
	lag = lag.Round(100 * time.Millisecond)
	if lag > allowedReadLag {
		return differed("A change took %v to show.", lag)
	}
	return heldWith("An addition and a removal each showed within %v.", lag)
}

// publicTarget is in a range for documentation, which no group takes.
var publicTarget = target("203.0.113.9", model.AllZones)

func (s *suite) checkBadTarget(ctx context.Context) result {
	err := s.register(ctx, mainGroup, target("10.213.1.16", ""), publicTarget, target("10.213.1.17", ""))
	if !failsAs(err, model.BadTarget) {
		return unexpected("Registering a public address among private ones", err)
	}
	switch blamed := model.AsFailure(err).RejectedIDs; {
	case len(blamed) == 0:
		return heldWith("The refusal names no target, so the broker halves such a batch.")
	case !slices.Equal(blamed, []model.TargetID{publicTarget.ID}):
		return differed("The broker blames %v: %s", blamed, model.AsError(err).Cause())
	}
	return heldWith("The refusal names the bad target.")
}

func (s *suite) checkOthersOfBadTarget(ctx context.Context) result {
	before, after := target("10.213.1.18", ""), target("10.213.1.19", "")
	err := s.register(ctx, mainGroup, before, publicTarget, after)
	if err == nil {
		return notChecked("The call was not refused.")
	}
	if !failsAs(err, model.BadTarget) {
		return broken(err)
	}
	read, err := s.settledHealth(ctx)
	if err != nil {
		return broken(err)
	}
	if read.of(before).Registered() || read.of(after).Registered() {
		return observed("Some are. The broker allows for that.")
	}
	return observed("None is.")
}

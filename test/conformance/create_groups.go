package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/tgbroker/tgbroker/internal/model"
)

// drainTime is the main group's deregistration delay: long enough to be seen, and short enough to wait for.
func (o options) drainTime() time.Duration {
	return max(time.Second, (o.patience / 2).Truncate(time.Second))
}

func (s *suite) elbTags(of label) (list []elbtypes.Tag) {
	tags := s.run.tags(of)
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		list = append(list, elbtypes.Tag{Key: aws.String(key), Value: aws.String(tags[key])})
	}
	return list
}

func (s *suite) createGroups(ctx context.Context) error {
	for _, of := range targetGroups {
		if err := s.createGroup(ctx, of); err != nil {
			return err
		}
	}
	if err := s.setAttribute(ctx, mainGroup, "deregistration_delay.timeout_seconds", strconv.Itoa(int(s.drainTime().Seconds()))); err != nil {
		return err
	}
	if err := s.setAttribute(ctx, zonalGroup, "load_balancing.cross_zone.enabled", "false"); err != nil {
		return err
	}
	return s.replaceGroup(ctx)
}

func (s *suite) createGroup(ctx context.Context, of label) error {
	protocol := elbtypes.ProtocolEnumHttp
	if of == tcpGroup {
		protocol = elbtypes.ProtocolEnumTcp
	}
	made, err := create(ctx, s, s.elb.CreateTargetGroup, &elbv2.CreateTargetGroupInput{
		Name: aws.String(s.run.name(of)), VpcId: aws.String(string(s.vpc)), Tags: s.elbTags(of),
		TargetType: elbtypes.TargetTypeEnumIp, Protocol: protocol, Port: aws.Int32(int32(groupPort)),
	})
	if err != nil {
		return err
	}
	group, err := model.ParseGroupRef(s.record(kindTargetGroup, made.TargetGroups[0].TargetGroupArn))
	if err != nil {
		return fmt.Errorf("the broker cannot read the new group's ARN: %w", err)
	}
	s.groups[of] = group
	return nil
}

func (s *suite) setAttribute(ctx context.Context, of label, key, value string) error {
	_, err := create(ctx, s, s.elb.ModifyTargetGroupAttributes, &elbv2.ModifyTargetGroupAttributesInput{
		TargetGroupArn: aws.String(s.groups[of].String()), Attributes: []elbtypes.TargetGroupAttribute{{Key: &key, Value: &value}},
	})
	return err
}

// replaceGroup waits for the name to be free, since creating a group that still exists would return that one.
func (s *suite) replaceGroup(ctx context.Context) error {
	s.deletedGroup = s.groups[replacedGroup]
	err := s.await(ctx, func() error {
		if err := s.remove(ctx, resource{kindTargetGroup, s.deletedGroup.String()}); err != nil {
			return err
		}
		_, err := s.elb.DescribeTargetGroups(ctx, &elbv2.DescribeTargetGroupsInput{Names: []string{s.deletedGroup.Name}})
		switch {
		case err == nil:
			return errors.New("it is still listed")
		case isNotFound(err):
			return nil
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("deleting target group %s: %w", s.deletedGroup.Name, err)
	}
	return s.createGroup(ctx, replacedGroup)
}

// createBalancer puts the main and the zonal group in use. Its security group lets nothing in.
func (s *suite) createBalancer(ctx context.Context) error {
	made, err := create(ctx, s, s.elb.CreateLoadBalancer, &elbv2.CreateLoadBalancerInput{
		Name: aws.String(s.run.name(internalBalancer)), Tags: s.elbTags(internalBalancer),
		Type: elbtypes.LoadBalancerTypeEnumApplication, Scheme: elbtypes.LoadBalancerSchemeEnumInternal,
		Subnets:        []string{string(s.subnetIDs[balancerSubnetA]), string(s.subnetIDs[balancerSubnetB])},
		SecurityGroups: []string{string(s.firewalls[closedFirewall])},
	})
	if err != nil {
		return err
	}
	arn := s.record(kindBalancer, made.LoadBalancers[0].LoadBalancerArn)
	for i, of := range []label{mainGroup, zonalGroup} {
		_, err := create(ctx, s, s.elb.CreateListener, &elbv2.CreateListenerInput{
			LoadBalancerArn: &arn, Protocol: elbtypes.ProtocolEnumHttp, Port: aws.Int32(int32(80 + i)), Tags: s.elbTags(internalBalancer),
			DefaultActions: []elbtypes.Action{{Type: elbtypes.ActionTypeEnumForward, TargetGroupArn: aws.String(s.groups[of].String())}},
		})
		if err != nil {
			return err
		}
	}
	s.out.printf("Waiting for the load balancer, which takes minutes.")
	return s.repeat(ctx, 5*s.patience, anyError, func() error { return s.balancerIsActive(ctx, arn) })
}

func (s *suite) balancerIsActive(ctx context.Context, arn string) error {
	found, err := s.elb.DescribeLoadBalancers(ctx, &elbv2.DescribeLoadBalancersInput{LoadBalancerArns: []string{arn}})
	if err != nil {
		return err
	}
	for _, balancer := range found.LoadBalancers {
		if balancer.State != nil && balancer.State.Code == elbtypes.LoadBalancerStateEnumActive {
			return nil
		}
	}
	return errors.New("the load balancer has not become active")
}

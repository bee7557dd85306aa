package main

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/tgbroker/tgbroker/internal/model"
)

func (s *suite) ec2Tags(kind ec2types.ResourceType, of label) []ec2types.TagSpecification {
	tags := s.run.tags(of)
	tagging := ec2types.TagSpecification{ResourceType: kind}
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		tagging.Tags = append(tagging.Tags, ec2types.Tag{Key: aws.String(key), Value: aws.String(tags[key])})
	}
	return []ec2types.TagSpecification{tagging}
}

func ec2Filter(name, value string) ec2types.Filter {
	return ec2types.Filter{Name: &name, Values: []string{value}}
}

func (s *suite) createNetwork(ctx context.Context) error {
	found, err := s.ec2.DescribeAvailabilityZones(ctx, &ec2.DescribeAvailabilityZonesInput{
		Filters: []ec2types.Filter{ec2Filter("zone-type", "availability-zone"), ec2Filter("state", "available")},
	})
	if err != nil {
		return err
	}
	zones := found.AvailabilityZones
	if len(zones) < 2 {
		return errors.New("the region has fewer than two available zones: choose another")
	}
	s.zone, s.zoneID = model.Zone(aws.ToString(zones[0].ZoneName)), model.ZoneID(aws.ToString(zones[0].ZoneId))

	vpc, err := create(ctx, s, s.ec2.CreateVpc, &ec2.CreateVpcInput{CidrBlock: aws.String(vpcBlock), TagSpecifications: s.ec2Tags(ec2types.ResourceTypeVpc, networkVPC)})
	if err != nil {
		return err
	}
	s.vpc = model.VPCID(s.record(kindVPC, vpc.Vpc.VpcId))

	if err := s.createSubnets(ctx, zones[0].ZoneName, zones[1].ZoneName); err != nil {
		return err
	}
	if err := s.createFirewalls(ctx); err != nil {
		return err
	}
	return s.createInterface(ctx)
}

func (s *suite) createSubnets(ctx context.Context, firstZone, secondZone *string) error {
	inputs := map[label]*ec2.CreateSubnetInput{
		targetsSubnet:   {CidrBlock: aws.String(targetsBlock), AvailabilityZone: firstZone},
		balancerSubnetA: {CidrBlock: aws.String(balancerBlockA), AvailabilityZone: firstZone},
		balancerSubnetB: {CidrBlock: aws.String(balancerBlockB), AvailabilityZone: secondZone},
	}
	for _, of := range s.subnets() {
		input := inputs[of]
		input.VpcId, input.TagSpecifications = aws.String(string(s.vpc)), s.ec2Tags(ec2types.ResourceTypeSubnet, of)
		made, err := create(ctx, s, s.ec2.CreateSubnet, input)
		if err != nil {
			return err
		}
		s.subnetIDs[of] = model.SubnetID(s.record(kindSubnet, made.Subnet.SubnetId))
	}
	return nil
}

func (s *suite) createFirewalls(ctx context.Context) error {
	for _, of := range firewalls {
		made, err := create(ctx, s, s.ec2.CreateSecurityGroup, &ec2.CreateSecurityGroupInput{
			GroupName: aws.String(s.run.name(of)), Description: aws.String("Created by a conformance run of tgbroker"),
			VpcId: aws.String(string(s.vpc)), TagSpecifications: s.ec2Tags(ec2types.ResourceTypeSecurityGroup, of),
		})
		if err != nil {
			return err
		}
		s.firewalls[of] = model.SecurityGroupID(s.record(kindSecurityGroup, made.GroupId))
	}
	return nil
}

// createInterface leaves the address to EC2, whose documentation forbids naming both addresses and prefixes.
func (s *suite) createInterface(ctx context.Context) error {
	made, err := create(ctx, s, s.ec2.CreateNetworkInterface, &ec2.CreateNetworkInterfaceInput{
		SubnetId: aws.String(string(s.subnetIDs[targetsSubnet])), Groups: []string{string(s.firewalls[openFirewall])},
		Ipv4Prefixes:      []ec2types.Ipv4PrefixSpecificationRequest{{Ipv4Prefix: aws.String(delegatedPrefix)}},
		TagSpecifications: s.ec2Tags(ec2types.ResourceTypeNetworkInterface, prefixInterface),
	})
	if err != nil {
		return err
	}
	s.record(kindInterface, made.NetworkInterface.NetworkInterfaceId)
	s.interfaceAddress = model.TargetID(aws.ToString(made.NetworkInterface.PrivateIpAddress))
	return nil
}

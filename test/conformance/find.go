package main

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	awsiam "github.com/aws/aws-sdk-go-v2/service/iam"
)

// findTagged returns the resources that have the run's tag. With an error, it still returns those that it found.
func (s *suite) findTagged(ctx context.Context) ([]resource, error) {
	var all []resource
	var failures []error
	for _, find := range []func(context.Context) ([]resource, error){
		s.findBalancers, s.findGroups, s.findInterfaces, s.findFirewalls, s.findSubnets, s.findVPCs, s.findRoles,
	} {
		found, err := find(ctx)
		all, failures = append(all, found...), append(failures, err)
	}
	return all, errors.Join(failures...)
}

// Without MaxResults, each of EC2's listings is complete in one reply.
func (s *suite) tagFilter() []ec2types.Filter {
	return []ec2types.Filter{ec2Filter("tag:"+runTag, string(s.run))}
}

// appendIfTagged reads the tag itself, so that a filter that was not applied cannot get another's resource removed.
func (s *suite) appendIfTagged(found []resource, of kind, id *string, tags []ec2types.Tag) []resource {
	if slices.ContainsFunc(tags, func(tag ec2types.Tag) bool { return s.isRunTag(tag.Key, tag.Value) }) {
		return append(found, resource{of, aws.ToString(id)})
	}
	return found
}

func (s *suite) isRunTag(key, value *string) bool {
	return aws.ToString(key) == runTag && aws.ToString(value) == string(s.run)
}

func (s *suite) hasRunName(name *string) bool {
	return strings.HasPrefix(aws.ToString(name), s.run.name(""))
}

func (s *suite) findVPCs(ctx context.Context) (found []resource, err error) {
	listed, err := s.ec2.DescribeVpcs(ctx, &ec2.DescribeVpcsInput{Filters: s.tagFilter()})
	if err != nil {
		return nil, err
	}
	for _, vpc := range listed.Vpcs {
		found = s.appendIfTagged(found, kindVPC, vpc.VpcId, vpc.Tags)
	}
	return found, nil
}

func (s *suite) findSubnets(ctx context.Context) (found []resource, err error) {
	listed, err := s.ec2.DescribeSubnets(ctx, &ec2.DescribeSubnetsInput{Filters: s.tagFilter()})
	if err != nil {
		return nil, err
	}
	for _, subnet := range listed.Subnets {
		found = s.appendIfTagged(found, kindSubnet, subnet.SubnetId, subnet.Tags)
	}
	return found, nil
}

func (s *suite) findFirewalls(ctx context.Context) (found []resource, err error) {
	listed, err := s.ec2.DescribeSecurityGroups(ctx, &ec2.DescribeSecurityGroupsInput{Filters: s.tagFilter()})
	if err != nil {
		return nil, err
	}
	for _, group := range listed.SecurityGroups {
		found = s.appendIfTagged(found, kindSecurityGroup, group.GroupId, group.Tags)
	}
	return found, nil
}

func (s *suite) findInterfaces(ctx context.Context) (found []resource, err error) {
	listed, err := s.ec2.DescribeNetworkInterfaces(ctx, &ec2.DescribeNetworkInterfacesInput{Filters: s.tagFilter()})
	if err != nil {
		return nil, err
	}
	for _, n := range listed.NetworkInterfaces {
		found = s.appendIfTagged(found, kindInterface, n.NetworkInterfaceId, n.TagSet)
	}
	return found, nil
}

func (s *suite) findGroups(ctx context.Context) ([]resource, error) {
	var named []*string
	for pages := elbv2.NewDescribeTargetGroupsPaginator(s.elb, nil); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, group := range page.TargetGroups {
			if s.hasRunName(group.TargetGroupName) {
				named = append(named, group.TargetGroupArn)
			}
		}
	}
	return s.taggedInELB(ctx, kindTargetGroup, named)
}

func (s *suite) findBalancers(ctx context.Context) ([]resource, error) {
	var named []*string
	for pages := elbv2.NewDescribeLoadBalancersPaginator(s.elb, nil); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, balancer := range page.LoadBalancers {
			if s.hasRunName(balancer.LoadBalancerName) {
				named = append(named, balancer.LoadBalancerArn)
			}
		}
	}
	return s.taggedInELB(ctx, kindBalancer, named)
}

// taggedInELB asks for one resource at a time, as one that has just gone would fail a call for several.
func (s *suite) taggedInELB(ctx context.Context, of kind, arns []*string) (found []resource, err error) {
	for _, arn := range aws.ToStringSlice(arns) {
		described, err := s.elb.DescribeTags(ctx, &elbv2.DescribeTagsInput{ResourceArns: []string{arn}})
		if isNotFound(err) {
			continue
		}
		if err != nil {
			return found, err
		}
		for _, description := range described.TagDescriptions {
			for _, tag := range description.Tags {
				if s.isRunTag(tag.Key, tag.Value) {
					found = append(found, resource{of, arn})
				}
			}
		}
	}
	return found, nil
}

func (s *suite) findRoles(ctx context.Context) (found []resource, err error) {
	for pages := awsiam.NewListRolesPaginator(s.iam, &awsiam.ListRolesInput{PathPrefix: aws.String(rolePath)}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return found, err
		}
		for _, role := range page.Roles {
			tagged, err := s.isRunRole(ctx, role.RoleName)
			if err != nil {
				return found, err
			}
			if tagged {
				found = append(found, resource{kindRole, aws.ToString(role.RoleName)})
			}
		}
	}
	return found, nil
}

func (s *suite) isRunRole(ctx context.Context, name *string) (bool, error) {
	if !s.hasRunName(name) {
		return false, nil
	}
	listed, err := s.iam.ListRoleTags(ctx, &awsiam.ListRoleTagsInput{RoleName: name})
	if isNotFound(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	for _, tag := range listed.Tags {
		if s.isRunTag(tag.Key, tag.Value) {
			return true, nil
		}
	}
	return false, nil
}

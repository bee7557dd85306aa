package elb

import (
	"context"
	"net/netip"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"

	"github.com/tgbroker/tgbroker/internal/model"
)

const groupsPerPage = 400

// Group describes one group.
func (cl *Client) Group(ctx context.Context, group model.GroupRef) (model.GroupFacts, error) {
	input := &elbv2.DescribeTargetGroupsInput{TargetGroupArns: []string{group.String()}}
	if group.ByName() {
		input = &elbv2.DescribeTargetGroupsInput{Names: []string{group.Name}}
	}
	found, _, err := cl.describeGroups(ctx, group.Lane, group, input)
	if err != nil {
		return model.GroupFacts{}, err
	}
	for _, facts := range found {
		if facts.ARN == group || facts.ARN.WithoutID() == group {
			return facts, nil
		}
	}
	return model.GroupFacts{}, model.GroupNotFound(group)
}

// Groups returns one page of the lane's groups, and the next page's marker if there is one.
func (cl *Client) Groups(ctx context.Context, lane model.Lane, marker string) ([]model.GroupFacts, string, error) {
	return cl.describeGroups(ctx, lane, model.GroupRef{}, &elbv2.DescribeTargetGroupsInput{Marker: unlessZero(marker), PageSize: aws.Int32(groupsPerPage)})
}

func (cl *Client) describeGroups(ctx context.Context, lane model.Lane, group model.GroupRef, input *elbv2.DescribeTargetGroupsInput) ([]model.GroupFacts, string, error) {
	var output *elbv2.DescribeTargetGroupsOutput
	_, err := cl.do(ctx, call{service: serviceELB, action: "DescribeTargetGroups", lane: lane, group: group}, func(ctx context.Context, c call) (err error) {
		output, err = cl.elb.DescribeTargetGroups(ctx, input, c.elbOptions)
		return err
	})
	if err != nil {
		return nil, "", err
	}
	var groups []model.GroupFacts
	for _, described := range output.TargetGroups {
		arn, err := model.ParseGroupRef(aws.ToString(described.TargetGroupArn))
		if err != nil {
			cl.log.Warn("ignoring a target group whose ARN does not parse", "error", err)
			continue
		}
		// Policy was decided for the lane, so a namesake elsewhere must never stand in.
		if arn.Lane != lane {
			return nil, "", model.Errorf(model.AccountNotConfigured, "the credentials configured for account %s belong to another account: "+
				"correct its entry under `accounts` (useBrokerIdentity is only for the broker's own account)", lane.Account)
		}
		groups = append(groups, model.GroupFacts{LoadBalancers: described.LoadBalancerArns, Group: model.Group{
			ARN:      arn,
			Type:     model.TargetType(described.TargetType),
			Protocol: model.Protocol(described.Protocol),
			Port:     model.Port(aws.ToInt32(described.Port)),
			VPC:      model.VPCID(aws.ToString(described.VpcId)),
			Family:   model.Family(described.IpAddressType),
		}})
	}
	return groups, aws.ToString(output.NextMarker), nil
}

// Tags returns the tags of 1 to 20 groups of one lane. One unknown group fails them all.
func (cl *Client) Tags(ctx context.Context, groups []model.GroupRef) (map[model.GroupRef]model.Tags, error) {
	input := &elbv2.DescribeTagsInput{}
	for _, group := range groups {
		input.ResourceArns = append(input.ResourceArns, group.String())
	}
	var output *elbv2.DescribeTagsOutput
	_, err := cl.do(ctx, call{service: serviceELB, action: "DescribeTags", lane: groups[0].Lane, group: groups[0]}, func(ctx context.Context, c call) (err error) {
		output, err = cl.elb.DescribeTags(ctx, input, c.elbOptions)
		return err
	})
	if err != nil {
		return nil, err
	}
	tags := map[model.GroupRef]model.Tags{}
	for _, described := range output.TagDescriptions {
		if arn, err := model.ParseGroupRef(aws.ToString(described.ResourceArn)); err == nil {
			tags[arn] = model.Tags{}
			for _, tag := range described.Tags {
				tags[arn][aws.ToString(tag.Key)] = aws.ToString(tag.Value)
			}
		}
	}
	return tags, nil
}

// Subnets returns the address ranges of one page of a VPC's subnets, and the
// next page's token if there is one.
func (cl *Client) Subnets(ctx context.Context, lane model.Lane, vpc model.VPCID, token string) ([]netip.Prefix, string, error) {
	input := &ec2.DescribeSubnetsInput{
		Filters:    []ec2types.Filter{{Name: aws.String("vpc-id"), Values: []string{string(vpc)}}},
		MaxResults: aws.Int32(1000),
		NextToken:  unlessZero(token),
	}
	var output *ec2.DescribeSubnetsOutput
	_, err := cl.do(ctx, call{service: serviceEC2, action: "DescribeSubnets", lane: lane}, func(ctx context.Context, c call) (err error) {
		output, err = cl.ec2.DescribeSubnets(ctx, input, c.ec2Options)
		return err
	})
	if err != nil {
		return nil, "", err
	}
	var ranges []netip.Prefix
	add := func(block *string) {
		if prefix, err := netip.ParsePrefix(aws.ToString(block)); err == nil {
			ranges = append(ranges, prefix)
		}
	}
	for _, subnet := range output.Subnets {
		add(subnet.CidrBlock)
		for _, block := range subnet.Ipv6CidrBlockAssociationSet {
			if block.Ipv6CidrBlockState == nil || block.Ipv6CidrBlockState.State == ec2types.SubnetCidrBlockStateCodeAssociated {
				add(block.Ipv6CidrBlock)
			}
		}
	}
	return ranges, aws.ToString(output.NextToken), nil
}

package awsapi

import (
	"context"
	"net/netip"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/tgbroker/tgbroker/internal/aws/awstransport"
	"github.com/tgbroker/tgbroker/internal/model"
)

const (
	ec2PageSize = 1000
	// maxEC2Pages counts the pages that have items. EC2 filters after it has cut a page, so many may be empty.
	maxEC2Pages      = 20
	maxEmptyEC2Pages = 1000
	maxFilterValues  = 190 // EC2 takes 200 in all of a call's filters.
)

// pageRead is what one page of an EC2 listing had.
type pageRead struct {
	items int
	// next is empty on the last page that is wanted.
	next *string
}

// pages reads every page of an EC2 listing.
func (cl *Client) pages(ctx context.Context, lane model.Lane, action awstransport.Action, read func(ctx context.Context, c call, token *string) (pageRead, error)) error {
	var last pageRead
	var filled, empty int
	for filled < maxEC2Pages && empty < maxEmptyEC2Pages {
		_, err := cl.do(ctx, call{service: serviceEC2, action: action, lane: lane}, func(ctx context.Context, c call) (err error) {
			last, err = read(ctx, c, last.next)
			return err
		})
		if err != nil || aws.ToString(last.next) == "" {
			return err
		}
		if last.items == 0 {
			empty++
		} else {
			filled++
		}
	}
	return model.Errorf(model.RateLimited, "%s in %s has more than %d pages, which is more than the broker reads", action, lane, filled+empty)
}

// filter returns one EC2 filter, or none if the first value is empty.
func filter[T ~string](name string, values ...T) []types.Filter {
	if values[0] == "" {
		return nil
	}
	f := types.Filter{Name: &name}
	for _, value := range values {
		f.Values = append(f.Values, string(value))
	}
	return []types.Filter{f}
}

// appendRange takes a block or a single address, and skips anything else.
func appendRange(ranges []netip.Prefix, text *string) []netip.Prefix {
	if prefix, err := netip.ParsePrefix(aws.ToString(text)); err == nil {
		return append(ranges, prefix)
	}
	if addr, err := netip.ParseAddr(aws.ToString(text)); err == nil {
		return append(ranges, netip.PrefixFrom(addr, addr.BitLen()))
	}
	return ranges
}

// Subnets returns a VPC's subnets.
func (cl *Client) Subnets(ctx context.Context, lane model.Lane, vpc model.VPCID) (subnets []model.Subnet, err error) {
	err = cl.pages(ctx, lane, "DescribeSubnets", func(ctx context.Context, c call, token *string) (pageRead, error) {
		output, err := cl.ec2.DescribeSubnets(ctx, &ec2.DescribeSubnetsInput{Filters: filter("vpc-id", string(vpc)), MaxResults: aws.Int32(ec2PageSize), NextToken: token}, c.ec2Options)
		if err != nil {
			return pageRead{}, err
		}
		for _, described := range output.Subnets {
			subnet := model.Subnet{ID: model.SubnetID(aws.ToString(described.SubnetId)), Ranges: appendRange(nil, described.CidrBlock)}
			subnet.Zone, subnet.ZoneID = model.Zone(aws.ToString(described.AvailabilityZone)), model.ZoneID(aws.ToString(described.AvailabilityZoneId))
			for _, block := range described.Ipv6CidrBlockAssociationSet {
				if block.Ipv6CidrBlockState == nil || block.Ipv6CidrBlockState.State == types.SubnetCidrBlockStateCodeAssociated {
					subnet.Ranges = appendRange(subnet.Ranges, block.Ipv6CidrBlock)
				}
			}
			subnets = append(subnets, subnet)
		}
		return pageRead{items: len(output.Subnets), next: output.NextToken}, nil
	})
	if err != nil {
		return nil, err
	}
	return subnets, nil
}

// Rules returns a security group's rules.
func (cl *Client) Rules(ctx context.Context, lane model.Lane, group model.SecurityGroupID) (rules []model.Rule, err error) {
	err = cl.pages(ctx, lane, "DescribeSecurityGroupRules", func(ctx context.Context, c call, token *string) (pageRead, error) {
		input := &ec2.DescribeSecurityGroupRulesInput{Filters: filter("group-id", string(group)), MaxResults: aws.Int32(ec2PageSize), NextToken: token}
		output, err := cl.ec2.DescribeSecurityGroupRules(ctx, input, c.ec2Options)
		if err != nil {
			return pageRead{}, err
		}
		for _, d := range output.SecurityGroupRules {
			rules = append(rules, ruleOf(d))
		}
		return pageRead{items: len(output.SecurityGroupRules), next: output.NextToken}, nil
	})
	return rules, err
}

func ruleOf(d types.SecurityGroupRule) model.Rule {
	transport := model.Transport(aws.ToString(d.IpProtocol))
	switch transport { // EC2 may give the protocol's number.
	case "6":
		transport = model.TCP
	case "17":
		transport = model.UDP
	default:
	}
	rule := model.Rule{
		ID: model.RuleID(aws.ToString(d.SecurityGroupRuleId)), Mark: model.RuleMark(ec2Tags(d.Tags)[model.RuleTag]),
		Egress: aws.ToBool(d.IsEgress), Transport: transport, From: int(aws.ToInt32(d.FromPort)), To: int(aws.ToInt32(d.ToPort)),
		PrefixList: model.PrefixListID(aws.ToString(d.PrefixListId)),
	}
	if ranges := appendRange(appendRange(nil, d.CidrIpv4), d.CidrIpv6); len(ranges) > 0 {
		rule.CIDR = ranges[0]
	}
	if d.ReferencedGroupInfo != nil {
		rule.Peer = model.SecurityGroupID(aws.ToString(d.ReferencedGroupInfo.GroupId))
	}
	return rule
}

// PrefixList returns the ranges of a managed prefix list.
func (cl *Client) PrefixList(ctx context.Context, lane model.Lane, id model.PrefixListID) (ranges []netip.Prefix, err error) {
	err = cl.pages(ctx, lane, "GetManagedPrefixListEntries", func(ctx context.Context, c call, token *string) (pageRead, error) {
		output, err := cl.ec2.GetManagedPrefixListEntries(ctx, &ec2.GetManagedPrefixListEntriesInput{PrefixListId: aws.String(string(id)), NextToken: token}, c.ec2Options)
		if err != nil {
			return pageRead{}, err
		}
		for _, entry := range output.Entries {
			ranges = appendRange(ranges, entry.Cidr)
		}
		return pageRead{items: len(output.Entries), next: output.NextToken}, nil
	})
	return ranges, err
}

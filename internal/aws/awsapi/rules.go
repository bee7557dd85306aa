package awsapi

import (
	"context"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/tgbroker/tgbroker/internal/aws/awstransport"
	"github.com/tgbroker/tgbroker/internal/model"
)

const ruleDescription = "Opened by tgbroker for load-balancer targets"

// SecurityGroupTags returns the tags of those of the groups that exist.
func (cl *Client) SecurityGroupTags(ctx context.Context, lane model.Lane, ids []model.SecurityGroupID) (map[model.SecurityGroupID]model.Tags, error) {
	all := map[model.SecurityGroupID]model.Tags{}
	err := cl.pages(ctx, lane, "DescribeSecurityGroups", func(ctx context.Context, c call, token *string) (pageRead, error) {
		output, err := cl.ec2.DescribeSecurityGroups(ctx, &ec2.DescribeSecurityGroupsInput{Filters: filter("group-id", ids...), MaxResults: aws.Int32(ec2PageSize), NextToken: token}, c.ec2Options)
		if err != nil {
			return pageRead{}, err
		}
		for _, group := range output.SecurityGroups {
			all[model.SecurityGroupID(aws.ToString(group.GroupId))] = ec2Tags(group.Tags)
		}
		return pageRead{items: len(output.SecurityGroups), next: output.NextToken}, nil
	})
	return all, err
}

func ec2Tags(given []types.Tag) model.Tags {
	tags := model.Tags{}
	for _, tag := range given {
		tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	return tags
}

// Authorize creates a rule with these tags. If the group has an identical one, it fails with kind NoChange.
func (cl *Client) Authorize(ctx context.Context, rule model.RuleKey, tags model.Tags) (model.AWSRequestID, error) {
	permission := types.IpPermission{IpProtocol: aws.String(string(rule.Transport)), FromPort: aws.Int32(int32(rule.From)), ToPort: aws.Int32(int32(rule.To))}
	source, description := aws.String(string(rule.Source)), aws.String(ruleDescription)
	switch cidr, isRange := rule.Source.CIDR(); {
	case !isRange:
		permission.UserIdGroupPairs = []types.UserIdGroupPair{{GroupId: source, Description: description}}
	case cidr.Addr().Is4():
		permission.IpRanges = []types.IpRange{{CidrIp: source, Description: description}}
	default:
		permission.Ipv6Ranges = []types.Ipv6Range{{CidrIpv6: source, Description: description}}
	}
	tagging := types.TagSpecification{ResourceType: types.ResourceTypeSecurityGroupRule}
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		tagging.Tags = append(tagging.Tags, types.Tag{Key: aws.String(key), Value: aws.String(tags[key])})
	}
	return cl.do(ctx, call{service: serviceEC2, action: "AuthorizeSecurityGroupIngress", lane: rule.Lane, rule: rule}, func(ctx context.Context, c call) error {
		_, err := cl.ec2.AuthorizeSecurityGroupIngress(ctx, &ec2.AuthorizeSecurityGroupIngressInput{
			GroupId: aws.String(string(rule.ID)), IpPermissions: []types.IpPermission{permission}, TagSpecifications: []types.TagSpecification{tagging},
		}, c.ec2Options)
		return err
	})
}

// Revoke removes a rule by its id, so never an identical successor. If it has gone, it fails with kind NoChange.
func (cl *Client) Revoke(ctx context.Context, rule model.RuleKey, id model.RuleID) (model.AWSRequestID, error) {
	return cl.do(ctx, call{service: serviceEC2, action: "RevokeSecurityGroupIngress", lane: rule.Lane, rule: rule}, func(ctx context.Context, c call) error {
		_, err := cl.ec2.RevokeSecurityGroupIngress(ctx, &ec2.RevokeSecurityGroupIngressInput{GroupId: aws.String(string(rule.ID)), SecurityGroupRuleIds: []string{string(id)}}, c.ec2Options)
		return err
	})
}

func (c call) ruleRefusal(reply awstransport.Reply) *model.Failure {
	fix := "Mend what AWS names"
	if _, isRange := c.rule.Source.CIDR(); !isRange && c.action == "AuthorizeSecurityGroupIngress" {
		fix += ". A source group must be in that VPC or a peered one; else give the load balancer's subnets as CIDRs"
	}
	f := &model.Failure{Err: model.Errorf(model.RuleRefused, "EC2 refused %s for %s in %s (%s)", c.action, c.rule, c.lane, reply.Detail()).WithFix("%s", fix)}
	switch reply.Code {
	case "InvalidPermission.Duplicate", "InvalidPermission.NotFound", "InvalidSecurityGroupRuleId.NotFound":
		f.Kind = model.NoChange
	case "RulesPerSecurityGroupLimitExceeded":
		f.Err = model.Errorf(model.RuleQuotaExceeded, "security group %s in %s has no room for %s (%s)", c.rule.ID, c.lane, c.rule.Ingress, reply.Detail()).
			WithFix("Ask for fewer, wider rules, remove some of its others, or have AWS raise the quota of rules for each security group")
	}
	return f
}

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsiam "github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"

	"github.com/tgbroker/tgbroker/internal/authn"
	"github.com/tgbroker/tgbroker/internal/aws/awsaccount"
	"github.com/tgbroker/tgbroker/internal/aws/iam"
	"github.com/tgbroker/tgbroker/internal/model"
	"github.com/tgbroker/tgbroker/internal/policy"
)

const (
	// tokenAudience is that of no real broker, so the run's tokens open nothing.
	tokenAudience = "tgbroker-conformance"
	// longestSession is over an hour, so that a refusal of a longer session is not the role's own.
	longestSession                   = 7200
	otherOrganization organizationID = "o-0000000000"
)

// rolePolicies are one role's. permissions is nil for none.
type rolePolicies struct{ trust, permissions *iam.Document }

func (s *suite) createRoles(ctx context.Context) error {
	policies, err := s.policies()
	if err != nil {
		return err
	}
	for _, of := range s.roles() {
		if err := s.createRole(ctx, of, policies[of]); err != nil {
			return err
		}
	}
	return nil
}

func (s *suite) createRole(ctx context.Context, of label, policies rolePolicies) error {
	name, tags := aws.String(s.run.name(of)), s.run.tags(of)
	input := &awsiam.CreateRoleInput{RoleName: name, Path: aws.String(rolePath), AssumeRolePolicyDocument: policyText(policies.trust), MaxSessionDuration: aws.Int32(longestSession)}
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		input.Tags = append(input.Tags, iamtypes.Tag{Key: aws.String(key), Value: aws.String(tags[key])})
	}
	if _, err := create(ctx, s, s.iam.CreateRole, input); err != nil {
		return err
	}
	s.record(kindRole, name)
	if policies.permissions == nil {
		return nil
	}
	_, err := create(ctx, s, s.iam.PutRolePolicy, &awsiam.PutRolePolicyInput{RoleName: name, PolicyName: aws.String(inlinePolicy), PolicyDocument: policyText(policies.permissions)})
	return err
}

func policyText(document *iam.Document) *string {
	text, _ := json.Marshal(document) // It is plain data.
	return aws.String(string(text))
}

// policies starts from what `broker iam` prints. Each role trusts the account, as a
// trust policy cannot name a role that is too new, and demands the run's external id.
func (s *suite) policies() (map[label]rolePolicies, error) {
	setup, err := s.brokerSetup()
	if err != nil {
		return nil, err
	}
	plain := iam.Generate(setup, iam.Options{BrokerARN: s.iamARN("root"), ShowExternalIDs: true})
	member := plain.Roles[0]
	trustWithTags := iam.Generate(setup, iam.Options{BrokerARN: s.iamARN("root"), ShowExternalIDs: true, PodIdentity: true}).Roles[0].Trust

	hub := *plain.Callers[0].Policy
	hub.Statement = append(hub.Statement, s.mayAssume("AssumeRoles", "*", ""))
	fenced := iam.Document{Version: hub.Version, Statement: []iam.Statement{
		s.mayAssume("InTheOrganization", limitedRole, s.organization),
		s.mayAssume("InAnother", memberRole, otherOrganization),
	}}
	return map[label]rolePolicies{
		hubRole:         {trustWithTags, &hub},
		memberRole:      {member.Trust, member.Permissions},
		limitedRole:     {trustWithTags, withoutAction(member.Permissions, "ec2:CreateTags")},
		distrustingRole: {withoutAction(trustWithTags, "sts:AssumeRole"), nil},
		fencedRole:      {member.Trust, &fenced},
	}, nil
}

// brokerSetup is the configuration of a broker that may change only the run's own groups, and those only if they have accessTag.
func (s *suite) brokerSetup() (iam.Setup, error) {
	groups, err := policy.ParseGroupPattern(s.lane.String() + "/" + s.run.name("*"))
	if err != nil {
		return iam.Setup{}, fmt.Errorf("the pattern for the run's groups: %w", err)
	}
	mapping := s.mappingTo(memberRole, s.externalID)
	mapping.Ingress.SecurityGroupTag = awsaccount.TagSelector{Key: accessTag, Value: string(s.run)}
	return iam.Setup{
		Accounts: []awsaccount.Mapping{mapping},
		Issuers:  []authn.Issuer{{Account: s.lane.Account, Audience: tokenAudience}},
		Grants: []policy.Grant{{
			Name: "conformance", Callers: []policy.Pattern{"token:conformance"},
			Actions:      []policy.Action{policy.Register, policy.List, policy.Diagnose, policy.Ingress},
			TargetGroups: []policy.Pattern{groups}, TargetGroupTags: model.Tags{accessTag: string(s.run)},
			Ingress: policy.IngressBounds{SecurityGroups: []policy.Pattern{policy.Pattern(s.firewalls[openFirewall]), policy.Pattern(s.firewalls[closedFirewall])}},
		}},
	}, nil
}

func (s *suite) mappingTo(role label, externalID model.Secret) awsaccount.Mapping {
	return awsaccount.Mapping{ID: s.lane.Account, Partition: s.lane.Region.Partition(), RoleARN: s.roleARN(role), ExternalID: externalID}
}

// mayAssume has a condition on the role's organization, unless that is empty.
func (s *suite) mayAssume(sid string, role label, organization organizationID) iam.Statement {
	statement := iam.Statement{Sid: sid, Effect: "Allow", Action: []string{"sts:AssumeRole", "sts:TagSession"}, Resource: []string{s.roleARN(role)}}
	if organization != "" {
		statement.Condition = iam.Condition{"StringEquals": {"aws:ResourceOrgID": {string(organization)}}}
	}
	return statement
}

func withoutAction(document *iam.Document, action string) *iam.Document {
	narrowed := iam.Document{Version: document.Version}
	for _, statement := range document.Statement {
		if !slices.Contains(statement.Action, action) {
			narrowed.Statement = append(narrowed.Statement, statement)
		}
	}
	return &narrowed
}

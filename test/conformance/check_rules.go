package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/tgbroker/tgbroker/internal/aws/awsapi"
	"github.com/tgbroker/tgbroker/internal/model"
)

const (
	ruleMark model.RuleMark = "conformance"
	// ruleQuota is AWS's default number of inbound IPv4 rules in a security group.
	ruleQuota = 60
)

// rule admits the targets' subnet to one port.
func (s *suite) rule(in label, port model.Port) model.RuleKey {
	return model.RuleKey{
		SecurityGroup: model.SecurityGroup{Lane: s.lane, ID: s.firewalls[in]},
		Ingress:       model.Ingress{Source: targetsBlock, Transport: model.TCP, From: port, To: port},
	}
}

func (s *suite) authorize(ctx context.Context, broker *awsapi.Client, rule model.RuleKey) error {
	_, err := broker.Authorize(ctx, rule, model.Tags{model.RuleTag: string(ruleMark), runTag: string(s.run)})
	return err
}

// authorizeWithSDK adds rules of one security group in one call, with a description and tags that are not the broker's.
func (s *suite) authorizeWithSDK(ctx context.Context, rules ...model.RuleKey) error {
	input := &ec2.AuthorizeSecurityGroupIngressInput{GroupId: aws.String(string(rules[0].ID)), TagSpecifications: s.ec2Tags(ec2types.ResourceTypeSecurityGroupRule, "rule")}
	for _, rule := range rules {
		input.IpPermissions = append(input.IpPermissions, ec2types.IpPermission{
			IpProtocol: aws.String(string(rule.Transport)), FromPort: aws.Int32(int32(rule.From)), ToPort: aws.Int32(int32(rule.To)),
			IpRanges: []ec2types.IpRange{{CidrIp: aws.String(string(rule.Source)), Description: aws.String("Not opened by the broker")}},
		})
	}
	_, err := create(ctx, s, s.ec2.AuthorizeSecurityGroupIngress, input)
	return err
}

// awaitRule waits until the broker's read shows the rule, which it then returns, or until it does not.
func (s *suite) awaitRule(ctx context.Context, wanted model.RuleKey, present bool) (found model.Rule, err error) {
	err = s.await(ctx, func() error {
		rules, err := s.broker.Rules(ctx, s.lane, wanted.ID)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(rules, func(rule model.Rule) bool { return rule.Ingress() == wanted.Ingress })
		switch {
		case i < 0 && present:
			return fmt.Errorf("after %v, the rule %s is not listed", s.patience, wanted)
		case i >= 0 && !present:
			return fmt.Errorf("after %v, the rule %s is still listed", s.patience, wanted)
		case present:
			found = rules[i]
		}
		return nil
	})
	return found, err
}

func (s *suite) authorizeAndRead(ctx context.Context, rule model.RuleKey) (model.Rule, error) {
	if err := s.authorize(ctx, s.broker, rule); err != nil {
		return model.Rule{}, err
	}
	return s.awaitRule(ctx, rule, true)
}

func (s *suite) revokeAndRead(ctx context.Context, rule model.RuleKey, id model.RuleID) error {
	if _, err := s.broker.Revoke(ctx, rule, id); err != nil {
		return err
	}
	return errorOf(s.awaitRule(ctx, rule, false))
}

func (s *suite) checkRuleRoundTrip(ctx context.Context) result {
	fromGroup := s.rule(openFirewall, 9001)
	fromGroup.Source = model.Source(s.firewalls[closedFirewall])
	for _, rule := range []model.RuleKey{s.rule(openFirewall, 9000), fromGroup} {
		listed, err := s.authorizeAndRead(ctx, rule)
		if err != nil {
			return unexpected("Adding and reading a rule", err)
		}
		if listed.Mark != ruleMark || listed.ID == "" {
			return differed("The rule %s is listed with the id %q, and with %q in its tag %s.", rule, listed.ID, listed.Mark, model.RuleTag)
		}
	}
	return held()
}

func (s *suite) checkDuplicateRule(ctx context.Context) result {
	rule := s.rule(openFirewall, 9002)
	if err := s.authorizeWithSDK(ctx, rule); err != nil {
		return broken(err)
	}
	if _, err := s.awaitRule(ctx, rule, true); err != nil {
		return broken(err)
	}
	if err := s.authorize(ctx, s.broker, rule); !failsAs(err, model.NoChange) {
		return unexpected("Adding the second rule", err)
	}
	return held()
}

func (s *suite) checkRevokeGoneRule(ctx context.Context) result {
	rule := s.rule(openFirewall, 9003)
	first, err := s.authorizeAndRead(ctx, rule)
	if err != nil {
		return broken(err)
	}
	if err := s.revokeAndRead(ctx, rule, first.ID); err != nil {
		return unexpected("Revoking a rule by its id", err)
	}
	successor, err := s.authorizeAndRead(ctx, rule)
	if err != nil {
		return broken(err)
	}
	if successor.ID == first.ID {
		return differed("The successor has the first rule's id, %s.", first.ID)
	}
	if _, err := s.broker.Revoke(ctx, rule, first.ID); !failsAs(err, model.NoChange) {
		return unexpected("Revoking the first rule again", err)
	}
	if _, err := s.broker.Revoke(ctx, rule, successor.ID); err != nil {
		return unexpected("Revoking the successor, which should have been left,", err)
	}
	return held()
}

func (s *suite) checkRuleReadLag(ctx context.Context) result {
	rule := s.rule(openFirewall, 9004)
	if err := s.authorize(ctx, s.broker, rule); err != nil {
		return broken(err)
	}
	added := time.Now()
	listed, err := s.awaitRule(ctx, rule, true)
	if err != nil {
		return unexpected("Waiting for the rule to show", err)
	}
	toShow := time.Since(added)
	if _, err := s.broker.Revoke(ctx, rule, listed.ID); err != nil {
		return broken(err)
	}
	revoked := time.Now()
	if _, err := s.awaitRule(ctx, rule, false); err != nil {
		return unexpected("Waiting for the rule to go", err)
	}
	return judgeLag(max(toShow, time.Since(revoked)))
}

func (s *suite) checkRuleQuota(ctx context.Context) result {
	var filling []model.RuleKey
	for i := range model.Port(ruleQuota) {
		filling = append(filling, s.rule(fullFirewall, 9100+i))
	}
	if err := s.authorizeWithSDK(ctx, filling...); err != nil {
		return broken(err)
	}
	if _, err := s.awaitRule(ctx, filling[ruleQuota-1], true); err != nil {
		return broken(err)
	}
	err := s.authorize(ctx, s.broker, s.rule(fullFirewall, 9005))
	if err == nil {
		return notChecked("The security group took more than 60 rules, so its quota is higher.")
	}
	if !model.HasReason(err, model.RuleQuotaExceeded) {
		return unexpected("Adding one rule too many", err)
	}
	return held()
}

func (s *suite) checkInterfaceByPrefix(ctx context.Context) result {
	for _, address := range []model.TargetID{s.interfaceAddress, delegatedAddress} {
		err := s.await(ctx, func() error {
			found, err := s.broker.Interfaces(ctx, s.lane, s.vpc, address)
			if err == nil && (len(found) != 1 || !slices.Contains(found[0].SecurityGroups, s.firewalls[openFirewall])) {
				return fmt.Errorf("the broker found %v", found)
			}
			return err
		})
		if err != nil {
			return unexpected("Looking for "+string(address), err)
		}
	}
	return held()
}

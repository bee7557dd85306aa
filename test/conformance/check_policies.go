package main

import (
	"context"
	"strings"

	"github.com/tgbroker/tgbroker/internal/aws/awsapi"
	"github.com/tgbroker/tgbroker/internal/aws/awstransport"
	"github.com/tgbroker/tgbroker/internal/model"
)

// awaitAllowed repeats a call while it is refused, as a new role and its policy take effect after a delay.
func (s *suite) awaitAllowed(ctx context.Context, call func() error) error {
	return s.repeat(ctx, s.patience, isRoleTooNew, call)
}

func isRoleTooNew(err error) bool { return isDenial(err) || isRefusalOfCredentials(err) }

// brokerInEffectAs is like brokerAs, and waits until ELB and EC2 both apply the role's policy.
func (s *suite) brokerInEffectAs(ctx context.Context, role label) (*awsapi.Client, error) {
	broker, err := s.brokerAs(ctx, role)
	if err != nil {
		return nil, err
	}
	if err := s.awaitAllowed(ctx, func() error { return errorOf(broker.Health(ctx, s.groups[mainGroup])) }); err != nil {
		return nil, err
	}
	return broker, s.awaitAllowed(ctx, func() error { return errorOf(broker.Rules(ctx, s.lane, s.firewalls[openFirewall])) })
}

func (s *suite) checkPolicyForTargets(ctx context.Context) result {
	member, err := s.brokerAs(ctx, memberRole)
	if err != nil {
		return broken(err)
	}
	group, someone := s.groups[mainGroup], target("10.213.1.40", "")
	for _, call := range []func() error{
		func() error { return errorOf(member.Group(ctx, group)) },
		func() error { return errorOf(member.Tags(ctx, []model.GroupRef{group})) },
		func() error { return errorOf(member.Health(ctx, group)) },
		func() error { return errorOf(member.Subnets(ctx, s.lane, s.vpc)) },
		func() error { return s.writeAs(ctx, member, group, model.Add, someone) },
		func() error { return s.writeAs(ctx, member, group, model.Remove, someone) },
	} {
		if err := s.awaitAllowed(ctx, call); err != nil {
			return unexpectedForRole("A call", err)
		}
	}
	return held()
}

func (s *suite) checkPolicyForRules(ctx context.Context) result {
	member, err := s.brokerAs(ctx, memberRole)
	if err != nil {
		return broken(err)
	}
	rule := s.rule(openFirewall, 9010)
	if err := s.awaitAllowed(ctx, func() error { return s.authorize(ctx, member, rule) }); err != nil {
		return unexpectedForRole("Adding a rule", err)
	}
	listed, err := s.awaitRule(ctx, rule, true)
	if err != nil {
		return broken(err)
	}
	if err := s.awaitAllowed(ctx, func() error { return errorOf(member.Revoke(ctx, rule, listed.ID)) }); err != nil {
		return unexpectedForRole("Revoking it", err)
	}
	return held()
}

func (s *suite) checkRuleTagsNeedPermission(ctx context.Context) result {
	limited, err := s.brokerInEffectAs(ctx, limitedRole)
	if err != nil {
		return broken(err)
	}
	err = s.authorize(ctx, limited, s.rule(openFirewall, 9011))
	switch {
	case err == nil:
		return observed("No, so `broker iam` allows more than is needed.")
	case isDenial(err):
		return observed("Yes, and `broker iam` allows it.")
	}
	return broken(err)
}

func (s *suite) checkELBDenial(ctx context.Context) result {
	member, err := s.brokerInEffectAs(ctx, memberRole)
	if err != nil {
		return broken(err)
	}
	err = s.writeAs(ctx, member, s.groups[closedGroup], model.Add, target("10.213.1.41", ""))
	if !isDenial(err) {
		return unexpectedForRole("The write", err)
	}
	if policy := awstransport.ReadDenial(err.Error()).Policy; policy != "" {
		return heldWith("The reply names the type of policy: %s.", policy)
	}
	return heldWith("The reply does not name the type of policy.")
}

func (s *suite) checkDenialOfDeletedGroup(ctx context.Context) result {
	member, err := s.brokerInEffectAs(ctx, memberRole)
	if err != nil {
		return broken(err)
	}
	err = s.writeAs(ctx, member, s.deletedGroup, model.Add, target("10.213.1.42", ""))
	switch {
	case isDenial(err):
		return observed("It is denied. The broker then reads the group's tags, and so finds that it has gone.")
	case model.IsGroupGone(err):
		return observed("The group is not found.")
	}
	return unexpectedForRole("The write", err)
}

// checkEC2Denial repeats the call, as the broker waits only a second for the message to be decoded.
func (s *suite) checkEC2Denial(ctx context.Context) result {
	member, err := s.brokerInEffectAs(ctx, memberRole)
	if err != nil {
		return broken(err)
	}
	err = s.repeat(ctx, s.patience, isDenialWithoutTags, func() error { return s.authorize(ctx, member, s.rule(closedFirewall, 9012)) })
	if !isDenial(err) || isDenialWithoutTags(err) {
		return unexpectedForRole("Adding a rule to a security group that lacks the required tag", err)
	}
	return held()
}

// isDenialWithoutTags reports whether the broker's explanation of a denial lacks the run's tag.
func isDenialWithoutTags(err error) bool {
	if !isDenial(err) {
		return false
	}
	_, tags, _ := strings.Cut(model.AsError(err).Cause(), "the resource's tags are:")
	return !strings.Contains(tags, runTag)
}

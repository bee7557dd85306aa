package main

import (
	"context"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	ststypes "github.com/aws/aws-sdk-go-v2/service/sts/types"

	"github.com/tgbroker/tgbroker/internal/aws/awstransport"
	"github.com/tgbroker/tgbroker/internal/model"
)

func (s *suite) checkRoleChaining(ctx context.Context) result {
	hub, err := s.hubSession(ctx)
	if err != nil {
		return broken(err)
	}
	if err := s.awaitAssumable(ctx, hub, memberRole); err != nil {
		return unexpectedForRole("Assuming it", err)
	}
	longer := s.assumeInput(memberRole)
	longer.DurationSeconds = aws.Int32(3601)
	if _, err := s.assumeWithSDK(ctx, hub, longer); err != nil {
		return heldWith("A second more is refused with %s.", codeOf(err))
	}
	return heldWith("A second more is allowed too.")
}

// awaitAssumable waits until the broker can assume the role. After it, a denial is not for lack of time.
func (s *suite) awaitAssumable(ctx context.Context, own session, role label) error {
	return s.await(ctx, func() error { return errorOf(s.assumeAsBroker(ctx, own, role, s.externalID)) })
}

// isDenialOf reports whether the broker reads the error as STS's denial of that action.
func isDenialOf(err error, action string) bool {
	return model.HasReason(err, model.AssumeRoleDenied) && awstransport.ReadDenial(err.Error()).Action == action
}

func (s *suite) checkRoleRefusals(ctx context.Context) result {
	hub, err := s.hubSession(ctx)
	if err != nil {
		return broken(err)
	}
	if err := s.awaitAssumable(ctx, hub, memberRole); err != nil {
		return broken(err)
	}
	attempts := []struct {
		what       string
		role       label
		externalID model.Secret
	}{
		{"Assuming a role that does not exist", "missing", s.externalID},
		{"Assuming a role with a wrong external id", memberRole, "not-the-external-id"},
		{"Assuming a role that trusts nobody", distrustingRole, s.externalID},
	}
	for _, attempt := range attempts {
		if _, err := s.assumeAsBroker(ctx, hub, attempt.role, attempt.externalID); !isDenialOf(err, "sts:AssumeRole") {
			return unexpectedForRole(attempt.what, err)
		}
	}
	return held()
}

// withPodIdentityTags adds the transitive tags that EKS Pod Identity puts on a session.
func withPodIdentityTags(input *sts.AssumeRoleInput) *sts.AssumeRoleInput {
	input.TransitiveTagKeys = strings.Fields("eks-cluster-arn eks-cluster-name kubernetes-namespace kubernetes-service-account kubernetes-pod-name kubernetes-pod-uid")
	for _, key := range input.TransitiveTagKeys {
		input.Tags = append(input.Tags, ststypes.Tag{Key: aws.String(key), Value: aws.String("conformance")})
	}
	return input
}

func (s *suite) checkTransitiveTags(ctx context.Context) result {
	tagged, err := s.awaitSession(ctx, s.cfg.Credentials, withPodIdentityTags(s.assumeInput(hubRole)))
	if err != nil {
		return broken(err)
	}
	if err := s.awaitAssumable(ctx, tagged, limitedRole); err != nil {
		return unexpectedForRole("Assuming a role that allows sts:TagSession", err)
	}
	if _, err := s.assumeAsBroker(ctx, tagged, memberRole, s.externalID); !isDenialOf(err, "sts:TagSession") {
		return unexpectedForRole("Assuming a role that does not allow sts:TagSession", err)
	}
	return held()
}

const needsOrganization = "Give the id of the account's organization with --organization."

func (s *suite) checkOrganizationCondition(ctx context.Context) result {
	if s.organization == "" {
		return notChecked(needsOrganization)
	}
	fenced, err := s.awaitSession(ctx, s.cfg.Credentials, s.assumeInput(fencedRole))
	if err != nil {
		return broken(err)
	}
	if _, err := s.awaitSession(ctx, fenced, withPodIdentityTags(s.assumeInput(limitedRole))); err != nil {
		return unexpectedForRole("Assuming a role under a condition on "+string(s.organization), err)
	}
	if _, err := s.assumeAsBroker(ctx, fenced, memberRole, s.externalID); !isDenialOf(err, "sts:AssumeRole") {
		return unexpectedForRole("Assuming a role under a condition on another organization", err)
	}
	return held()
}

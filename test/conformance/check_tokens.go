package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/tgbroker/tgbroker/internal/authn"
	"github.com/tgbroker/tgbroker/internal/aws/awsidentity"
	"github.com/tgbroker/tgbroker/internal/model"
)

// instanceSession matches the ARN of an instance profile's session, which is named for the instance.
var instanceSession = regexp.MustCompile(`:assumed-role/[^/]+/(i-[0-9a-f]{8,17})$`)

func (s *suite) checkToken(ctx context.Context) result {
	caller, err := s.verifyHub(ctx, authn.RequiredClaims{"aws_account": string(s.lane.Account)})
	if err != nil {
		return tokenFailure(err)
	}
	if want := model.Principal(authn.AWSIssuerName(s.lane.Account) + ":role/" + s.run.name(hubRole)); caller.Principal != want {
		return differed("The broker takes the caller for %s, not for %s.", caller.Principal, want)
	}
	return held()
}

func (s *suite) checkTokenOrganization(ctx context.Context) result {
	if s.organization == "" {
		return notChecked(needsOrganization)
	}
	if _, err := s.verifyHub(ctx, authn.RequiredClaims{"org_id": string(s.organization)}); err != nil {
		return tokenFailure(err)
	}
	return held()
}

func (s *suite) checkInstanceToken(ctx context.Context) result {
	instance := instanceSession.FindStringSubmatch(s.userARN)
	if instance == nil {
		return notChecked("Run the suite on an EC2 instance, with the credentials of its instance profile.")
	}
	caller, err := s.verify(ctx, s.cfg.Credentials, nil)
	if err != nil {
		return tokenFailure(err)
	}
	if caller.Pod.Name != instance[1] || !caller.OwnAddress.IsValid() {
		return differed("The token of %s vouches for %v.", instance[1], caller.OwnTargets())
	}
	return held()
}

// errNoToken marks a failure to get a token, as opposed to the broker's refusal of one.
var errNoToken = errors.New("no token to check")

// tokenFailure never enables federation, which is a setting of the whole account.
func tokenFailure(err error) result {
	switch {
	case strings.Contains(err.Error(), "federation is not enabled"):
		return notChecked("Outbound identity federation is off. Run `aws iam enable-outbound-web-identity-federation` first.")
	case errors.Is(err, errNoToken), model.HasReason(err, model.IssuerUnreachable):
		return broken(err)
	}
	return differed("The broker does not accept the token: %v", err)
}

func (s *suite) verifyHub(ctx context.Context, required authn.RequiredClaims) (model.Caller, error) {
	hub, err := s.hubSession(ctx)
	if err != nil {
		return model.Caller{}, fmt.Errorf("%w: %w", errNoToken, err)
	}
	return s.verify(ctx, hub, required)
}

// verify gets a token as the broker's clients do, and verifies it as the broker does.
func (s *suite) verify(ctx context.Context, identity aws.CredentialsProvider, required authn.RequiredClaims) (model.Caller, error) {
	token, err := s.token(ctx, identity)
	if err != nil {
		return model.Caller{}, fmt.Errorf("%w: %w", errNoToken, err)
	}
	issuer, err := issuerOf(token)
	if err != nil {
		return model.Caller{}, err
	}
	if isLoopback(aws.ToString(s.cfg.BaseEndpoint)) && !isLoopback(issuer) {
		return model.Caller{}, fmt.Errorf("%w: a run against loopback does not fetch keys from %s", errNoToken, issuer)
	}
	verifier := authn.New(authn.Options{Dial: s.dial})
	defer verifier.Close()
	verifier.Apply(authn.Config{Issuers: []authn.Issuer{{
		Name: authn.AWSIssuerName(s.lane.Account), Account: s.lane.Account, URL: issuer, Audience: tokenAudience, RequiredClaims: required,
	}}})
	return verifier.Verify(ctx, authn.Credentials{Authorization: []string{"Bearer " + string(token)}})
}

func (s *suite) token(ctx context.Context, identity aws.CredentialsProvider) (model.Secret, error) {
	cfg := s.cfg
	cfg.Credentials, cfg.HTTPClient = identity, boundedClient{cfg.HTTPClient}
	source := awsidentity.Source{Audience: tokenAudience, Config: &cfg}
	var token string
	isDenied := func(err error) bool { return strings.Contains(err.Error(), "AccessDenied") }
	err := s.repeat(ctx, s.patience, isDenied, func() (err error) {
		token, err = source.Token(ctx)
		return err
	})
	s.out.hide(model.Secret(token))
	return model.Secret(token), err
}

// issuerOf trusts the token's own word, since it has just come from STS.
func issuerOf(token model.Secret) (string, error) {
	parsed, err := jwt.ParseSigned(string(token), []jose.SignatureAlgorithm{jose.RS256})
	if err != nil {
		return "", err
	}
	var claims jwt.Claims
	if err := parsed.UnsafeClaimsWithoutVerification(&claims); err != nil {
		return "", err
	}
	return claims.Issuer, authn.CheckKeyURL(claims.Issuer)
}

func isLoopback(address string) bool {
	parsed, err := url.Parse(address)
	return err == nil && authn.IsLoopback(parsed.Hostname())
}

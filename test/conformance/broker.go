package main

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/tgbroker/tgbroker/internal/assume"
	"github.com/tgbroker/tgbroker/internal/aws/awsaccount"
	"github.com/tgbroker/tgbroker/internal/aws/awsapi"
	"github.com/tgbroker/tgbroker/internal/aws/awstransport"
	"github.com/tgbroker/tgbroker/internal/model"
)

// noMetrics is the observer of the broker's packages.
type noMetrics struct{}

func (noMetrics) AWSCall(model.Lane, awstransport.Action, awstransport.Class, time.Duration) {}
func (noMetrics) CredentialLookup(bool)                                                      {}
func (noMetrics) CredentialRefresh(bool)                                                     {}

// oneIdentity gives the broker's AWS layer the same credentials for every account.
type oneIdentity struct{ aws.CredentialsProvider }

func (o oneIdentity) Session(ctx context.Context, _ model.Lane) (assume.Session, error) {
	keys, err := o.Retrieve(ctx)
	return assume.Session{Credentials: keys}, err
}

func (oneIdentity) Invalidate(model.Lane, assume.Session, bool) {}

// session is a role's credentials.
type session = credentials.StaticCredentialsProvider

// brokerWith returns the broker's AWS layer, with no limit on its rate.
func (s *suite) brokerWith(identity aws.CredentialsProvider) *awsapi.Client {
	return awsapi.New(s.cfg, oneIdentity{identity}, noMetrics{}, slog.New(slog.DiscardHandler))
}

func (s *suite) pace(ctx context.Context, _ model.Lane) error { return s.calls.Wait(ctx) }

// brokerAs returns the broker's AWS layer in a role that it has assumed from the hub role.
func (s *suite) brokerAs(ctx context.Context, role label) (*awsapi.Client, error) {
	assumed, err := s.chainTo(ctx, role)
	return s.brokerWith(assumed).Paced(s.pace), err
}

func (s *suite) chainTo(ctx context.Context, role label) (assumed session, err error) {
	hub, err := s.hubSession(ctx)
	if err != nil {
		return session{}, err
	}
	err = s.await(ctx, func() (err error) {
		assumed, err = s.assumeAsBroker(ctx, hub, role, s.externalID)
		return err
	})
	return assumed, err
}

// assumeAsBroker assumes the role once, through the broker's own code.
func (s *suite) assumeAsBroker(ctx context.Context, own session, role label, externalID model.Secret) (session, error) {
	cfg := s.cfg
	cfg.Credentials = own
	cache := assume.New(cfg, noMetrics{}, slog.New(slog.DiscardHandler))
	defer cache.Close()
	cache.Apply([]awsaccount.Mapping{s.mappingTo(role, externalID)})
	assumed, err := cache.Session(ctx, s.lane)
	s.out.hideCredentials(assumed.Credentials)
	return session{Value: assumed.Credentials}, err
}

func (s *suite) hubSession(ctx context.Context) (session, error) {
	return s.awaitSession(ctx, s.cfg.Credentials, s.assumeInput(hubRole))
}

func (s *suite) assumeInput(role label) *sts.AssumeRoleInput {
	return &sts.AssumeRoleInput{RoleArn: aws.String(s.roleARN(role)), RoleSessionName: aws.String("conformance"), ExternalId: aws.String(string(s.externalID))}
}

// awaitSession assumes a role with the SDK alone, and waits for IAM to know of it.
func (s *suite) awaitSession(ctx context.Context, from aws.CredentialsProvider, input *sts.AssumeRoleInput) (assumed session, err error) {
	err = s.await(ctx, func() (err error) {
		assumed, err = s.assumeWithSDK(ctx, from, input)
		return err
	})
	return assumed, err
}

func (s *suite) assumeWithSDK(ctx context.Context, from aws.CredentialsProvider, input *sts.AssumeRoleInput) (session, error) {
	output, err := s.sts.AssumeRole(ctx, input, func(o *sts.Options) { o.Credentials = from })
	if err != nil {
		return session{}, err
	}
	keys := aws.Credentials{
		AccessKeyID: aws.ToString(output.Credentials.AccessKeyId), SecretAccessKey: aws.ToString(output.Credentials.SecretAccessKey),
		SessionToken: aws.ToString(output.Credentials.SessionToken), CanExpire: true, Expires: aws.ToTime(output.Credentials.Expiration),
	}
	s.out.hideCredentials(keys)
	return session{Value: keys}, nil
}

// writeAs makes one write, and repeats it only after a fault that says nothing of the targets.
func (s *suite) writeAs(ctx context.Context, broker *awsapi.Client, group model.GroupRef, kind model.WriteKind, targets ...model.TargetSpec) error {
	return s.repeat(ctx, s.patience, isPassingFault, func() error {
		if err := s.writes.Wait(ctx); err != nil {
			return err
		}
		_, err := broker.Write(ctx, group, kind, targets)
		return err
	})
}

func (s *suite) register(ctx context.Context, group label, targets ...model.TargetSpec) error {
	return s.writeAs(ctx, s.broker, s.groups[group], model.Add, targets...)
}

func (s *suite) deregister(ctx context.Context, group label, targets ...model.TargetSpec) error {
	return s.writeAs(ctx, s.broker, s.groups[group], model.Remove, targets...)
}

// listing is a group's targets, as the broker reads them.
type listing []model.TargetHealth

// of returns a zero value, which is not registered, for a target that is not listed.
func (l listing) of(wanted model.TargetSpec) model.TargetHealth {
	for _, line := range l {
		if line.Target == wanted.Target {
			return line
		}
	}
	return model.TargetHealth{}
}

// awaitListing returns the first read of the group in which all the targets are registered, or in which none is.
func (s *suite) awaitListing(ctx context.Context, group label, registered bool, targets ...model.TargetSpec) (read listing, err error) {
	err = s.await(ctx, func() (err error) {
		read, err = s.broker.Health(ctx, s.groups[group])
		if err != nil {
			return err
		}
		for _, wanted := range targets {
			if health := read.of(wanted).Health; health.Registered() != registered {
				return fmt.Errorf("after %v, %s is %s", s.patience, wanted.Target, describeHealth(health))
			}
		}
		return nil
	})
	return read, err
}

// registerAndRead returns the first read that shows the targets.
func (s *suite) registerAndRead(ctx context.Context, group label, targets ...model.TargetSpec) (listing, error) {
	if err := s.register(ctx, group, targets...); err != nil {
		return nil, err
	}
	return s.awaitListing(ctx, group, true, targets...)
}

// settledHealth returns a read of the main group that shows a new write, and so the earlier ones too. Only such a read can show that a call changed nothing.
func (s *suite) settledHealth(ctx context.Context) (listing, error) {
	s.markers++
	return s.registerAndRead(ctx, mainGroup, target(fmt.Sprint("10.213.2.", s.markers), ""))
}

func describeHealth(health model.Health) string {
	switch {
	case health.State == "":
		return "not listed"
	case health.Reason == "":
		return string(health.State)
	}
	return fmt.Sprintf("%s (%s)", health.State, health.Reason)
}

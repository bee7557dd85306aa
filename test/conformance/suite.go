package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	awsiam "github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"golang.org/x/time/rate"

	"github.com/tgbroker/tgbroker/internal/aws/awsapi"
	"github.com/tgbroker/tgbroker/internal/aws/awstransport"
	"github.com/tgbroker/tgbroker/internal/model"
)

// suite is one run.
type suite struct {
	options
	out              *printer
	dial             awstransport.Dialer
	closeConnections func()

	// cfg is the user's, as the broker would use it: it has no retries.
	cfg aws.Config
	// userARN is who the user is to STS.
	userARN string
	// These clients act as the user, and retry. They create and remove, and make the calls that the broker never makes.
	ec2 *ec2.Client
	elb *elbv2.Client
	iam *awsiam.Client
	sts *sts.Client
	// broker is the broker's own AWS layer, acting as the user.
	broker *awsapi.Client
	// calls and writes keep the broker's layer within ELB's default rate limits.
	calls, writes *rate.Limiter

	externalID model.Secret
	created    []resource
	// lastCreation is when the latest call that may have created something ended.
	lastCreation time.Time
	fixtures
}

// fixtures are what the set-up leaves for the checks.
type fixtures struct {
	vpc model.VPCID
	// zone, with zoneID, is that of the targets' subnet.
	zone      model.Zone
	zoneID    model.ZoneID
	subnetIDs map[label]model.SubnetID
	firewalls map[label]model.SecurityGroupID
	groups    map[label]model.GroupRef
	// interfaceAddress is the primary address of prefixInterface.
	interfaceAddress model.TargetID
	// deletedGroup is the first group that had the name of replacedGroup.
	deletedGroup model.GroupRef
	// markers counts the targets that settledHealth has registered.
	markers int
}

// connect fails unless the user's credentials are of the account that the user named.
func connect(ctx context.Context, opts options, env environment, out *printer) (*suite, error) {
	cfg, err := env.loadConfig(ctx)
	if err != nil {
		return nil, err
	}
	s := &suite{
		options: opts, out: out, dial: env.dial, externalID: model.Secret(rand.Text()),
		calls: rate.NewLimiter(7, 20), writes: rate.NewLimiter(3, 15),
		fixtures: fixtures{subnetIDs: map[label]model.SubnetID{}, firewalls: map[label]model.SecurityGroupID{}, groups: map[label]model.GroupRef{}},
	}
	out.hide(s.externalID)
	cfg.Region, cfg.Credentials = string(opts.lane.Region), hiddenCredentials{cfg.Credentials, out}
	s.cfg, s.closeConnections = awstransport.Prepare(cfg, env.dial)
	s.broker = s.brokerWith(s.cfg.Credentials).Paced(s.pace)

	retrying := s.cfg
	retrying.HTTPClient, retrying.Retryer = boundedClient{s.cfg.HTTPClient}, newRetryer
	s.ec2, s.elb = ec2.NewFromConfig(retrying), elbv2.NewFromConfig(retrying)
	s.iam, s.sts = awsiam.NewFromConfig(retrying), sts.NewFromConfig(retrying)

	if err := s.identifyUser(ctx); err != nil {
		s.closeConnections()
		return nil, err
	}
	out.printf("The credentials are those of %s.", s.userARN)
	return s, nil
}

func (s *suite) identifyUser(ctx context.Context) error {
	identity, err := s.sts.GetCallerIdentity(ctx, nil)
	if err != nil {
		return fmt.Errorf("cannot find out whose the AWS credentials are: %w", err)
	}
	s.userARN = aws.ToString(identity.Arn)
	if account := model.AccountID(aws.ToString(identity.Account)); account != s.lane.Account {
		return fmt.Errorf("the credentials are of account %s, not of %s", account, s.lane.Account)
	}
	if strings.HasSuffix(s.userARN, ":root") && !s.removeOnly {
		return errors.New("the credentials are the root user's, which cannot assume a role: use a role or an IAM user")
	}
	return nil
}

func (s *suite) setUp(ctx context.Context) error {
	steps := []func(context.Context) error{s.createNetwork, s.createGroups, s.createRoles}
	if s.loadBalancer {
		steps = append(steps, s.createBalancer)
	}
	for _, step := range append(steps, s.awaitFixtures) {
		if err := step(ctx); err != nil {
			return err
		}
	}
	s.out.printf("")
	return nil
}

// awaitFixtures waits until what was created can be used.
func (s *suite) awaitFixtures(ctx context.Context) error {
	for _, of := range targetGroups {
		err := s.await(ctx, func() error {
			_, err := s.broker.Health(ctx, s.groups[of])
			return err
		})
		if err != nil {
			return fmt.Errorf("waiting for target group %s: %w", s.run.name(of), err)
		}
	}
	for _, of := range []label{memberRole, limitedRole} {
		if _, err := s.awaitSession(ctx, s.cfg.Credentials, s.assumeInput(of)); err != nil {
			return fmt.Errorf("waiting for role %s: %w", s.run.name(of), err)
		}
	}
	return nil
}

func newRetryer() aws.Retryer {
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxAttempts, o.RateLimiter = 6, ratelimit.None
	})
}

// boundedClient gives each attempt a deadline, which the SDK does not. The client within has read the whole reply when it returns.
type boundedClient struct{ aws.HTTPClient }

func (c boundedClient) Do(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithTimeout(request.Context(), 30*time.Second)
	defer cancel()
	return c.HTTPClient.Do(request.WithContext(ctx))
}

// hiddenCredentials keeps the credentials that it hands out from being printed.
type hiddenCredentials struct {
	source aws.CredentialsProvider
	out    *printer
}

func (h hiddenCredentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	keys, err := h.source.Retrieve(ctx)
	if _, fromProcess := errors.AsType[*processcreds.ProviderError](err); fromProcess {
		return aws.Credentials{}, errors.New("the credential_process failed") // The SDK's message quotes the process's output.
	}
	h.out.hideCredentials(keys)
	return keys, err
}

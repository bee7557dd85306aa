package main

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/tgbroker/tgbroker/internal/aws/awstransport"
	"github.com/tgbroker/tgbroker/internal/backoff"
)

// The key pair of AWS's documentation, which is nobody's.
const exampleKeyID, exampleSecret = "AKIAIOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"

func (s *suite) checkUnknownKey(ctx context.Context) result {
	return s.refusedEverywhere(ctx, session{Value: aws.Credentials{AccessKeyID: exampleKeyID, SecretAccessKey: exampleSecret}}, 0)
}

func (s *suite) checkWrongSecret(ctx context.Context) result {
	hub, err := s.hubSession(ctx)
	if err != nil {
		return broken(err)
	}
	hub.Value.SecretAccessKey = exampleSecret
	return s.refusedEverywhere(ctx, hub, 0)
}

func (s *suite) checkSlowClock(ctx context.Context) result {
	return s.refusedEverywhere(ctx, s.cfg.Credentials, 30*time.Minute)
}

func (s *suite) checkExpiredSession(ctx context.Context) result {
	if !s.waitForExpiry {
		return notChecked("It takes about 20 minutes. Add --wait-for-expiry.")
	}
	const shortestSession, grace = 15 * time.Minute, 5 * time.Minute
	input := s.assumeInput(memberRole)
	input.DurationSeconds = aws.Int32(int32(shortestSession.Seconds()))
	brief, err := s.awaitSession(ctx, s.cfg.Credentials, input)
	if err != nil {
		return broken(err)
	}
	s.out.printf("Waiting %v for a session to expire.", shortestSession+grace)
	if !backoff.Sleep(ctx, shortestSession+grace) {
		return broken(ctx.Err())
	}
	return s.refusedEverywhere(ctx, brief, 0)
}

// slowSigner signs as a machine would whose clock is behind.
type slowSigner struct{ behind time.Duration }

func (s slowSigner) SignHTTP(ctx context.Context, keys aws.Credentials, request *http.Request, payloadHash, service, region string, now time.Time, options ...func(*v4.SignerOptions)) error {
	return v4.NewSigner().SignHTTP(ctx, keys, request, payloadHash, service, region, now.Add(-s.behind), options...)
}

// refusedEverywhere makes one read in each service, and has the broker classify the replies.
func (s *suite) refusedEverywhere(ctx context.Context, identity aws.CredentialsProvider, behind time.Duration) result {
	cfg, signer := s.cfg, slowSigner{behind}
	cfg.Credentials = identity
	elbClient := elbv2.NewFromConfig(cfg, func(o *elbv2.Options) { o.HTTPSignerV4 = signer })
	ec2Client := ec2.NewFromConfig(cfg, func(o *ec2.Options) { o.HTTPSignerV4 = signer })
	stsClient := sts.NewFromConfig(cfg, func(o *sts.Options) { o.HTTPSignerV4 = signer })
	reads := []struct {
		service string
		make    func(context.Context) error
	}{
		{"ELB", func(ctx context.Context) error {
			return errorOf(elbClient.DescribeTargetGroups(ctx, &elbv2.DescribeTargetGroupsInput{Names: []string{s.run.name(mainGroup)}}))
		}},
		{"EC2", func(ctx context.Context) error {
			return errorOf(ec2Client.DescribeSubnets(ctx, &ec2.DescribeSubnetsInput{Filters: s.tagFilter()}))
		}},
		{"STS", func(ctx context.Context) error { return errorOf(stsClient.GetCallerIdentity(ctx, nil)) }},
	}
	var seen []string
	for _, read := range reads {
		callCtx, attempt, cancel := awstransport.Begin(ctx, "Read")
		err := read.make(callCtx)
		cancel()
		switch reply := attempt.End(err); reply.Class {
		case awstransport.BadCredentials:
			cause, _ := reply.CredentialFault("")
			seen = append(seen, fmt.Sprintf("%s says %s, read as %q.", read.service, reply.Code, cause))
		case awstransport.OK:
			return differed("%s accepted the call.", read.service)
		case awstransport.Denied, awstransport.Refused:
			// The message is left out: it can quote the session's token, and the broker may have cut it short.
			return differed("%s says %s, which the broker reads as %q.", read.service, reply.Code, reply.Class)
		default:
			return broken(err)
		}
	}
	return heldWith("%s", strings.Join(seen, " "))
}

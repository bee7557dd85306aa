package assume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"

	"github.com/tgbroker/tgbroker/internal/aws/awstransport"
	"github.com/tgbroker/tgbroker/internal/backoff"
	"github.com/tgbroker/tgbroker/internal/model"
	"github.com/tgbroker/tgbroker/internal/nettrace"
)

const (
	// sessionLife is the most that STS allows a caller that is itself a role.
	sessionLife     = time.Hour
	stsAttempts     = 3
	firstRetryDelay = 200 * time.Millisecond

	credentialsFix = "Give the broker an IAM identity (IRSA, Pod Identity, an instance profile, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY)"
)

// getCredentials gets new credentials for the role, and retries a failure that is likely to be brief.
func (c *Cache) getCredentials(ctx context.Context, r role, lane model.Lane) (aws.Credentials, error) {
	for attempt := 1; ; attempt++ {
		own, err := c.ownCredentials(ctx)
		if err != nil || r.arn == "" {
			return own, err
		}
		assumed, reply := c.assumeRole(ctx, own, r, lane)
		if reply.Class == awstransport.OK {
			return assumed, nil
		}
		if reply.Class == awstransport.BadCredentials {
			c.invalidateOwn()
		}
		failure := c.explain(reply, r, lane)
		if attempt == stsAttempts || reply.Class == awstransport.TimedOut || !failure.Reason.Retryable() {
			return aws.Credentials{}, failure
		}
		nettrace.Waiting(ctx, func() *model.Error { return failure })
		wait := backoff.Exponential(firstRetryDelay, maxRetryDelay, attempt-1)
		if !backoff.Sleep(ctx, backoff.JitterUp(wait)) {
			return aws.Credentials{}, failure
		}
	}
}

func (c *Cache) assumeRole(ctx context.Context, own aws.Credentials, r role, lane model.Lane) (aws.Credentials, awstransport.Reply) {
	input := &sts.AssumeRoleInput{
		RoleArn:         aws.String(r.arn),
		RoleSessionName: aws.String(sessionName),
		DurationSeconds: aws.Int32(int32(sessionLife / time.Second)),
	}
	if r.externalID != "" {
		input.ExternalId = aws.String(string(r.externalID))
	}
	region := c.stsRegion(r, lane)
	ctx, attempt, cancel := awstransport.Begin(ctx, "AssumeRole")
	defer cancel()
	nettrace.Waiting(ctx, func() *model.Error { return c.explain(attempt.Pending(), r, lane) })
	output, err := c.sts.AssumeRole(ctx, input, func(o *sts.Options) {
		o.Region = string(region)
		o.Credentials = credentials.StaticCredentialsProvider{Value: own}
	})
	if err == nil && (output.Credentials == nil || output.Credentials.Expiration == nil || aws.ToString(output.Credentials.AccessKeyId) == "") {
		err = errors.New("the reply held no credentials")
	}
	reply := attempt.End(err, append(Session{Credentials: own}.Secrets(), r.externalID)...)
	c.observer.AWSCall(model.Lane{Account: lane.Account, Region: region}, "AssumeRole", reply.Class, reply.Took)
	if err != nil {
		return aws.Credentials{}, reply
	}
	return capLife(aws.Credentials{
		AccessKeyID:     aws.ToString(output.Credentials.AccessKeyId),
		SecretAccessKey: aws.ToString(output.Credentials.SecretAccessKey),
		SessionToken:    aws.ToString(output.Credentials.SessionToken),
		CanExpire:       true,
		Expires:         *output.Credentials.Expiration,
	}), reply
}

// stsRegion is the role's own, or else the broker's region. A broker without one borrows the lane's.
func (c *Cache) stsRegion(r role, lane model.Lane) model.Region {
	return cmp.Or(r.stsRegion, c.region, lane.Region)
}

func capLife(creds aws.Credentials) aws.Credentials {
	if limit := time.Now().Add(sessionLife); !creds.CanExpire || creds.Expires.After(limit) {
		creds.CanExpire, creds.Expires = true, limit
	}
	return creds
}

func (c *Cache) explain(reply awstransport.Reply, r role, lane model.Lane) *model.Error {
	region := c.stsRegion(r, lane)
	if reply.Class != awstransport.Denied && reply.Class != awstransport.Refused {
		return explainSTS(reply, "assume role "+r.arn, region)
	}
	denial := awstransport.ReadDenial(reply.Message)
	err := model.Errorf(model.AssumeRoleDenied, "STS denied %s on role %s to %s%s (%s)", cmp.Or(denial.Action, "sts:AssumeRole"), r.arn,
		cmp.Or(denial.Principal, "the broker"), denial.Because(), reply.Detail()).WithFix("%s", cmp.Or(denial.OutsideFix(), trustFix(reply, r, region, lane)))
	err.AWSRequestID = reply.RequestID
	return err
}

// explainSTS explains every failure but a refusal.
func explainSTS(reply awstransport.Reply, purpose string, region model.Region) *model.Error {
	var err *model.Error
	switch reply.Class {
	case awstransport.BadCredentials:
		cause, fix := reply.CredentialFault("Check the keys that the broker was given, and that they belong to this partition")
		err = model.Errorf(model.BrokerCredentialsMissing, "STS does not accept the broker's own AWS credentials: %s (%s)", cause, reply.Detail()).WithFix("%s", fix)
	case awstransport.Throttled:
		err = model.Errorf(model.RateLimited, "STS is throttling the broker's own account, so it could not %s (%s)", purpose, reply.Detail()).WithFix("Retry")
		err.RetryAfter = outageTTL
	case awstransport.ServerError:
		err = model.Errorf(model.STSUnreachable, "STS at %s failed when asked to %s (%s)", reply.Endpoint, purpose, reply.Detail()).WithFix("The fault is AWS's, so retry")
	default:
		err = model.Errorf(model.STSUnreachable, "the broker cannot reach STS at %s to %s: %s", reply.Endpoint, purpose, reply.Detail()).
			WithFix("%s", awstransport.NetworkFix(region, "sts"))
	}
	err.AWSRequestID = reply.RequestID
	return err
}

func trustFix(reply awstransport.Reply, r role, region model.Region, lane model.Lane) string {
	switch {
	case reply.Code == "RegionDisabledException":
		return fmt.Sprintf("Activate STS for %s in account %s, or set `stsRegion` in the account's entry to a region that it has enabled", region, lane.Account)
	case region.Partition() != lane.Region.Partition():
		return fmt.Sprintf("The broker runs in partition %s, and a role cannot be assumed across partitions", region.Partition())
	case strings.Contains(reply.Message, "sts:TagSession"):
		return "The broker's identity carries session tags, as under EKS Pod Identity: allow sts:TagSession in the role's trust policy and in the broker's own policy"
	}
	externalID := "requires no external id (none is configured)"
	if r.externalID != "" {
		externalID = "expects the configured external id"
	}
	fix := "Check that the role exists, that its trust policy names the broker's identity and " + externalID +
		", and that the broker's own policy allows sts:AssumeRole on it. Under EKS Pod Identity, both must also allow sts:TagSession. `broker iam` prints the policies"
	if region.IsOptIn() {
		fix += fmt.Sprintf(". The broker called STS in %s, an opt-in region: if account %s has not enabled it, set `stsRegion` in the account's entry to a region that it has", region, lane.Account)
	}
	return fix
}

// ownCredentials asks the SDK's credential chain, which has its own cache.
func (c *Cache) ownCredentials(ctx context.Context) (aws.Credentials, error) {
	if c.own == nil {
		return aws.Credentials{}, model.Errorf(model.BrokerCredentialsMissing, "the broker has no AWS credentials of its own").WithFix(credentialsFix)
	}
	ctx, cancel := context.WithTimeout(ctx, awstransport.Timeout)
	defer cancel()
	nettrace.Waiting(ctx, func() *model.Error { return c.explainOwn(context.DeadlineExceeded) })
	creds, err := c.own.Retrieve(ctx)
	if err != nil {
		return aws.Credentials{}, c.explainOwn(err)
	}
	return capLife(creds), nil
}

// cachedCredentials is a provider that can be made to ask its source again, such as aws.CredentialsCache.
type cachedCredentials interface{ Invalidate() }

func (c *Cache) invalidateOwn() {
	if cache, ok := c.own.(cachedCredentials); ok {
		cache.Invalidate()
	}
}

func (c *Cache) explainOwn(err error) *model.Error {
	operation, _ := errors.AsType[*smithy.OperationError](err)
	request, _ := errors.AsType[*url.Error](err)
	_, fromProcess := errors.AsType[*processcreds.ProviderError](err)
	cause := model.Clip(err.Error(), 600)
	switch {
	case operation != nil && operation.ServiceID == sts.ServiceID && request != nil:
		return model.Errorf(model.STSUnreachable, "the broker cannot reach STS at %s to get its own credentials: %s", request.URL, new(nettrace.Trace).Describe(request)).
			WithFix("%s", awstransport.NetworkFix(cmp.Or(c.region, "<region>"), "sts"))
	case fromProcess:
		cause = "its credential_process failed" // The SDK's message quotes the process's output.
	case operation == nil && errors.Is(err, context.DeadlineExceeded):
		cause = "their source (STS for IRSA, the Pod Identity agent, or instance metadata) has not answered"
	}
	return model.Errorf(model.BrokerCredentialsMissing, "the broker could not get its own AWS credentials: %s", cause).WithFix(credentialsFix)
}

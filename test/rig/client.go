package rig

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	pb "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

// Client calls the broker as someone.
type Client struct {
	API  pb.BrokerServiceClient
	Conn *grpc.ClientConn
	t    testing.TB
	// The fields below go into each request.
	timeout        time.Duration
	instance, note string
	dryRun         bool
}

// Fixed returns a source of one token.
func Fixed(token string) func() string { return func() string { return token } }

type bearer func() string

func (bearer) RequireTransportSecurity() bool { return false }

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	if token := b(); token != "" {
		return map[string]string{"authorization": "Bearer " + token}, nil
	}
	return nil, nil
}

// Connect returns a client that is closed when the test ends. It is plaintext unless options say otherwise.
func Connect(t testing.TB, addr string, token func() string, options ...grpc.DialOption) *Client {
	t.Helper()
	conn, err := grpc.NewClient("passthrough:///"+addr, append([]grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithPerRPCCredentials(bearer(token)), grpc.WithNoProxy(),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1, MaxDelay: time.Second}, MinConnectTimeout: 20 * time.Second}),
	}, options...)...)
	Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return &Client{API: pb.NewBrokerServiceClient(conn), Conn: conn, t: t, timeout: time.Minute}
}

func copyReplies(to *Text) grpc.UnaryClientInterceptor {
	return func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		err := invoke(ctx, method, req, reply, conn, options...)
		fmt.Fprintln(to, reply, status.Convert(err).Proto())
		return err
	}
}

// Within returns a client whose calls have this deadline.
func (c Client) Within(timeout time.Duration) *Client {
	c.timeout = timeout
	return &c
}

// As returns a client whose writes have this instance.
func (c Client) As(instance string) *Client {
	c.instance = instance
	return &c
}

// Noting returns a client whose writes have this note.
func (c Client) Noting(note string) *Client {
	c.note = note
	return &c
}

// DryRun returns a client whose writes only validate.
func (c Client) DryRun() *Client {
	c.dryRun = true
	return &c
}

// Context returns a context with the client's deadline.
func (c *Client) Context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), c.timeout)
	c.t.Cleanup(cancel)
	return ctx
}

// Targets reads each "ID" or "ID:PORT".
func Targets(texts ...string) []*pb.Target {
	targets := make([]*pb.Target, len(texts))
	for i, text := range texts {
		targets[i] = &pb.Target{Id: text}
		if host, portText, err := net.SplitHostPort(text); err == nil {
			port, _ := strconv.ParseInt(portText, 10, 32) // A test's own text.
			targets[i] = &pb.Target{Id: host, Port: int32(port)}
		}
	}
	return targets
}

// Show is the reverse of Targets.
func Show(target *pb.Target) string {
	if target.GetPort() == 0 {
		return target.GetId()
	}
	return net.JoinHostPort(target.GetId(), strconv.Itoa(int(target.GetPort())))
}

// Register registers the targets.
func (c *Client) Register(group string, targets ...string) Reply {
	return c.RegisterTargets(group, Targets(targets...)...)
}

// RegisterTargets is Register for targets with more than an id and a port.
func (c *Client) RegisterTargets(group string, targets ...*pb.Target) Reply {
	return c.reply(c.API.Register(c.Context(), &pb.RegisterRequest{TargetGroup: group, Targets: targets, Instance: c.instance, Note: c.note, ValidateOnly: c.dryRun}))
}

func (c *Client) deregister(group string, targets []string, evict, keep bool) Reply {
	return c.reply(c.API.Deregister(c.Context(), &pb.DeregisterRequest{
		TargetGroup: group, Targets: Targets(targets...), Instance: c.instance, Note: c.note, ValidateOnly: c.dryRun, Evict: evict, KeepRegistered: keep,
	}))
}

// Deregister releases the targets.
func (c *Client) Deregister(group string, targets ...string) Reply {
	return c.deregister(group, targets, false, false)
}

// Abandon is Deregister with keep_registered.
func (c *Client) Abandon(group string, targets ...string) Reply {
	return c.deregister(group, targets, false, true)
}

// Evict is Deregister with evict.
func (c *Client) Evict(group string, targets ...string) Reply {
	return c.deregister(group, targets, true, false)
}

// Forget is Deregister with evict and keep_registered.
func (c *Client) Forget(group string, targets ...string) Reply {
	return c.deregister(group, targets, true, true)
}

// Restore ends the targets' evictions.
func (c *Client) Restore(group string, targets ...string) Reply {
	return c.reply(c.API.Restore(c.Context(), &pb.RestoreRequest{TargetGroup: group, Targets: Targets(targets...), Instance: c.instance, Note: c.note, ValidateOnly: c.dryRun}))
}

// TryList returns the outcome of a List.
func (c *Client) TryList(group string) Reply {
	_, err := c.API.List(c.Context(), &pb.ListRequest{TargetGroup: group})
	return Reply{Err: err, t: c.t}
}

// TryWhoAmI returns the outcome of a WhoAmI.
func (c *Client) TryWhoAmI() Reply {
	_, err := c.API.WhoAmI(c.Context(), &pb.WhoAmIRequest{})
	return Reply{Err: err, t: c.t}
}

// List returns every page of the group, keyed by "ID:PORT".
func (c *Client) List(group string) map[string]*pb.TargetStatus {
	c.t.Helper()
	listed := map[string]*pb.TargetStatus{}
	for token, more := "", true; more; more = token != "" {
		page, err := c.API.List(c.Context(), &pb.ListRequest{TargetGroup: group, PageToken: token})
		Must(c.t, err)
		for _, target := range page.GetTargets() {
			listed[Show(target.GetTarget())] = target
		}
		token = page.GetNextPageToken()
	}
	return listed
}

// Claims returns the claims on one target.
func (c *Client) Claims(group, target string) []*pb.Claim {
	c.t.Helper()
	return c.List(group)[target].GetClaims()
}

// Reply is the outcome of a call.
type Reply struct {
	Results  []*pb.Result
	Warnings []string
	Err      error
	t        testing.TB
}

type writeResponse interface {
	GetResults() []*pb.Result
	GetWarnings() []string
}

func (c *Client) reply(resp writeResponse, err error) Reply {
	return Reply{Results: resp.GetResults(), Warnings: resp.GetWarnings(), Err: err, t: c.t}
}

// Outcomes returns each result's outcome without its prefix, or its reason if it failed.
func (r Reply) Outcomes() []string {
	outcomes := make([]string, len(r.Results))
	for i, result := range r.Results {
		outcomes[i] = strings.TrimPrefix(result.GetOutcome().String(), "OUTCOME_")
		if result.GetOutcome() == pb.Outcome_OUTCOME_FAILED {
			outcomes[i] = Reason(status.ErrorProto(result.GetError()))
		}
	}
	return outcomes
}

// Want checks that the call succeeded with these Outcomes. One stands for all.
func (r Reply) Want(outcomes ...string) Reply {
	r.t.Helper()
	if r.Err != nil {
		r.t.Errorf("want %v, got the error %v", outcomes, r.Err)
		return r
	}
	for len(outcomes) > 0 && len(outcomes) < len(r.Results) && outcomes[0] == outcomes[len(outcomes)-1] {
		outcomes = append(outcomes, outcomes[0])
	}
	Equal(r.t, "the outcomes", r.Outcomes(), outcomes)
	return r
}

// WantError checks that the call failed for this reason, and that its message says all these things.
func (r Reply) WantError(reason string, says ...string) {
	r.t.Helper()
	WantError(r.t, r.Err, reason, says...)
}

// Failure returns the error of the ith result as a reply of its own.
func (r Reply) Failure(i int) Reply {
	if i >= len(r.Results) {
		return Reply{Err: r.Err, t: r.t}
	}
	return Reply{Err: status.ErrorProto(r.Results[i].GetError()), t: r.t}
}

var codesByReason = map[string]codes.Code{
	"INVALID_REQUEST": codes.InvalidArgument, "TARGET_REFUSED": codes.InvalidArgument,
	"CALLER_UNVERIFIED": codes.Unauthenticated, "POLICY_DENIED": codes.PermissionDenied,
	"ACCOUNT_NOT_CONFIGURED": codes.FailedPrecondition, "ASSUME_ROLE_DENIED": codes.FailedPrecondition,
	"ROLE_PERMISSION_DENIED": codes.FailedPrecondition, "CLAIM_EVICTED": codes.FailedPrecondition,
	"TARGET_GROUP_NOT_FOUND": codes.NotFound, "TARGET_QUOTA_EXCEEDED": codes.ResourceExhausted, "RATE_LIMITED": codes.ResourceExhausted,
	"STS_UNREACHABLE": codes.Unavailable, "ELB_UNREACHABLE": codes.Unavailable, "ISSUER_UNREACHABLE": codes.Unavailable,
	"BROKER_CREDENTIALS_MISSING": codes.Unavailable, "STORE_UNAVAILABLE": codes.Unavailable, "OUTCOME_UNKNOWN": codes.Unavailable,
	"INTERNAL": codes.Internal,
}

// Detail returns the error's detail of that type, or nil.
func Detail[T any](err error) *T {
	for _, detail := range status.Convert(err).Details() {
		if found, ok := detail.(*T); ok {
			return found
		}
	}
	return nil
}

// Reason returns the reason in the error's ErrorInfo.
func Reason(err error) string { return Detail[errdetails.ErrorInfo](err).GetReason() }

// RequestID returns the request id in the error's ErrorInfo.
func RequestID(err error) string {
	return Detail[errdetails.ErrorInfo](err).GetMetadata()["request_id"]
}

// WantError checks the error's reason and message, and all that every error must have.
func WantError(t testing.TB, err error, reason string, says ...string) {
	t.Helper()
	st, info := status.Convert(err), Detail[errdetails.ErrorInfo](err)
	if info.GetReason() != reason || st.Code() != codesByReason[reason] || info.GetDomain() != "tgbroker" || RequestID(err) == "" {
		t.Errorf("want %s (%s) with a request id, got %v with %v", reason, codesByReason[reason], err, info)
		return
	}
	Contains(t, st.Message(), append(says, reason, RequestID(err))...)
}

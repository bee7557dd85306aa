package rig

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

// Client calls the broker as someone.
type Client struct {
	API  pb.BrokerServiceClient
	Conn *grpc.ClientConn
	t    testing.TB
	// The fields below go into each request.
	timeout, ttl          time.Duration
	instance, note, token string
	dryRun                bool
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

// Bearing returns a client that sends this token on the same connection, which must have none of its own.
func (c Client) Bearing(token string) *Client {
	c.token = token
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

// Leasing returns a client whose registrations have this ttl.
func (c Client) Leasing(ttl time.Duration) *Client {
	c.ttl = ttl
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
	if c.token != "" {
		return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+c.token)
	}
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
	req := &pb.RegisterRequest{TargetGroup: group, Targets: targets, Instance: c.instance, Note: c.note, ValidateOnly: c.dryRun, Ttl: c.lease()}
	return c.reply(c.API.Register(c.Context(), req))
}

// Sync states the holder's whole set, and returns what became of that and of the rest as "ID:PORT OUTCOME".
func (c *Client) Sync(group string, targets ...string) (reply Reply, released []string) {
	return c.SyncWith(&pb.SyncRequest{TargetGroup: group, Targets: Targets(targets...)})
}

// SyncWith is Sync for a request with more set.
func (c *Client) SyncWith(req *pb.SyncRequest) (reply Reply, released []string) {
	req.Instance, req.Note, req.ValidateOnly, req.Ttl = c.instance, c.note, c.dryRun, c.lease()
	resp, err := c.API.Sync(c.Context(), req)
	for i, outcome := range (Reply{Results: resp.GetReleased()}).Outcomes() {
		released = append(released, Show(resp.GetReleased()[i].GetTarget())+" "+outcome)
	}
	return c.reply(resp, err), released
}

func (c *Client) lease() *durationpb.Duration {
	if c.ttl == 0 {
		return nil
	}
	return durationpb.New(c.ttl)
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

// Renew returns the outcome of a renewal, and the targets that it named.
func (c *Client) Renew(group string) (Reply, map[string]*pb.TargetStatus) {
	resp, err := c.API.Renew(c.Context(), &pb.RenewRequest{TargetGroup: group, Instance: c.instance})
	held := map[string]*pb.TargetStatus{}
	for _, target := range resp.GetTargets() {
		held[Show(target.GetTarget())] = target
	}
	return Reply{Err: err, t: c.t}, held
}

// TryRenew returns the outcome of a renewal.
func (c *Client) TryRenew(group string) Reply {
	reply, _ := c.Renew(group)
	return reply
}

// KeepRenewing renews at this interval, whatever the answers, until stop or the test's end.
func (c *Client) KeepRenewing(group string, interval time.Duration) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	stopped := Background(func() error {
		for {
			select {
			case <-time.After(interval):
				_, _ = c.API.Renew(ctx, &pb.RenewRequest{TargetGroup: group, Instance: c.instance})
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	})
	stop = func() {
		cancel()
		_ = stopped()
	}
	c.t.Cleanup(stop)
	return stop
}

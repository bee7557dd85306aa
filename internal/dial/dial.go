// Package dial connects to a broker, and says what to check when it cannot.
package dial

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
)

const (
	connectTimeout = 5 * time.Second
	// headStart is how long an address has to itself before the next is tried too.
	headStart = 500 * time.Millisecond
	// takeoverPatience exceeds a takeover with the default lease.
	takeoverPatience, takeoverPoll = 10 * time.Second, 250 * time.Millisecond
)

// MaxResponseBytes is far above gRPC's default, which 1,000 targets with their claims can pass.
const MaxResponseBytes = 256 << 20

// Options say where the broker is and how to prove who is calling.
type Options struct {
	// Addresses has at least one HOST:PORT, in order of preference.
	Addresses []string
	TokenFile string
	// Plaintext turns TLS off; the fields below it are then unused.
	Plaintext bool
	// CAFile replaces the system's roots.
	CAFile            string
	CertFile, KeyFile string
	// ServerName is the name to verify, if not the address's host.
	ServerName string
}

// Connect returns a ready connection to the first address that gives one and is no standby. It uses no proxy.
// If it finds only standbys, it waits for a takeover. The error is an UNAVAILABLE status that explains each address.
func Connect(ctx context.Context, options Options) (*grpc.ClientConn, error) {
	transport, err := options.Transport()
	if err != nil {
		return nil, err
	}
	token, err := options.Token()
	if err != nil {
		return nil, err
	}
	for patience := time.Now().Add(takeoverPatience); ; time.Sleep(takeoverPoll) {
		conn, sawStandby, err := findActive(ctx, options.Addresses, transport, token)
		deadline, limited := ctx.Deadline()
		if err == nil || !sawStandby || time.Now().After(patience) || limited && time.Until(deadline) < 2*takeoverPoll {
			return conn, err
		}
	}
}

func findActive(ctx context.Context, given []string, transport credentials.TransportCredentials, token Bearer) (_ *grpc.ClientConn, sawStandby bool, _ error) {
	var standbys atomic.Int32
	addresses, names := expand(ctx, given)
	conn, err := firstReady(ctx, addresses, func(ctx context.Context, address string) (*grpc.ClientConn, error) {
		conn, err := connectTo(ctx, names[address], address, transport, token)
		if err == nil && len(addresses) > 1 {
			if err = refuseStandby(ctx, conn); err != nil {
				conn.Close()
			}
			if errors.Is(err, errStandby) {
				standbys.Add(1)
			}
		}
		return conn, err
	})
	return conn, standbys.Load() > 0, err
}

type connectFunc func(ctx context.Context, address string) (*grpc.ClientConn, error)

// firstReady starts on the next address when one fails or has had its head
// start, and returns only once every attempt has ended.
func firstReady(ctx context.Context, addresses []string, connect connectFunc) (*grpc.ClientConn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	type outcome struct {
		index int
		conn  *grpc.ClientConn
		err   error
	}
	outcomes := make(chan outcome)
	failures := make([]string, len(addresses))
	var winner *grpc.ClientConn
	for started, finished := 0, 0; finished < started || (winner == nil && started < len(failures)); {
		var nextIsDue <-chan time.Time
		if winner == nil && started < len(failures) {
			go func(index int) {
				conn, err := connect(ctx, addresses[index])
				outcomes <- outcome{index, conn, err}
			}(started)
			started++
			nextIsDue = time.After(headStart)
		}
		select {
		case <-nextIsDue:
		case o := <-outcomes:
			finished++
			switch {
			case o.err != nil:
				failures[o.index] = fmt.Sprintf("%s: %v", addresses[o.index], o.err)
			case winner == nil:
				winner = o.conn
				cancel()
			default:
				o.conn.Close()
			}
		}
	}
	if winner == nil {
		return nil, status.Error(codes.Unavailable, "cannot connect to the broker at "+strings.Join(failures, ". Nor at "))
	}
	return winner, nil
}

func connectTo(ctx context.Context, name, address string, transport credentials.TransportCredentials, token Bearer) (*grpc.ClientConn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if strings.HasPrefix(address, ":") {
		address = net.JoinHostPort("localhost", address[1:])
		name = address
	}
	seen := &witness{plaintext: transport.Info().SecurityProtocol != "tls"}
	target := url.URL{Scheme: "passthrough", Path: "/" + name}
	conn, err := grpc.NewClient(target.String(),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return seen.dial(ctx, address) }),
		grpc.WithTransportCredentials(watchedTransport{transport, seen}),
		grpc.WithPerRPCCredentials(token),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(MaxResponseBytes)))
	if err != nil {
		return nil, err
	}
	conn.Connect()
	for state := conn.GetState(); state != connectivity.Ready; state = conn.GetState() {
		if state == connectivity.TransientFailure || !conn.WaitForStateChange(ctx, state) {
			failure := seen.explain(state != connectivity.TransientFailure)
			conn.Close()
			return nil, errors.New(failure)
		}
	}
	return conn, nil
}

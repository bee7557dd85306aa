package awssim_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tgbroker/tgbroker/internal/aws/awssim"
)

func TestABalancerNeverDialsBeyondLoopback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		group := awssim.New(awssim.Options{}).AddGroup(awssim.GroupSpec{})
		group.Add(awssim.Target{ID: "10.0.1.5"})
		balancer := group.StartBalancer(awssim.BalancerSpec{Dial: func(_ context.Context, _, address string) (net.Conn, error) {
			t.Errorf("it dialed %s", address)
			return nil, errors.New("no network")
		}})
		defer balancer.Close()
		// With its only target unhealthy, it fails open.
		for _, want := range []int{http.StatusServiceUnavailable, http.StatusGatewayTimeout} {
			answer := httptest.NewRecorder()
			if balancer.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/", nil)); answer.Code != want {
				t.Errorf("got %d, want %d", answer.Code, want)
			}
			time.Sleep(time.Second)
		}
	})
}

func TestABalancerDialsItsOwnNetworkAndNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		group := awssim.New(awssim.Options{}).AddGroup(awssim.GroupSpec{})
		group.Add(awssim.Target{ID: "10.0.1.5", Port: 80})
		group.Add(awssim.Target{ID: "10.0.2.5", Port: 80})
		var dials atomic.Int64
		balancer := group.StartBalancer(awssim.BalancerSpec{
			OwnNetwork: netip.MustParsePrefix("10.0.1.0/24"),
			Dial: func(_ context.Context, _, address string) (net.Conn, error) {
				dials.Add(1)
				if address != "10.0.1.5:80" {
					t.Errorf("it dialed %s", address)
				}
				return nil, errors.New("no network")
			},
		})
		defer balancer.Close()
		time.Sleep(time.Second)
		if dials.Load() == 0 {
			t.Error("it never checked the target in its own network")
		}
	})
}

func TestOnlyAnALBSaysWhyACheckFailed(t *testing.T) {
	refuse := func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("connection refused") }
	for name, c := range map[string]struct {
		dial    func(ctx context.Context, network, address string) (net.Conn, error)
		fromALB string
	}{
		"refused":    {refuse, "Target.FailedHealthChecks"},
		"no answer":  {answering(""), "Target.Timeout"},
		"bad status": {answering("HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"), "Target.ResponseCodeMismatch"},
	} {
		for protocol, want := range map[awssim.Protocol]string{awssim.HTTP: c.fromALB, awssim.TCP: "Target.FailedHealthChecks"} {
			simulate(t, awssim.Options{}, func(w world) {
				w = w.withGroup(awssim.GroupSpec{Name: "checked", Protocol: protocol})
				w.ok(w.register(ip("10.0.1.5")))
				balancer := w.group.StartBalancer(awssim.BalancerSpec{OwnNetwork: netip.MustParsePrefix("10.0.1.0/24"), Dial: c.dial})
				defer balancer.Close()
				time.Sleep(15 * time.Second)
				if got := w.health()[0].Reason; got != want {
					t.Errorf("%s, %s: got %s, want %s", name, protocol, got, want)
				}
			})
		}
	}
}

// answering dials a server in memory, which sends the text and then waits for its client to leave.
func answering(text string) func(context.Context, string, string) (net.Conn, error) {
	return func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go func() {
			defer server.Close()
			if _, err := http.ReadRequest(bufio.NewReader(server)); err != nil {
				return
			}
			_, _ = io.WriteString(server, text)
			_, _ = io.Copy(io.Discard, server)
		}()
		return client, nil
	}
}

package awssim_test

import (
	"context"
	"errors"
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

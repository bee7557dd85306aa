package rig

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

// Traffic is a steady series of requests to a load balancer.
type Traffic struct {
	t    testing.TB
	stop context.CancelFunc
	done chan struct{}

	sent, dropped int
	// servers has the body of each good answer.
	servers map[string]bool
}

// StartTraffic sends a request every 10 ms until Stop, or the end of the test.
func StartTraffic(t testing.TB, balancer http.Handler) *Traffic {
	return StartTrafficEvery(t, balancer, 10*time.Millisecond)
}

// StartTrafficEvery is StartTraffic with another interval.
func StartTrafficEvery(t testing.TB, balancer http.Handler, interval time.Duration) *Traffic {
	ctx, stop := context.WithCancel(t.Context())
	traffic := &Traffic{t: t, stop: stop, done: make(chan struct{}), servers: map[string]bool{}}
	go traffic.send(ctx, balancer, interval)
	return traffic
}

func (traffic *Traffic) send(ctx context.Context, balancer http.Handler, interval time.Duration) {
	defer close(traffic.done)
	ticks := time.Tick(interval)
	for ctx.Err() == nil {
		<-ticks
		answer := httptest.NewRecorder()
		balancer.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/", nil))
		traffic.sent++
		if answer.Code == http.StatusOK {
			traffic.servers[answer.Body.String()] = true
		} else {
			traffic.dropped++
		}
	}
}

// Stop returns the number of requests that got no good answer.
func (traffic *Traffic) Stop() (dropped int) {
	traffic.t.Helper()
	traffic.stop()
	<-traffic.done
	traffic.t.Logf("%d requests to %d pods, %d dropped", traffic.sent, len(traffic.servers), traffic.dropped)
	AtMost(traffic.t, "the least traffic that proves anything", 100, traffic.sent)
	return traffic.dropped
}

package awssim

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"time"
)

// BalancerSpec describes a data plane.
type BalancerSpec struct {
	// Lag is how long requests still go to a target after its deregistration.
	Lag time.Duration
	// WarmUp is how long a target that is registered later stays initial, with no checks and no traffic. An NLB takes minutes.
	WarmUp time.Duration
	// CheckEvery is the interval of health checks; default 100 ms. One pass makes
	// a target healthy, and two failures in a row unhealthy.
	CheckEvery time.Duration
	CheckPath  string // default "/"
	// CheckPort gives the port to check for a target's; default the same.
	CheckPort func(port int) int
	// Servers gives the server on loopback that stands in for a target's address and port.
	// It is for a test whose targets cannot be on loopback themselves.
	Servers map[netip.AddrPort]netip.AddrPort
	// OwnNetwork is a range that is dialed like loopback. It must lie in a network namespace that the test made.
	OwnNetwork netip.Prefix
	// Dial, if set, replaces the network.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Balancer is a group's load balancer, as an http.Handler. It connects only to
// targets on loopback or in the spec's OwnNetwork: any other times out without being
// dialed. Like an ALB it never retries, answers 502 for a target that fails, and fails
// open when every target is unhealthy.
type Balancer struct {
	group     *Group
	spec      BalancerSpec
	transport *http.Transport
	stop      context.CancelFunc
	checks    sync.WaitGroup

	// backends and turn are guarded by the simulator's mutex.
	backends map[targetKey]*backend
	turn     int
}

type backend struct {
	target   Target
	health   Health
	failures int
	checking bool
	// checkFrom is when its warm-up ends.
	checkFrom time.Time
	// until is when a deregistered target gets its last request. It is zero for a registered one.
	until time.Time
}

// StartBalancer puts a data plane in front of the group, until Close. From then
// on its checks decide the targets' health. Loopback targets need a VPC with a
// subnet in 127.0.0.0/8.
func (g *Group) StartBalancer(spec BalancerSpec) *Balancer {
	spec.CheckEvery, spec.CheckPath = cmp.Or(spec.CheckEvery, 100*time.Millisecond), cmp.Or(spec.CheckPath, "/")
	ctx, stop := context.WithCancel(context.Background())
	b := &Balancer{group: g, spec: spec, stop: stop, backends: map[targetKey]*backend{}, transport: &http.Transport{DialContext: spec.Dial, DisableKeepAlives: true}}
	b.catchUp(g.sim.lock().Add(-spec.WarmUp))
	g.balancer = b
	g.sim.mu.Unlock()
	b.checks.Go(func() {
		for ticks := time.Tick(spec.CheckEvery); ; {
			select {
			case <-ticks:
				b.startChecks(ctx)
			case <-ctx.Done():
				return
			}
		}
	})
	return b
}

// Close ends the health checks.
func (b *Balancer) Close() {
	b.stop()
	b.checks.Wait()
}

// health needs the simulator's mutex held.
func (b *Balancer) health(target Target) Health {
	if known := b.backends[target.key()]; known != nil {
		return known.health
	}
	return Initial
}

// catchUp brings the backends in line with the group. The simulator's mutex is held.
func (b *Balancer) catchUp(now time.Time) {
	for key, h := range b.group.targets {
		if h.registered() && b.backends[key] == nil {
			b.backends[key] = &backend{target: h.latest().target, health: Initial, checkFrom: now.Add(b.spec.WarmUp)}
		}
	}
	for key, known := range b.backends {
		switch latest := b.group.targets[key].latest(); {
		case latest.registered:
			known.until = time.Time{}
		case known.until.IsZero():
			known.until = cmp.Or(latest.at, now).Add(b.spec.Lag)
		}
		if !known.until.IsZero() && !now.Before(known.until) {
			delete(b.backends, key)
		}
	}
}

// dialAddress returns where to dial for the target, or false if it must not be dialed.
func (b *Balancer) dialAddress(target Target) (string, bool) {
	addr, err := netip.ParseAddr(target.ID)
	if err != nil {
		return "", false
	}
	address := netip.AddrPortFrom(addr, uint16(target.Port))
	if server, found := b.spec.Servers[address]; found {
		address = server
	}
	return address.String(), address.Addr().IsLoopback() || b.spec.OwnNetwork.Contains(address.Addr())
}

func (b *Balancer) startChecks(ctx context.Context) {
	now := b.group.sim.lock()
	defer b.group.sim.mu.Unlock()
	b.catchUp(now)
	for _, known := range b.backends {
		if known.checking || !known.until.IsZero() || now.Before(known.checkFrom) {
			continue
		}
		known.checking = true
		b.checks.Go(func() {
			health := b.check(ctx, known.target)
			b.group.sim.lock()
			defer b.group.sim.mu.Unlock()
			known.checking = false
			known.failures++
			if health == Healthy {
				known.failures = 0
			}
			if known.failures != 1 {
				known.health = health
			}
		})
	}
}

func (b *Balancer) check(ctx context.Context, target Target) Health {
	if b.spec.CheckPort != nil {
		target.Port = b.spec.CheckPort(target.Port)
	}
	address, ok := b.dialAddress(target)
	if !ok {
		return b.group.unanswered()
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	request := &http.Request{Method: http.MethodGet, URL: &url.URL{Scheme: "http", Host: address, Path: b.spec.CheckPath}, Header: http.Header{}}
	answer, err := b.transport.RoundTrip(request.WithContext(ctx))
	if errors.Is(err, context.DeadlineExceeded) {
		return b.group.unanswered()
	}
	if err != nil {
		return Unhealthy
	}
	defer answer.Body.Close()
	if answer.StatusCode != http.StatusOK {
		return b.group.answeredWith(answer.StatusCode)
	}
	return Healthy
}

func (b *Balancer) pick() (Target, bool) {
	b.catchUp(b.group.sim.lock())
	defer b.group.sim.mu.Unlock()
	all := slices.SortedFunc(maps.Values(b.backends), func(x, y *backend) int { return compareTargets(x.target, y.target) })
	pool := slices.DeleteFunc(slices.Clone(all), func(known *backend) bool { return known.health != Healthy })
	if len(pool) == 0 {
		pool = slices.DeleteFunc(all, func(known *backend) bool { return known.health == Initial })
	}
	if len(pool) == 0 {
		return Target{}, false
	}
	b.turn++
	return pool[b.turn%len(pool)].target, true
}

func (b *Balancer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	target, found := b.pick()
	address, reachable := b.dialAddress(target)
	switch {
	case !found:
		http.Error(w, "no target", http.StatusServiceUnavailable)
	case !reachable:
		http.Error(w, "the target is not on loopback", http.StatusGatewayTimeout)
	default:
		(&httputil.ReverseProxy{
			Transport: b.transport,
			Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: address}) },
			ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
				http.Error(w, err.Error(), http.StatusBadGateway)
			},
		}).ServeHTTP(w, r)
	}
}

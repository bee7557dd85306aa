//go:build bench

package bench

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tgbroker/tgbroker/client"
	"github.com/tgbroker/tgbroker/internal/authn/authntest"
	"github.com/tgbroker/tgbroker/internal/aws/awssim"
	pb "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
	"github.com/tgbroker/tgbroker/test/rig"
)

const (
	podsPerGroup, groupsPerAccount = 50, 10
	// defaultTTL is that of client.Keep and the sidecar.
	defaultTTL = time.Minute
)

// tlsSite is a site whose brokers serve TLS, and whose issuer signs with RSA, as Kubernetes does.
type tlsSite struct {
	*rig.Site
	world  rig.AWS
	groups []*awssim.Group
	config rig.Config
	caFile string
	server authntest.Certificate
}

func newTLSSite(b *testing.B, pods int) *tlsSite {
	world := rig.NewAWS(awssim.Options{Latency: latency, HealthyAfter: awssim.Instant, CallLogSize: awssim.NoCallLog})
	ca := authntest.NewCA("bench")
	s := &tlsSite{Site: world.Site(b), world: world, server: ca.Server("broker.example")}
	s.groups = addAccounts(world, max(1, pods/podsPerGroup/groupsPerAccount), groupsPerAccount)
	s.caFile = rig.WriteFile(b, s.Dir, "ca.crt", ca.PEM())
	s.config = rig.Config{Accounts: everyAccount, TLS: fmt.Sprintf("{certFile: %q, keyFile: %q}",
		rig.WriteFile(b, s.Dir, "tls.crt", s.server.CertPEM), rig.WriteFile(b, s.Dir, "tls.key", s.server.KeyPEM))}
	s.Blue.RotateToRSA()
	s.Blue.WithdrawOldKeys()
	rig.WriteFile(b, s.Dir, "blue.jwks", s.Blue.JWKS())
	s.Flags = []string{"--pprof"}
	return s
}

func (s *tlsSite) tokenFile(pod int) string {
	name := fmt.Sprint("web-", pod)
	return rig.WriteFile(s.T, s.Dir, name, s.PodToken(name))
}

func (s *tlsSite) connect(tokenFile string, addresses ...string) *client.Client {
	broker, err := client.New(client.Options{Addresses: addresses, CAFile: s.caFile, TokenFile: tokenFile})
	rig.Must(s.T, err)
	s.T.Cleanup(func() { _ = broker.Close() })
	return broker
}

func (s *tlsSite) lapsed() float64 { return s.Metric("tgbroker_claims", `state="lapsed"`) }

// holder is one pod: a call of client.Keep with default settings, on a connection and with a token of its own.
type holder struct {
	broker *client.Client
	dials  atomic.Int64
	// source is the pod's own loopback address. With one for all, the kernel would search long for each free port.
	source    net.IP
	onHealthy func()

	mu sync.Mutex
	// renewedAt is the first success since the fleet was last disrupted.
	renewedAt time.Time
}

func (h *holder) dial(ctx context.Context, network, address string) (net.Conn, error) {
	h.dials.Add(1)
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: h.source}}
	return dialer.DialContext(ctx, network, address)
}

func (h *holder) observe(status client.Status) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if status.Phase == client.Registered && status.Err == nil && status.Health.State == "healthy" && h.renewedAt.IsZero() {
		h.renewedAt = time.Now()
		h.onHealthy()
	}
}

type fleet struct {
	holders []*holder
	cancel  context.CancelFunc
	wg      sync.WaitGroup
}

// startFleet starts the pods over at least one period of renewals, and returns once all are healthy.
func startFleet(b *testing.B, site *tlsSite, pods int, addresses ...string) *fleet {
	ctx, cancel := context.WithCancel(b.Context())
	f := &fleet{holders: make([]*holder, pods), cancel: cancel}
	rig.Together(pods, func(i int) {
		h := &holder{source: net.IPv4(127, 1, byte(i/250), byte(1+i%250))}
		var err error
		h.broker, err = client.New(client.Options{Addresses: addresses, CAFile: site.caFile, TokenFile: site.tokenFile(i), Dial: h.dial})
		rig.Must(b, err)
		f.holders[i] = h
	})
	// A first registration costs far more than a renewal, and the simulator shares this process with the
	// holders. So only some pods start at a time, or they would starve it of the processor.
	starting := make(chan struct{}, 200)
	for i, h := range f.holders {
		f.wg.Go(func() {
			time.Sleep(defaultTTL / 3 * time.Duration(i) / time.Duration(pods))
			select {
			case starting <- struct{}{}:
				h.onHealthy = sync.OnceFunc(func() { <-starting })
			case <-ctx.Done():
				return
			}
			_ = h.broker.Keep(ctx, client.Registration{ // Its release fails, as stop has closed the client.
				TargetGroup: site.groups[i%len(site.groups)].ARN(), Target: &pb.Target{Id: rig.IP(i / len(site.groups))},
				OnStatus: h.observe, ReleaseTimeout: time.Millisecond,
			})
		})
	}
	for began := time.Now(); ; time.Sleep(time.Second) {
		waiting, _ := f.progress()
		if waiting == 0 {
			break
		}
		if time.Since(began) > 5*time.Minute {
			b.Fatalf("%d of %d pods have not turned healthy", waiting, pods)
		}
	}
	time.Sleep(2 * time.Second) // The last watches end.
	return f
}

// disrupted must follow the end of the active broker, so that every later success is its successor's.
func (f *fleet) disrupted() {
	time.Sleep(100 * time.Millisecond) // Replies that were on their way arrive.
	for _, h := range f.holders {
		h.mu.Lock()
		h.renewedAt = time.Time{}
		h.mu.Unlock()
	}
}

// resetDials must come before the disruption.
func (f *fleet) resetDials() {
	for _, h := range f.holders {
		h.dials.Store(0)
	}
}

// progress returns how many holders have yet to renew, and when the last of the others did.
func (f *fleet) progress() (waiting int, last time.Time) {
	for _, h := range f.holders {
		h.mu.Lock()
		if h.renewedAt.IsZero() {
			waiting++
		} else if h.renewedAt.After(last) {
			last = h.renewedAt
		}
		h.mu.Unlock()
	}
	return waiting, last
}

func (f *fleet) mostDials() (most float64) {
	for _, h := range f.holders {
		most = max(most, float64(h.dials.Load()))
	}
	return most
}

// awaitRecovery watches the site until every lease would have lapsed without a second renewal. It returns
// how long after the disruption the last holder renewed, and the most leases that were ever seen lapsed.
func (f *fleet) awaitRecovery(b *testing.B, site *tlsSite, disruptedAt time.Time) (took time.Duration, lapsed float64) {
	// None can lapse sooner, and a scrape costs the broker time.
	time.Sleep(time.Until(disruptedAt.Add(defaultTTL)))
	waiting, last := f.progress()
	if waiting > 0 {
		b.Fatalf("%d of %d holders have not come back in %v", waiting, len(f.holders), defaultTTL)
	}
	// Time in which leases stand still is added to them at most twice.
	var suspended time.Duration
	for time.Since(last) < defaultTTL+2*suspended {
		time.Sleep(5 * time.Second)
		lapsed = max(lapsed, site.lapsed())
		suspended = time.Duration(site.Metric("tgbroker_leases_suspended_seconds_total")) * time.Second
		if suspended > defaultTTL {
			b.Fatalf("leases have stood still for %v, so that none has lapsed means nothing", suspended)
		}
	}
	return last.Sub(disruptedAt), lapsed
}

func (f *fleet) stop() {
	for _, h := range f.holders {
		_ = h.broker.Close()
	}
	f.cancel()
	f.wg.Wait()
}

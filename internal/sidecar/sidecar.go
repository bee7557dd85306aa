// Package sidecar keeps one pod registered in its target groups, says when it is
// ready, and holds its termination until the load balancers have let go of it.
// It uses neither AWS credentials nor the Kubernetes API.
package sidecar

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/tgbroker/tgbroker/client"
	tgbrokerv1 "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

// Membership is a group to join, on a port. Port 0 means the group's.
type Membership struct {
	TargetGroup string
	Port        uint16
}

// Config is what a sidecar does.
type Config struct {
	Memberships []Membership
	// IPs are the pod's addresses. Each group gets the first that it takes.
	IPs            []netip.Addr
	Zone, Instance string
	TTL            time.Duration
	// Settle is how long a balancer may go on sending after a deregistration.
	Settle time.Duration
	// DrainTimeout bounds the attempts to deregister.
	DrainTimeout time.Duration
	// AppHealthURL, if set, is the app's health check, which /healthz passes on.
	AppHealthURL string
	// AppClient, if set, makes those requests.
	AppClient *http.Client
}

// Sidecar is a running sidecar. It is safe for concurrent use.
type Sidecar struct {
	config Config
	log    *slog.Logger

	// holding ends when the drain begins, and drained is closed when it is over.
	holding    context.Context
	beginDrain context.CancelFunc
	drained    chan struct{}
	// drainErr may be read once drained is closed.
	drainErr error

	mu       sync.Mutex
	members  []member
	failures map[client.Reason]int
}

// Start begins to register. The sidecar runs until it has drained.
func Start(broker *client.Client, config Config, log *slog.Logger) *Sidecar {
	s := &Sidecar{config: config, log: log, drained: make(chan struct{}), failures: map[client.Reason]int{}}
	s.holding, s.beginDrain = context.WithCancel(context.Background())
	for _, membership := range config.Memberships {
		s.members = append(s.members, member{Membership: membership, status: client.Status{Phase: client.Registering}})
	}
	go s.run(broker)
	return s
}

func (s *Sidecar) run(broker *client.Client) {
	defer close(s.drained)
	failures := make([]error, len(s.config.Memberships))
	var keepers sync.WaitGroup
	for i, membership := range s.config.Memberships {
		var targets []*tgbrokerv1.Target
		for _, ip := range s.config.IPs {
			targets = append(targets, &tgbrokerv1.Target{Id: ip.String(), Port: int32(membership.Port), AvailabilityZone: s.config.Zone})
		}
		keepers.Go(func() {
			failures[i] = broker.Keep(s.holding, client.Registration{
				TargetGroup: membership.TargetGroup, Target: targets[0], Alternatives: targets[1:],
				TTL: s.config.TTL, Instance: s.config.Instance, ReleaseTimeout: s.config.DrainTimeout,
				OnStatus: func(status client.Status) { s.observe(i, status) },
			})
		})
	}
	<-s.holding.Done()
	s.log.Info("draining: deregistering now")
	keepers.Wait()
	if s.drainErr = errors.Join(failures...); s.drainErr != nil {
		s.log.Error("could not deregister; the broker removes the target once its lease has lapsed and it is unhealthy", "error", s.drainErr)
	}
	s.log.Info("draining: waiting for the load balancers to stop sending", "settle", s.config.Settle.String())
	time.Sleep(s.config.Settle)
	s.log.Info("drained")
}

// Drain deregisters, and returns once the pod can stop. It may be called again,
// and at once by several. An error means that some target is left to its lease.
func (s *Sidecar) Drain() error {
	s.beginDrain()
	<-s.drained
	return s.drainErr
}

func (s *Sidecar) draining() bool { return s.holding.Err() != nil }

// observe logs each change in how a membership stands, once.
func (s *Sidecar) observe(i int, status client.Status) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := &s.members[i]
	if status.Err != nil && !errors.Is(m.status.Err, status.Err) {
		s.failures[cmp.Or(client.ReasonOf(status.Err), "NO_ANSWER")]++
	}
	m.status = status
	m.ready = m.ready || m.assess().ready
	if gist := m.gist(); gist != m.logged {
		m.logged = gist
		now := m.assess()
		s.log.Log(context.Background(), now.level, now.words, "target_group", m.TargetGroup)
	}
}

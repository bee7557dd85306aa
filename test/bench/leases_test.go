//go:build bench

package bench

import (
	"context"
	"crypto/tls"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"

	"github.com/tgbroker/tgbroker/internal/authn/authntest"
	"github.com/tgbroker/tgbroker/internal/aws/awssim"
	"github.com/tgbroker/tgbroker/internal/model"
	"github.com/tgbroker/tgbroker/internal/store"
	pb "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
	"github.com/tgbroker/tgbroker/test/rig"
)

const (
	storedTTL = 2 * time.Minute
	// There are this many for each 1,000 pods.
	groupsPerThousand, accountsPerThousand, connectionsPerThousand = 20, 2, 100
	// callers is how many calls the load generator keeps in progress.
	callers = 64
)

// leases is pods that each hold one lease. Every tenth has a TLS connection with
// a Watch on its target, and the other nine renew over that connection.
type leases struct {
	b           *testing.B
	world       rig.AWS
	site        *rig.Site
	groups      []*awssim.Group
	bearers     []metadata.MD
	connections []*grpc.ClientConn
	next        atomic.Int64
	// broken counts streams that have ended, and renewals that found their lease gone or lapsed.
	broken atomic.Int64
}

type leaseFigures struct {
	startup                   time.Duration
	peakMiB, renewals, checks float64
	cpuPerRenewal             float64
}

// factsOf is for a group of addresses with the simulator's defaults.
func factsOf(b *testing.B, group *awssim.Group) model.Group {
	arn, err := model.ParseGroupRef(group.ARN())
	rig.Must(b, err)
	return model.Group{ARN: arn, Type: model.TypeIP, Protocol: "HTTP", Port: 80, VPC: model.VPCID(group.VPC().ID()), Family: model.IPv4}
}

// newLeases registers the pods in AWS, and stores their claims as a broker would have left them. After an
// import the broker would rewrite each record once, and that would count as the cost of renewals.
func newLeases(b *testing.B, pods int) *leases {
	f := &leases{b: b, world: rig.NewAWS(awssim.Options{Latency: latency, HealthyAfter: awssim.Instant, CallLogSize: awssim.NoCallLog})}
	f.groups, f.site = addAccounts(f.world, pods/1000*accountsPerThousand, groupsPerThousand/accountsPerThousand), f.world.Site(b)
	records := make([]model.GroupRecords, len(f.groups))
	for i, group := range f.groups {
		records[i].Group = factsOf(b, group)
	}
	for i := range pods {
		name, ip := fmt.Sprint("web-", i), rig.IP(i/len(f.groups))
		f.bearers = append(f.bearers, metadata.Pairs("authorization", "Bearer "+f.site.PodToken(name)))
		f.groups[i%len(f.groups)].Add(awssim.Target{ID: ip})
		caller := model.Caller{Principal: "blue:system:serviceaccount:shop:web", Pod: model.Pod{Name: name, UID: "uid-" + name}, Namespace: "shop"}
		group := &records[i%len(f.groups)]
		group.Records = append(group.Records, model.Record{
			Target: model.Target{ID: model.TargetID(ip), Port: 80}, Placed: true,
			Claims: []model.Claim{{Caller: caller, State: model.ClaimHeld, Created: time.Now(), TTL: storedTTL}},
		})
	}
	rig.Must(b, store.Fill(b.Context(), store.Location{Path: filepath.Join(f.site.Dir, "broker.db")}, model.Contents{Groups: records}))
	return f
}

func (f *leases) connect(ctx context.Context, ca *authntest.CA) {
	f.connections = make([]*grpc.ClientConn, len(f.bearers)/1000*connectionsPerThousand)
	var all errgroup.Group
	all.SetLimit(callers)
	for i := range f.connections {
		all.Go(func() error {
			c := rig.Connect(f.b, f.site.Addr, rig.Fixed(""), grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: ca.Pool()})),
				grpc.WithReadBufferSize(4<<10), grpc.WithWriteBufferSize(4<<10))
			f.connections[i] = c.Conn
			stream, err := c.API.Watch(metadata.NewOutgoingContext(ctx, f.bearers[i]),
				&pb.WatchRequest{TargetGroup: f.groups[i%len(f.groups)].ARN(), Targets: rig.Targets(rig.IP(i / len(f.groups)))})
			if err == nil {
				_, err = stream.Recv()
			}
			go func() {
				// Nothing changes, so any message says that a lease has lapsed.
				if _, _ = stream.Recv(); ctx.Err() == nil {
					f.broken.Add(1)
				}
			}()
			return err
		})
	}
	rig.Must(f.b, all.Wait())
}

// renew renews the lease of each pod in turn.
func (f *leases) renew(ctx context.Context) error {
	i := int(f.next.Add(1)) % len(f.bearers)
	reply, err := pb.NewBrokerServiceClient(f.connections[i%len(f.connections)]).
		Renew(metadata.NewOutgoingContext(ctx, f.bearers[i]), &pb.RenewRequest{TargetGroup: f.groups[i%len(f.groups)].ARN()})
	if err == nil && len(reply.GetTargets()) != 1 {
		f.broken.Add(1)
	}
	return err
}

func (f *leases) check(ctx context.Context) error {
	_, err := healthpb.NewHealthClient(f.connections[int(f.next.Add(1))%len(f.connections)]).Check(ctx, &healthpb.HealthCheckRequest{})
	return err
}

// saturate makes that many calls as fast as they are answered, and returns how long they took.
func (f *leases) saturate(ctx context.Context, calls int, call func(context.Context) error) time.Duration {
	var made atomic.Int64
	return rig.Timed(func() {
		var all errgroup.Group
		for range callers {
			all.Go(func() (err error) {
				for err == nil && made.Add(1) <= int64(calls) {
					err = call(ctx)
				}
				return err
			})
		}
		rig.Must(f.b, all.Wait())
	})
}

func runLeases(b *testing.B, pods int) (figures leaseFigures) {
	const calls = 50_000
	ca, config := authntest.NewCA("bench"), rig.Config{Accounts: everyAccount}
	f, server := newLeases(b, pods), ca.Server("broker.example")
	rig.WriteFile(b, f.site.Dir, "tls.crt", server.CertPEM)
	rig.WriteFile(b, f.site.Dir, "tls.key", server.KeyPEM)
	config.TLS, f.site.Flags = "{certFile: tls.crt, keyFile: tls.key}", []string{"--pprof"}
	rig.Binary(b, "broker") // Building it is no part of the start-up.
	figures.startup = rig.Timed(func() { f.site.Start(config) })
	began := time.Now()
	defer f.site.Broker.Stop()
	ctx, cancel := context.WithCancel(b.Context())
	defer cancel()
	f.connect(ctx, ca)
	connected := time.Since(began)
	f.saturate(ctx, pods, f.renew) // The first time, each token's signature is checked.
	b.Logf("%d pods: connected after %v, all renewed after %v; admin port %s", pods, connected, time.Since(began), f.site.AdminAddr)

	// Health checks and renewals alternate until every lease would have lapsed without them.
	var checking, renewing time.Duration
	var rounds, cpu float64
	for ; rounds < 2 || time.Since(began) < storedTTL+10*time.Second && pods > calls; rounds++ {
		checking += f.saturate(ctx, calls, f.check)
		before := f.site.Metric("process_cpu_seconds_total")
		renewing += f.saturate(ctx, calls, f.renew)
		cpu += f.site.Metric("process_cpu_seconds_total") - before
	}
	rig.Equal(b, "leases held", f.site.Metric("tgbroker_claims", `state="held"`), float64(pods))
	rig.Equal(b, "open streams", f.site.Metric("tgbroker_streams"), float64(len(f.connections)))
	rig.Equal(b, "lapses and broken streams", f.broken.Load(), 0)
	rig.Equal(b, "audit lines", f.site.Broker.Stdout.String(), "")
	figures.checks, figures.renewals, figures.cpuPerRenewal = rounds*calls/checking.Seconds(), rounds*calls/renewing.Seconds(), cpu/rounds/calls
	figures.peakMiB = memoryMiB(b, f.site.Broker, "VmHWM")
	b.Logf("%d pods: start-up %v, peak %.0f MiB, %.0f renewals/s, %.0f checks/s, %.0f µs of CPU for a renewal",
		pods, figures.startup.Round(time.Millisecond), figures.peakMiB, figures.renewals, figures.checks, 1e6*figures.cpuPerRenewal)
	return figures
}

func BenchmarkManyLeases(b *testing.B) {
	small, large := runLeases(b, 10_000), runLeases(b, 100_000)
	report(b, "MiB", large.peakMiB, 1536)
	report(b, "checks-per-renewal", large.checks/large.renewals, 2)
	report(b, "x-cpu", large.cpuPerRenewal/small.cpuPerRenewal, 1.5)
	report(b, "x-startup", large.startup.Seconds()/small.startup.Seconds(), 12)
	report(b, "x-memory", large.peakMiB/small.peakMiB, 12)
}

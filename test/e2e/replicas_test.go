//go:build e2e

package e2e

import (
	"context"
	"strings"
	"syscall"
	"testing"
	"time"

	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/tgbroker/tgbroker/client"
	"github.com/tgbroker/tgbroker/internal/aws/awssim"
	pb "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
	"github.com/tgbroker/tgbroker/test/rig"
)

// The limits here are the ones that the manual promises, with default settings.
func TestAStandbyTakesOverAndNoLeaseLapses(t *testing.T) {
	aws, pg := rig.NewAWS(awssim.Options{}), rig.StartPostgres(t)
	// A lapse would now remove the target at once.
	aws.Web.SetAllHealth(awssim.Unhealthy)
	rig.AddBystander(aws.Web)
	active, config := aws.Site(t), rig.Config{Extra: "store: " + pg.URL()}
	standby := active.Replica()
	active.Start(config)
	standby.Start(config)
	rig.Equal(t, "who is active", []bool{active.Active(), standby.Active()}, []bool{true, false})
	rig.Equal(t, "the standby is ready", rig.Succeeds("http://"+standby.AdminAddr+"/readyz"), true)
	refused := standby.Operator()
	refused.TryWhoAmI().WantError("NOT_ACTIVE", active.Addr)
	health, err := healthpb.NewHealthClient(refused.Conn).Check(refused.Context(), &healthpb.HealthCheckRequest{})
	rig.Must(t, err)
	rig.Equal(t, "the standby's health", health.GetStatus(), healthpb.HealthCheckResponse_NOT_SERVING)

	both, token := []string{standby.Addr, active.Addr}, rig.WriteFile(t, active.Dir, "token", active.PodToken("web-0"))
	flags := []string{"--broker", strings.Join(both, ","), "--plaintext", "--token-file", token}
	rig.Contains(t, rig.Output(t, nil, rig.Binary(t, "broker"), append(flags, "whoami")...), "web-0")
	rig.Spawn(t, nil, rig.Binary(t, "broker-sidecar"), append(flags, "--target-group", aws.Web.ARN(), "--ip", "10.0.1.5", "--ttl", "5s", "--health-listen", "127.0.0.1:0")...).
		Await("the sidecar has registered", func() bool { return aws.Web.Has("10.0.1.5", 80) })
	broker, err := client.New(client.Options{Addresses: both, Plaintext: true, TokenFile: token})
	rig.Must(t, err)
	defer broker.Close()
	register := func() {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := broker.Register(ctx, &pb.RegisterRequest{TargetGroup: aws.Web.ARN(), Targets: rig.Targets("10.0.1.6")})
		rig.Must(t, err)
	}
	register()

	for signal, limit := range map[syscall.Signal]time.Duration{syscall.SIGKILL: 10 * time.Second, syscall.SIGTERM: 2 * time.Second} {
		took := rig.Timed(func() {
			active.Broker.Signal(signal)
			rig.Eventually(t, "it has stopped serving", func() bool { return !active.Active() })
			defer rig.Background(func() string { return rig.Output(t, nil, rig.Binary(t, "broker"), append(flags, "whoami")...) })()
			register()
		})
		t.Logf("a call succeeded %v after the active replica was %v", took.Round(10*time.Millisecond), signal)
		rig.AtMost(t, "the gap", took, limit)
		active.Broker.Wait()
		active.Start(config)
		active, standby = standby, active
		time.Sleep(7 * time.Second)
		rig.Equal(t, "who is active", []bool{active.Active(), standby.Active()}, []bool{true, false})
	}
	rig.Equal(t, "removals", aws.Count(awssim.DeregisterTargets), 0)

	pg.Crash()
	rig.Eventually(t, "neither is ready", func() bool {
		return !rig.Succeeds("http://"+standby.AdminAddr+"/readyz") && !rig.Succeeds("http://"+active.AdminAddr+"/readyz")
	})
	standby.Operator().TryWhoAmI().WantError("STORE_UNAVAILABLE", pg.Addr)
	pg.Start()
	register()
	rig.Holds(t, aws.Web, "10.0.1.5:80", "10.0.1.6:80", rig.Bystander)
}

func TestAReplicaWhoseOutputHasStalledHandsOver(t *testing.T) {
	aws, pg := rig.NewAWS(awssim.Options{}), rig.StartPostgres(t)
	// This lease outlasts the test, so only a hand-over can make the standby active.
	active, config := aws.Site(t), rig.Config{Extra: "activeLease: 5m\nstore: " + pg.URL()}
	standby := active.Replica()
	_, stdout := rig.FullPipe(t)
	_, stderr := rig.FullPipe(t)
	active.StartInto(stdout, stderr, config)
	standby.Start(config)
	active.Operator().Register(aws.Web.ARN(), "10.0.1.5").Want("REGISTERED")
	rig.Equal(t, "the standby is active", standby.Active(), false)

	active.Broker.Signal(syscall.SIGTERM)
	standby.Broker.Await("it has taken over", standby.Active)
	standby.Operator().Deregister(aws.Web.ARN(), "10.0.1.5").Want("DEREGISTERED")
}

func TestAReplicaLeavesAServerThatHasBecomeReadOnly(t *testing.T) {
	aws, pg := rig.NewAWS(awssim.Options{}), rig.StartPostgres(t)
	site := aws.Site(t)
	site.Start(rig.Config{Extra: "activeLease: 1s\nstore: " + pg.URL()})
	const everyone = "ALTER ROLE ALL "
	rig.Must(t, pg.TryExec(everyone+"SET default_transaction_read_only = on"))
	pg.Crash()
	pg.Start()
	site.Broker.Await("it has met the read-only server", func() bool { return strings.Contains(site.Broker.Stderr.String(), "read-only") && !site.Active() })
	rig.Must(t, pg.TryExec("BEGIN READ WRITE; "+everyone+"RESET default_transaction_read_only; COMMIT"))
	site.Broker.Await("it is active again", site.Active)
}

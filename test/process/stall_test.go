package process

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tgbroker/tgbroker/internal/aws/awssim"
	"github.com/tgbroker/tgbroker/test/rig"
)

// closedPipe returns a pipe whose reader has gone.
func closedPipe(t *testing.T) (reader, writer *os.File) {
	reader, writer, err := os.Pipe()
	rig.Must(t, err)
	t.Cleanup(func() { _ = writer.Close() })
	rig.Must(t, reader.Close())
	return reader, writer
}

var brokenOutputs = map[string]func(*testing.T) (reader, writer *os.File){"stalled": rig.FullPipe, "closed": closedPipe}

// follow reads on from here, and returns a function that gives what has come after any empty lines.
func follow(reader io.Reader) func() string {
	var text rig.Text
	go func() { _, _ = io.Copy(&text, reader) }()
	return func() string { return strings.TrimLeft(text.String(), "\n") }
}

func wantExit(t *testing.T, p *rig.Process, code int) {
	t.Helper()
	rig.Eventually(t, "the process has ended", p.Exited)
	rig.Equal(t, "the exit code", p.Wait(), code)
}

// wantUnhindered checks that writes go on, that a revoked grant takes effect, and that SIGTERM ends the broker.
func wantUnhindered(t *testing.T, aws rig.AWS, site *rig.Site, config rig.Config) {
	pod := site.Pod("a").Within(20 * time.Second)
	for i := range 3 {
		pod.Register(aws.Web.ARN(), rig.IP(i)).Want("REGISTERED")
	}
	for range 20 {
		pod.Bearing("wrong").TryWhoAmI().WantError("CALLER_UNVERIFIED")
	}
	config.Grants = rig.OperatorGrant
	site.ConfigureBlindly(config)
	site.Broker.Signal(syscall.SIGHUP)
	site.Broker.Await("it has reloaded", func() bool { return site.Metric("tgbroker_config_reloads_total", `result="ok"`) > 0 })
	pod.Register(aws.Web.ARN(), rig.IP(9)).WantError("POLICY_DENIED")
	site.Broker.Signal(syscall.SIGTERM)
	wantExit(t, site.Broker, 0)
}

func TestABrokerGoesOnWhenNobodyReadsItsOutput(t *testing.T) {
	t.Parallel()
	for name, newPipe := range brokenOutputs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			aws := rig.NewAWS(awssim.Options{})
			site := aws.Site(t)
			_, stdout := newPipe(t)
			_, stderr := newPipe(t)
			site.StartInto(stdout, stderr, rig.Config{})
			wantUnhindered(t, aws, site, rig.Config{})
		})
	}
}

func TestABrokerGoesOnWhenItsAuditFileDoesNotOpen(t *testing.T) {
	t.Parallel()
	aws := rig.NewAWS(awssim.Options{})
	site, config := aws.Site(t), rig.Config{Extra: "audit: fifo"}
	rig.Must(t, syscall.Mkfifo(filepath.Join(site.Dir, "fifo"), 0o600))
	site.StartInto(nil, nil, config)
	wantUnhindered(t, aws, site, config)
	rig.Equal(t, "standard output", site.Broker.Stdout.String(), "")
	rig.Equal(t, "audit lines in the ordinary log", strings.Count(site.Broker.Stderr.String(), "could not write to the audit log"), 24)
}

func TestAReaderThatComesBackGetsTheLinesInOrderAndLearnsOfTheRest(t *testing.T) {
	t.Parallel()
	aws := rig.NewAWS(awssim.Options{})
	site := aws.Site(t)
	auditReader, stdout := rig.FullPipe(t)
	logReader, stderr := rig.FullPipe(t)
	site.StartInto(stdout, stderr, rig.Config{Extra: "limits: {requestsPerSecond: 100000, requestBurst: 100000}"})
	var refused []string
	nobody, targets := site.Operator().Bearing(rig.NobodyToken), rig.IPs(0, 500)
	site.Broker.Await("both logs have lost lines", func() bool {
		for range 500 {
			refused = append(refused, rig.RequestID(nobody.Register(aws.Web.ARN(), targets...).Err))
		}
		return site.Metric("tgbroker_audit_failures_total") > 0 && site.Metric("tgbroker_log_lines_lost_total") > 0
	})
	lost := int(site.Metric("tgbroker_audit_failures_total"))
	for _, log := range []string{`log="audit"`, `log="ordinary"`} {
		rig.Equal(t, log+" is delayed", site.Metric("tgbroker_log_delay_seconds", log) > 0, true)
	}

	audit, log := follow(auditReader), follow(logReader)
	rig.AwaitText(t, log, "lines of this log were lost")
	rig.AwaitText(t, audit, fmt.Sprintf(`"lost_lines":%d}`+"\n", lost))
	var recorded []string
	lines := rig.Audit(t, audit())
	for _, line := range lines[:len(lines)-1] {
		recorded = append(recorded, line.RequestID)
	}
	rig.Equal(t, "the recorded requests", recorded, refused[:len(refused)-lost])
	rig.Equal(t, "the delay", site.Metric("tgbroker_log_delay_seconds", `log="audit"`), 0)
}

func TestASidecarRenewsAndDrainsWhenNobodyReadsItsLog(t *testing.T) {
	t.Parallel()
	for name, newPipe := range brokenOutputs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			aws := rig.NewAWS(awssim.Options{})
			site, program := aws.Site(t), rig.Binary(t, "broker-sidecar")
			site.Start(rig.Config{})
			_, stderr := newPipe(t)
			health := rig.FreeAddr(t)
			sidecar := rig.SpawnInto(t, nil, stderr, []string{"GRPC_GO_LOG_SEVERITY_LEVEL=info"}, program,
				"--broker", site.Addr, "--plaintext", "--token-file", rig.WriteFile(t, site.Dir, "token", site.PodToken("a")), "--health-listen", health,
				"--target-group", rig.Name(aws.Web), "--ip", "10.0.1.5", "--ttl", "5s", "--settle", "0s")
			rig.AwaitTargets(t, aws.Web, "10.0.1.5:80")
			sidecar.Await("it has renewed", func() bool {
				_, page := rig.Get(t, http.DefaultClient, "http://"+site.AdminAddr+"/metrics")
				return strings.Contains(page, `method="Renew"`)
			})
			_, page := rig.Get(t, http.DefaultClient, "http://"+health+"/metrics")
			rig.Equal(t, "it has lost lines", rig.Metric(t, page, "tgbroker_sidecar_log_lines_lost_total") > 0, name == "closed")
			sidecar.Signal(syscall.SIGTERM)
			wantExit(t, sidecar, 0)
			rig.Holds(t, aws.Web)
		})
	}
}

func TestAProgramThatCannotStartExitsWhenNobodyReadsItsLog(t *testing.T) {
	t.Parallel()
	cluster := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(cluster.Close)
	kubeconfig := rig.WriteFile(t, t.TempDir(), "kubeconfig", fmt.Sprintf(
		`{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}`, cluster.URL))
	address := cluster.Listener.Addr().String()
	for program, args := range map[string]string{
		"broker":            "serve --config missing",
		"broker-sidecar":    "--plaintext --target-group 222222222222/us-east-1/web --ip 10.0.1.5 --broker " + address + " --health-listen " + address,
		"broker-controller": "--plaintext --leader-elect=false --broker " + address + " --kubeconfig " + kubeconfig,
	} {
		for name, newPipe := range brokenOutputs {
			t.Run(program+"/"+name, func(t *testing.T) {
				t.Parallel()
				_, stderr := newPipe(t)
				wantExit(t, rig.SpawnInto(t, nil, stderr, nil, rig.Binary(t, program), strings.Fields(args)...), 1)
			})
		}
	}
}

// Package controller is broker-controller: it gives a broker the targets of each
// TargetGroupBinding, as one leased set. It has no AWS credentials. Each binding
// calls as a service account of its own namespace, so the broker's grants decide
// what a namespace may bind.
package controller

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/pflag"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	runtimelog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	runtimemetrics "sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/tgbroker/tgbroker/client"
	"github.com/tgbroker/tgbroker/internal/buildinfo"
	"github.com/tgbroker/tgbroker/internal/logqueue"
)

const (
	program = "broker-controller"
	// maxWaitingLogBytes bounds the lines that wait for a stalled standard error.
	maxWaitingLogBytes = 1 << 20
)

// Main runs the command, and returns its exit code.
func Main(args []string) int {
	if len(args) == 1 && (args[0] == "version" || args[0] == "--version") {
		fmt.Println(program, buildinfo.Version())
		return 0
	}
	o, err := parseFlags(args)
	if errors.Is(err, pflag.ErrHelp) {
		return 0
	} else if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\nRun '%[1]s --help' for usage.\n", program, err)
		return 2
	}
	log := logqueue.StartProcessLog(os.Stderr, maxWaitingLogBytes, logqueue.JSON, o.logLevel)
	defer log.Flush()
	exportLostLines(log.Queue)
	if err := run(signals.SetupSignalHandler(), o, log.Logger); err != nil {
		fmt.Fprintf(log.Queue, "%s: %v\n", program, err)
		return 1
	}
	return 0
}

func exportLostLines(queue *logqueue.Queue) {
	runtimemetrics.Registry.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{
		Name: "tgbroker_controller_log_lines_lost_total", Help: "Lines of the log that were lost, because its output stalled or failed.",
	}, func() float64 { return float64(queue.Lost()) }))
}

func run(ctx context.Context, o options, log *slog.Logger) error {
	libraries := quietStop{log.Handler()}
	runtimelog.SetLogger(logr.FromSlogHandler(libraries))
	klog.SetSlogLogger(slog.New(libraries))

	api, err := client.New(client.Options{
		Addresses: o.broker.Addresses, Plaintext: o.broker.Plaintext,
		CAFile: o.broker.CAFile, CertFile: o.broker.CertFile, KeyFile: o.broker.KeyFile, ServerName: o.broker.ServerName,
	})
	if err != nil {
		return err
	}
	defer api.Close()
	cacheHealth := &cacheHealth{}
	m, err := newManager(o, cacheHealth)
	if err != nil {
		return err
	}
	broker := &brokerClient{api: api, ttl: o.ttl, dryRun: o.dryRun, tokens: &tokens{kube: m.GetClient(), audience: o.audience, cache: map[string]token{}}}
	r := &reconciler{
		kube: m.GetClient(), live: m.GetAPIReader(), cacheHealth: cacheHealth,
		events: m.GetEventRecorder(program), log: log, metrics: newMetrics(runtimemetrics.Registry),
		broker: broker, gates: &gates{lifetime: ctx, kube: m.GetClient(), broker: broker, log: log},
		selector: o.selector, defaults: o.defaults, bindings: map[types.NamespacedName]*bindingState{}, waitingForHealth: map[types.NamespacedName]bool{},
	}
	if err := r.addWatches(ctx, m); meta.IsNoMatchError(err) {
		return fmt.Errorf("the cluster has no TargetGroupBinding CRD; apply the one in the chart's crds folder: %w", err)
	} else if err != nil {
		return fmt.Errorf("cannot start watching the cluster: %w", err)
	}
	if o.webhookPort != 0 && !o.dryRun {
		in := injector{m.GetClient(), o.selector}
		m.GetWebhookServer().Register(gatesWebhookPath, &webhook.Admission{Handler: admission.HandlerFunc(in.injectGates)})
		m.GetWebhookServer().Register(preStopWebhookPath, &webhook.Admission{Handler: admission.HandlerFunc(in.injectPreStop)})
	}
	if err := errors.Join(m.AddHealthzCheck("alive", healthz.Ping), m.AddReadyzCheck("bindings", bindingsRead(m))); err != nil {
		return err
	}
	log.Info("starting", "version", buildinfo.Version(), "selector", o.selector.String(), "dry_run", o.dryRun)
	return m.Start(ctx)
}

func newManager(o options, cacheHealth *cacheHealth) (manager.Manager, error) {
	config, ownNamespace, err := findCluster(o.kubeconfig)
	if err != nil {
		return nil, err
	}
	config.QPS = -1 // The API server does its own fair queuing.
	scheme := runtime.NewScheme()
	kinds := runtime.NewSchemeBuilder(corev1.AddToScheme, discoveryv1.AddToScheme, authenticationv1.AddToScheme, addBindings)
	if err := kinds.AddToScheme(scheme); err != nil {
		return nil, err
	}
	// Controllers with different selectors work side by side.
	digest := sha256.Sum256([]byte(o.selector.String()))
	return manager.New(config, manager.Options{
		Scheme: scheme,
		Cache:  cache.Options{DefaultTransform: trim, DefaultWatchErrorHandler: cacheHealth.noteFailure},

		LeaderElection:                o.leaderElect && !o.dryRun,
		LeaderElectionID:              fmt.Sprintf("%s-%x", program, digest[:4]),
		LeaderElectionNamespace:       cmp.Or(o.leaderNamespace, ownNamespace),
		LeaderElectionReleaseOnCancel: true,

		Metrics:                metricsserver.Options{BindAddress: cmp.Or(o.metricsListen, "0")},
		HealthProbeBindAddress: o.healthListen,
		WebhookServer:          webhook.NewServer(webhook.Options{Host: o.webhookHost, Port: o.webhookPort, CertDir: o.webhookCertDir}),
	})
}

// bindingsRead leaves out the broker: its outage is for the bindings' status to tell.
func bindingsRead(m manager.Manager) healthz.Checker {
	return func(req *http.Request) error {
		ctx, cancel := context.WithTimeout(req.Context(), time.Second)
		defer cancel()
		_, err := m.GetCache().GetInformer(ctx, &Binding{})
		return err
	}
}

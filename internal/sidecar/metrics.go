package sidecar

import (
	"cmp"
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/tgbroker/tgbroker/client"
	"github.com/tgbroker/tgbroker/internal/model"
)

var (
	memberLabels   = []string{"target_group", "port"}
	readyDesc      = prometheus.NewDesc("tgbroker_sidecar_ready", "1 while /readyz succeeds.", nil, nil)
	drainingDesc   = prometheus.NewDesc("tgbroker_sidecar_draining", "1 once the drain has begun.", nil, nil)
	registeredDesc = prometheus.NewDesc("tgbroker_sidecar_registered", "1 if the broker last said that the pod is registered.", memberLabels, nil)
	healthyDesc    = prometheus.NewDesc("tgbroker_sidecar_healthy", "1 if the load balancer last saw the pod as healthy.", memberLabels, nil)
)

type metrics struct {
	sidecar  *Sidecar
	failures *prometheus.CounterVec
}

func newMetrics(s *Sidecar) *metrics {
	return &metrics{sidecar: s, failures: prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "tgbroker_sidecar_failures_total", Help: "Failed attempts to register, renew or deregister.",
	}, []string{"reason"})}
}

func (m *metrics) failed(err error) {
	m.failures.WithLabelValues(string(cmp.Or(client.ReasonOf(err), "NO_ANSWER"))).Inc()
}

func (m *metrics) handler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(m, m.failures)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true})
}

func (*metrics) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{readyDesc, drainingDesc, registeredDesc, healthyDesc} {
		out <- desc
	}
}

func (m *metrics) Collect(out chan<- prometheus.Metric) {
	flag := func(desc *prometheus.Desc, set bool, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, map[bool]float64{true: 1}[set], labels...)
	}
	ready, _ := m.sidecar.readiness()
	flag(readyDesc, ready)
	flag(drainingDesc, m.sidecar.draining())
	m.sidecar.mu.Lock()
	defer m.sidecar.mu.Unlock()
	for _, member := range m.sidecar.members {
		registered, port := member.status.Phase == client.Registered, strconv.Itoa(int(member.Port))
		flag(registeredDesc, registered, member.TargetGroup, port)
		flag(healthyDesc, registered && model.HealthState(member.status.Health.State) == model.StateHealthy, member.TargetGroup, port)
	}
}

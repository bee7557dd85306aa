package sidecar

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/tgbroker/tgbroker/client"
	"github.com/tgbroker/tgbroker/internal/model"
)

// exposition is Prometheus's text format. Its client library would add a tenth
// to the memory of every pod's sidecar, for five series.
type exposition struct{ strings.Builder }

func (e *exposition) family(name, kind, help string) (sample func(labels string, value int)) {
	name = "tgbroker_sidecar_" + name
	fmt.Fprintf(e, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, kind)
	return func(labels string, value int) { fmt.Fprintf(e, "%s%s %d\n", name, labels, value) }
}

func bit(set bool) int {
	if set {
		return 1
	}
	return 0
}

func (s *Sidecar) serveMetrics(w http.ResponseWriter, _ *http.Request) {
	ready, _ := s.readiness()
	s.mu.Lock()
	members, failures := slices.Clone(s.members), maps.Clone(s.failures)
	s.mu.Unlock()

	var page exposition
	page.family("ready", "gauge", "1 while /readyz succeeds.")("", bit(ready))
	page.family("draining", "gauge", "1 once the drain has begun.")("", bit(s.draining()))
	forEachMember := func(sample func(string, int), holds func(client.Status) bool) {
		for _, m := range members {
			sample(fmt.Sprintf(`{target_group=%q,port="%d"}`, m.TargetGroup, m.Port), bit(m.status.Phase == client.Registered && holds(m.status)))
		}
	}
	forEachMember(page.family("registered", "gauge", "1 if the broker last said that the pod is registered."), func(client.Status) bool { return true })
	forEachMember(page.family("healthy", "gauge", "1 if the load balancer last saw the pod as healthy."), func(status client.Status) bool {
		return model.HealthState(status.Health.State) == model.StateHealthy
	})
	failed := page.family("failures_total", "counter", "Failed attempts to register, renew or deregister.")
	for _, reason := range slices.Sorted(maps.Keys(failures)) {
		failed(fmt.Sprintf("{reason=%q}", reason), failures[reason])
	}
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	fmt.Fprint(w, page.String())
}

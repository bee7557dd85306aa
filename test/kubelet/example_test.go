//go:build kubelet

package kubelet

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	core "k8s.io/api/core/v1"

	"github.com/tgbroker/tgbroker/internal/aws/awssim"
	"github.com/tgbroker/tgbroker/test/rig"
)

const (
	webPods, webReplicas = "app=web", 3
	sidecarPort          = 8081
	// appLivenessProbe is what the example advises for an app that has one.
	appLivenessProbe = `
spec:
  template:
    spec:
      containers:
        - name: web
          livenessProbe: {httpGet: {path: /healthz, port: 8080}, timeoutSeconds: 5, terminationGracePeriodSeconds: 5}
`
)

// example is deploy/examples/web.yaml. Its broker runs outside the node, as a central one does.
type example struct {
	*world
	balancer
	site   *rig.Site
	config rig.Config
}

func (w *world) testExample(t *testing.T) {
	e := &example{world: w, balancer: startBalancer(t, w.Web, sidecarPort, 0)}
	e.startBroker(t)
	shop := w.in(t, "shop")
	shop.create()
	shop.kubectl("create", "configmap", "tgbroker-ca", "--from-literal=ca.crt="+string(w.ca.PEM()))
	ownImages := strings.NewReplacer("broker-sidecar:latest", image("broker-sidecar"), "shop-web:latest", image("shop-web"))
	shop.apply(ownImages.Replace(rig.ProjectFile(t, "deploy/examples/web.yaml")))
	e.awaitServing(t, shop.awaitPods(webPods, webReplicas))

	step(t, "rollout", e.testRollout)
	step(t, "app fails its liveness probe", e.testAppLiveness)
	step(t, "sidecar fails its liveness probe", e.testSidecarLiveness)
	step(t, "broker is down during a termination", e.testBrokerDown)
	step(t, "node is lost", e.testLostNode)
}

func (e *example) startBroker(t *testing.T) {
	e.site = rig.NewSite(t, "http://"+awsAddr, e.Identity.Keys())
	e.site.Program, e.site.Addr = filepath.Join(*programsDir, "broker"), hostIP+":8443"
	certificate := e.ca.Server(exampleBrokerName)
	rig.WriteFile(t, e.site.Dir, "tls.crt", certificate.CertPEM)
	rig.WriteFile(t, e.site.Dir, "tls.key", certificate.KeyPEM)
	e.config = rig.Config{Issuers: e.cluster.Issuer("blue"), TLS: "{certFile: tls.crt, keyFile: tls.key}"}
	e.site.Start(e.config)
}

func (e *example) testRollout(t *testing.T) {
	shop := e.in(t, "shop")
	old := shop.pods(webPods)
	traffic := e.startTraffic(t)
	shop.kubectl("patch", "deployment", "web", "--patch", appLivenessProbe)
	pods := shop.awaitPods(webPods, webReplicas, old...)
	wantNoDrops(t, traffic)
	rig.Holds(t, e.group, targets(pods)...)
}

// wantOwnGracePeriod checks that the hook of a container whose probe failed did not hold it for the pod's whole grace period.
func wantOwnGracePeriod(t *testing.T, shop namespace, pod core.Pod, ended *core.ContainerStateTerminated) {
	t.Helper()
	killing := shop.event(pod.Name, "Killing")
	rig.Contains(t, killing.Message, "failed liveness probe")
	took := ended.FinishedAt.Sub(killing.LastTimestamp.Time)
	t.Logf("the container ended %v after the kubelet had begun to stop it", took)
	rig.AtMost(t, "the time to stop it", took, time.Duration(*pod.Spec.TerminationGracePeriodSeconds)*time.Second/2)
}

func (e *example) testAppLiveness(t *testing.T) {
	shop := e.in(t, "shop")
	pods, removals := shop.pods(webPods), e.Count(awssim.DeregisterTargets)
	broken := pods[0]
	traffic := e.startTraffic(t)
	rig.Get(t, http.DefaultClient, "http://"+target(broken)+"/break")
	wantOwnGracePeriod(t, shop, broken, shop.awaitRestart(broken.Name, "web"))
	e.awaitServing(t, pods)
	wantNoDrops(t, traffic)
	rig.Equal(t, "the sidecar's restarts", containerStatus(shop.pod(broken.Name), "tgbroker").RestartCount, 0)
	rig.Equal(t, "the deregistrations", e.Count(awssim.DeregisterTargets), removals)
}

func (e *example) testSidecarLiveness(t *testing.T) {
	shop := e.in(t, "shop")
	pods := shop.pods(webPods)
	frozen := pods[1]
	traffic := e.startTraffic(t)
	id := strings.TrimPrefix(containerStatus(frozen, "tgbroker").ContainerID, "containerd://")
	rig.Equal(t, "the output of freezing the sidecar", inGuest(t, "ctr --namespace k8s.io tasks kill --signal SIGSTOP "+id), "")
	wantOwnGracePeriod(t, shop, frozen, shop.awaitRestart(frozen.Name, "tgbroker"))
	e.awaitServing(t, pods)
	wantNoDrops(t, traffic)
	rig.Equal(t, "the app's restarts", containerStatus(shop.pod(frozen.Name), "web").RestartCount, 0)
}

func (e *example) testBrokerDown(t *testing.T) {
	shop := e.in(t, "shop")
	before := shop.pods(webPods)
	ending := before[2]
	traffic := e.startTraffic(t)
	e.site.Broker.Kill()
	shop.Delete(shop.Path("pods", ending.Name))
	await(t, ending.Name+" has gone", func() bool { return !shop.Exists(shop.Path("pods", ending.Name)) })

	rig.Holds(t, e.group, targets(before)...)
	during := shop.pods(webPods)
	rig.Equal(t, "the pods, with the replacement", len(during), webReplicas)
	for _, pod := range during {
		rig.Equal(t, pod.Name+" is ready", has(pod, core.PodReady), slices.Contains(names(before), pod.Name))
	}

	e.site.Start(e.config)
	e.awaitServing(t, shop.awaitPods(webPods, webReplicas))
	wantNoDrops(t, traffic)
	e.wantLapsed(t, 0, target(ending))
}

func (e *example) testLostNode(t *testing.T) {
	shop := e.in(t, "shop")
	pods := shop.awaitPods(webPods, webReplicas)
	// While no target is healthy the broker removes none, so the group gets one that is not on the node.
	const elsewhere = "elsewhere"
	server := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, elsewhere) })
	other := fmt.Sprint(hostIP, ":", sidecarPort)
	serve(t, other, server)
	e.group.Add(awssim.Target{ID: hostIP, Port: sidecarPort})
	await(t, "the other target gets traffic", func() bool { return e.reaches(elsewhere) })

	earlier := len(e.ownRemovals(t))
	disconnectNode(t)
	await(t, "Kubernetes has lost the node", func() bool { return nodeStatus(t, shop.Cluster) == core.ConditionUnknown })
	e.awaitTargets(t, other)
	e.wantLapsed(t, earlier, targets(pods)...)

	connectNode(t)
	e.awaitServing(t, pods, other)
	rig.Equal(t, "the pods once the node is back", names(shop.awaitPods(webPods, webReplicas)), names(pods))
}

func (e *example) ownRemovals(t *testing.T) []rig.AuditLine {
	return rig.OwnRemovals(rig.Audit(t, e.site.Broker.Stdout.String()))
}

// wantLapsed checks that, after that many earlier removals of its own, the broker removed exactly these targets for their lapsed leases.
func (e *example) wantLapsed(t *testing.T, earlier int, want ...string) {
	t.Helper()
	var removed []string
	await(t, "the audit log has the removals", func() bool {
		removed = nil
		for _, line := range e.ownRemovals(t)[earlier:] {
			rig.Equal(t, "the rule for "+line.String(), line.Rule, "lapsed_unhealthy")
			removed = append(removed, line.Targets...)
		}
		return len(removed) >= len(want)
	})
	rig.Equal(t, "the targets that the broker removed", slices.Sorted(slices.Values(removed)), slices.Sorted(slices.Values(want)))
}

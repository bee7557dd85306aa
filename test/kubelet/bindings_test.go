//go:build kubelet

package kubelet

import (
	"fmt"
	"testing"
	"time"

	core "k8s.io/api/core/v1"

	"github.com/tgbroker/tgbroker/internal/aws/awssim"
	"github.com/tgbroker/tgbroker/test/rig"
)

const (
	bluePods, greenPods, colourReplicas = "colour=blue", "colour=green", 2
	gate                                = "target-health.elbv2.k8s.aws/web"
	// warmUp is how long the load balancer takes to use a new target. It is longer than an old pod's
	// preStop sleep, so a rollout or a swap that did not wait for the load balancer would drop requests.
	warmUp = 25 * time.Second
)

// bindings is an app that knows nothing of the broker: its manifest has no sidecar, no hook and no readiness gate.
type bindings struct {
	*world
	balancer
}

func (w *world) testBindings(t *testing.T) {
	group := w.Sim.AddGroup(awssim.GroupSpec{Name: "store-web"})
	b := bindings{world: w, balancer: startBalancer(t, group, appPort, warmUp)}
	store := w.in(t, "store")
	store.create("tgbroker/readiness-gates=enabled", "tgbroker/drain=enabled")
	store.kubectl("create", "serviceaccount", "tgbroker")
	selectColour(store, "blue")
	store.Bind("web", group.ARN())
	await(t, "the binding is ready", func() bool { return store.Condition("targetgroupbindings", "web", "Ready") != "" })
	store.AwaitReady("web", "True")

	step(t, "readiness gates", b.testGates)
	step(t, "rollout with the injected sleep", b.testRollout)
	step(t, "selector swap", b.testSwap)

	store.Unbind("web")
	rig.Holds(t, group)
	store.kubectl("delete", "deployments", "--all")
	store.awaitPods("", 0)
}

func selectColour(store namespace, colour string) {
	store.Apply(store.Path("services", "web"), "{apiVersion: v1, kind: Service, spec: {selector: {colour: "+colour+"}, ports: [{port: 80, targetPort: 8080}]}}")
}

func deployColour(store namespace, colour string) {
	store.apply(fmt.Sprintf(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  replicas: %[2]d
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 100%%}
  selector:
    matchLabels: {colour: %[1]s}
  template:
    metadata:
      labels: {colour: %[1]s}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: web
          image: %[3]s
          readinessProbe:
            httpGet: {path: /healthz, port: 8080}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
`, colour, colourReplicas, image("shop-web")))
}

func (b bindings) testGates(t *testing.T) {
	store := b.in(t, "store")
	b.group.SetAllHealth(awssim.Unhealthy)
	deployColour(store, "blue")
	await(t, "the pods are registered", func() bool { return len(b.group.Registered()) == colourReplicas })
	for _, pod := range store.pods(bluePods) {
		rig.Equal(t, pod.Name+"'s gates", pod.Spec.ReadinessGates, []core.PodReadinessGate{{ConditionType: gate}})
		rig.AwaitText(t, func() string { return store.Condition("pods", pod.Name, gate) }, "False Target.FailedHealthChecks")
		waiting := store.pod(pod.Name)
		rig.Equal(t, pod.Name+"'s containers are ready", has(waiting, core.ContainersReady), true)
		rig.Equal(t, pod.Name+" is ready", has(waiting, core.PodReady), false)
	}

	b.group.SetAllHealth(awssim.Health{})
	for _, pod := range store.awaitPods(bluePods, colourReplicas) {
		rig.Equal(t, pod.Name+" gets traffic as soon as it is ready", b.reaches(pod.Name), true)
	}
}

func (b bindings) testRollout(t *testing.T) {
	store := b.in(t, "store")
	old := store.awaitPods(bluePods, colourReplicas)
	for _, pod := range old {
		sleep := &core.Lifecycle{PreStop: &core.LifecycleHandler{Sleep: &core.SleepAction{Seconds: 15}}}
		rig.Equal(t, pod.Name+"'s hooks", pod.Spec.Containers[0].Lifecycle, sleep)
		rig.Equal(t, pod.Name+"'s grace period", *pod.Spec.TerminationGracePeriodSeconds, 45)
	}
	traffic := b.startTraffic(t)
	store.kubectl("rollout", "restart", "deployment/blue")
	pods := store.awaitPods(bluePods, colourReplicas, old...)
	wantNoDrops(t, traffic)
	rig.Holds(t, b.group, targets(pods)...)
}

func (b bindings) testSwap(t *testing.T) {
	store := b.in(t, "store")
	deployColour(store, "green")
	green := store.awaitPods(greenPods, colourReplicas)
	traffic := b.startTraffic(t)
	selectColour(store, "green")
	b.awaitServing(t, green)
	wantNoDrops(t, traffic)
}

//go:build kubelet

package kubelet

import (
	"encoding/json"
	"net/url"
	"slices"
	"testing"

	core "k8s.io/api/core/v1"

	"github.com/tgbroker/tgbroker/test/rig"
)

// namespace reads what the kubelet reports of its pods.
type namespace struct {
	rig.Namespace
	t *testing.T
}

func (w *world) in(t *testing.T, name string) namespace {
	return namespace{Namespace: rig.Namespace{Cluster: w.cluster.For(t), Name: name}, t: t}
}

// create makes the namespace, which admits only restricted pods. A failed test ends with its pods, events and logs.
func (n namespace) create(labels ...string) {
	n.AddRestrictedNamespace(n.Name)
	for _, label := range labels {
		n.Kubectl("label", "namespace", n.Name, label)
	}
	n.t.Cleanup(func() {
		if !n.t.Failed() {
			return
		}
		n.t.Log(n.kubectl("get", "pods,events", "-o", "wide"))
		for _, pod := range n.pods("") {
			n.t.Log(n.kubectl("logs", pod.Name, "--all-containers", "--prefix", "--tail=30", "--ignore-errors"))
		}
	})
}

func (n namespace) kubectl(args ...string) string {
	n.t.Helper()
	return n.Kubectl(append([]string{"--namespace", n.Name}, args...)...)
}

func (n namespace) apply(manifest string) {
	n.t.Helper()
	n.kubectl("apply", "-f", rig.WriteFile(n.t, n.t.TempDir(), "manifest.yaml", manifest))
}

// pods includes those that are terminating.
func (n namespace) pods(selector string) []core.Pod {
	var list core.PodList
	rig.Must(n.t, json.Unmarshal([]byte(n.Get("/api/v1/namespaces/"+n.Name+"/pods?labelSelector="+url.QueryEscape(selector))), &list))
	return list.Items
}

func (n namespace) pod(name string) (pod core.Pod) {
	rig.Must(n.t, json.Unmarshal([]byte(n.Get(n.Path("pods", name))), &pod))
	return pod
}

// awaitPods waits until the selector matches exactly that many pods, all of them ready and none of them one of the old.
func (n namespace) awaitPods(selector string, count int, old ...core.Pod) (pods []core.Pod) {
	n.t.Helper()
	await(n.t, "the pods "+selector+" are ready", func() bool {
		pods = n.pods(selector)
		for _, pod := range pods {
			if pod.DeletionTimestamp != nil || !has(pod, core.PodReady) || slices.Contains(names(old), pod.Name) {
				return false
			}
		}
		return len(pods) == count
	})
	return pods
}

// awaitRestart waits until the container has ended once and is ready again, and returns how it ended.
func (n namespace) awaitRestart(pod, container string) *core.ContainerStateTerminated {
	n.t.Helper()
	var status core.ContainerStatus
	await(n.t, container+" has restarted", func() bool {
		status = containerStatus(n.pod(pod), container)
		return status.RestartCount > 0 && status.Ready
	})
	rig.Equal(n.t, "the restarts of "+container, status.RestartCount, 1)
	return status.LastTerminationState.Terminated
}

// event returns the pod's first event with that reason. There must be one.
func (n namespace) event(pod, reason string) core.Event {
	n.t.Helper()
	var list core.EventList
	selector := url.QueryEscape("involvedObject.name=" + pod + ",reason=" + reason)
	rig.Must(n.t, json.Unmarshal([]byte(n.Get("/api/v1/namespaces/"+n.Name+"/events?fieldSelector="+selector)), &list))
	if len(list.Items) == 0 {
		n.t.Fatalf("%s has no event %s", pod, reason)
	}
	return list.Items[0]
}

func has(pod core.Pod, condition core.PodConditionType) bool {
	for _, found := range pod.Status.Conditions {
		if found.Type == condition {
			return found.Status == core.ConditionTrue
		}
	}
	return false
}

func containerStatus(pod core.Pod, container string) core.ContainerStatus {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if status.Name == container {
			return status
		}
	}
	return core.ContainerStatus{}
}

func names(pods []core.Pod) (found []string) {
	for _, pod := range pods {
		found = append(found, pod.Name)
	}
	return found
}

//go:build kubelet

package kubelet

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"testing"
	"time"

	core "k8s.io/api/core/v1"

	"github.com/tgbroker/tgbroker/internal/aws/awssim"
	"github.com/tgbroker/tgbroker/test/rig"
)

const (
	appPort = 8080
	// lag is how long the load balancer goes on sending to a deregistered target. The 15 s that pods wait must cover it.
	lag = 10 * time.Second
)

// balancer is a target group with its load balancer.
type balancer struct {
	group *awssim.Group
	plane *awssim.Balancer
}

// startBalancer checks /healthz on the given port.
func startBalancer(t *testing.T, group *awssim.Group, checkPort int, warmUp time.Duration) balancer {
	plane := group.StartBalancer(awssim.BalancerSpec{
		OwnNetwork: ownNetwork, Lag: lag, WarmUp: warmUp,
		CheckEvery: 3 * time.Second, CheckPath: "/healthz", CheckPort: func(int) int { return checkPort },
	})
	t.Cleanup(plane.Close)
	return balancer{group: group, plane: plane}
}

// startTraffic sends as much as the emulated node can bear beside its other work. A request that hangs counts as dropped.
func (b balancer) startTraffic(t *testing.T) *rig.Traffic {
	return rig.StartTrafficEvery(t, http.TimeoutHandler(b.plane, 10*time.Second, "no answer"), 100*time.Millisecond)
}

// wantNoDrops goes on until every removed target has had its last request.
func wantNoDrops(t *testing.T, traffic *rig.Traffic) {
	t.Helper()
	time.Sleep(lag)
	rig.Equal(t, "the dropped requests", traffic.Stop(), 0)
}

// reaches reports whether one of a few requests is answered by that server.
func (b balancer) reaches(server string) bool {
	for range len(b.group.Registered()) {
		reply := httptest.NewRecorder()
		b.plane.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/", nil))
		if reply.Body.String() == server {
			return true
		}
	}
	return false
}

// awaitServing waits until the group has exactly these pods and other targets, and each pod answers through the load balancer.
func (b balancer) awaitServing(t *testing.T, pods []core.Pod, others ...string) {
	t.Helper()
	b.awaitTargets(t, append(targets(pods), others...)...)
	for _, pod := range pods {
		await(t, pod.Name+" gets traffic", func() bool { return b.reaches(pod.Name) })
	}
}

func (b balancer) awaitTargets(t *testing.T, want ...string) {
	t.Helper()
	slices.Sort(want)
	await(t, b.group.Name()+" has the right targets", func() bool {
		return slices.Equal(slices.Sorted(slices.Values(b.group.Registered())), want)
	})
}

func target(pod core.Pod) string { return pod.Status.PodIP + ":" + strconv.Itoa(appPort) }

func targets(pods []core.Pod) (found []string) {
	for _, pod := range pods {
		found = append(found, target(pod))
	}
	return found
}

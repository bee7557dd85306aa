package blackbox

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tgbroker/tgbroker/internal/aws/awssim"
	"github.com/tgbroker/tgbroker/test/rig"
)

// timeUntil returns how long done takes to hold. It fails the test after two minutes.
func timeUntil(w *rig.World, done func() bool) time.Duration {
	w.T.Helper()
	began := time.Now()
	for !done() {
		if time.Since(began) >= 2*time.Minute {
			w.T.Fatal("it has not happened in two minutes")
		}
		rig.Pass(50 * time.Millisecond)
	}
	return time.Since(began)
}

// repeat starts call at each interval, whether or not the earlier calls have ended.
func repeat(interval time.Duration, call func(i int)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var calls sync.WaitGroup
	calls.Go(func() {
		for i := 0; ctx.Err() == nil; i++ {
			calls.Go(func() { call(i) })
			time.Sleep(interval)
		}
	})
	return func() {
		cancel()
		calls.Wait()
	}
}

func healthyAfterTwoSeconds(w *rig.World) {
	w.Sim.Configure(func(o *awssim.Options) { o.Latency, o.HealthyAfter = awsLatency, 2*time.Second })
}

// timeToReady starts a pod in the group, and returns how long it takes to see its target healthy.
func timeToReady(w *rig.World, group *awssim.Group) time.Duration {
	return rig.Timed(func() {
		pod := w.Pod("new-in-" + group.Name())
		pod.Register(group.ARN(), "10.0.7.7").Want("REGISTERED")
		watcher := pod.Watch(group.ARN(), "10.0.7.7")
		timeUntil(w, func() bool { return watcher.Picture()["10.0.7.7:80"].GetState() == "healthy" })
	})
}

func timeToRemoveADeadTarget(w *rig.World, group *awssim.Group) time.Duration {
	rig.AddBystander(group)
	w.Pod("dead").Leasing(ttl).Register(group.ARN(), "10.0.7.8").Want("REGISTERED")
	group.SetHealth("10.0.7.8", 80, awssim.TimedOut)
	rig.Pass(ttl)
	return timeUntil(w, func() bool { return !group.Has("10.0.7.8", 80) })
}

func timeToHealDrift(w *rig.World, group *awssim.Group) time.Duration {
	w.Pod("drifting").Register(group.ARN(), "10.0.7.9").Want("REGISTERED")
	w.Operator().List(group.ARN())
	group.Remove(awssim.Target{ID: "10.0.7.9"})
	return timeUntil(w, func() bool { return group.Has("10.0.7.9", 80) })
}

func timeToRetryARemoval(w *rig.World, group *awssim.Group) time.Duration {
	pod := w.Pod("leaving")
	pod.Register(group.ARN(), "10.0.7.10").Want("REGISTERED")
	rig.Pass(12 * time.Second)
	w.Sim.Inject(awssim.Fault{Match: awssim.Filter{Action: awssim.DeregisterTargets}, Refuse: serverFault, Times: 3})
	pod.Deregister(group.ARN(), "10.0.7.10").WantError("ELB_UNREACHABLE", "keeps trying")
	return timeUntil(w, func() bool { return !group.Has("10.0.7.10", 80) })
}

var serverFault = awssim.Refusal{Code: "InternalFailure", Status: 500}

func TestOneCarelessReaderDelaysNothingElseInItsAccount(t *testing.T) {
	t.Run("with a grant by name", func(t *testing.T) { testOneCarelessReader(t, rig.DefaultGrants) })
	t.Run("with a grant by tag", func(t *testing.T) { testOneCarelessReader(t, grantByTag) })
}

func testOneCarelessReader(t *testing.T, grants string) {
	measures := []struct {
		what string
		time func(*rig.World, *awssim.Group) time.Duration
	}{
		{"a pod turns ready", timeToReady}, {"a dead target goes", timeToRemoveADeadTarget},
		{"drift heals", timeToHealDrift}, {"a removal is retried", timeToRetryARemoval},
	}
	type carelessCall func(pod *rig.Client, group *awssim.Group, i int)
	timesBeside := func(t *testing.T, call carelessCall) (times []time.Duration) {
		rig.Run(t, func(w *rig.World) {
			healthyAfterTwoSeconds(w)
			groups := w.AddGroups(rig.Shop, 30+len(measures))
			for _, group := range groups {
				group.SetTags(map[string]string{"team": "shop"})
			}
			w.Start(rig.Config{Grants: grants, Extra: "resyncInterval: 10s"})
			careless := w.Pod("careless").Within(10 * time.Second)
			defer repeat(time.Second/15, func(i int) { call(careless, groups[i%30], i) })()
			rig.Pass(20 * time.Second)
			for i, measure := range measures {
				times = append(times, measure.time(w, groups[30+i]))
			}
			rig.Equal(w.T, "throttled calls", throttled(w), 0)
		})
		return times
	}
	alone := timesBeside(t, func(*rig.Client, *awssim.Group, int) {})
	const misspelt = rig.Shop + "/us-east-1/shop-wbe"
	for name, call := range map[string]carelessCall{
		"it lists 30 groups in turn":       func(pod *rig.Client, group *awssim.Group, _ int) { pod.TryList(group.ARN()) },
		"it registers on a misspelt group": func(pod *rig.Client, _ *awssim.Group, _ int) { pod.Register(misspelt, "10.0.1.5") },
		"it misspells anew each time":      func(pod *rig.Client, _ *awssim.Group, i int) { pod.Register(fmt.Sprint(misspelt, i), "10.0.1.5") },
	} {
		t.Run(name, func(t *testing.T) {
			for i, took := range timesBeside(t, call) {
				t.Logf("%s in %v, and in %v alone", measures[i].what, took, alone[i])
				rig.AtMost(t, "the time until "+measures[i].what, took, alone[i]+3*time.Second)
			}
		})
	}
}

func TestACallerWithManyReadsQueuedDoesNotHoldUpAnother(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		withLatency(w)
		groups := w.AddGroups(rig.Shop, 200)
		w.Start(rig.Config{})
		busy := w.Pod("busy")
		flood := rig.Background(func() time.Duration {
			return rig.Timed(func() { rig.Together(200, func(i int) { busy.TryList(groups[i].ARN()).Want() }) })
		})
		rig.Pass(3 * time.Second)
		for _, group := range []*awssim.Group{w.Web, groups[50], groups[100], groups[199]} {
			rig.AtMost(w.T, "another caller's List", rig.Timed(func() { w.Pod("other").List(group.ARN()) }), 500*time.Millisecond)
		}
		rig.Pass(9 * time.Second)
		rig.AtMost(w.T, "the longest wait", 10, w.Metric("tgbroker_read_wait_seconds", `priority="urgent"`, rig.Shop))
		flood()
		rig.Equal(w.T, "warnings", strings.Count(w.Log.String(), "reads are waiting long"), 1)
		rig.Contains(w.T, w.Log.String(), "busiest_caller")
		rig.Equal(w.T, "the longest wait afterwards", w.Metric("tgbroker_read_wait_seconds"), 0)
	})
}

func TestWatchedGroupsThatDoNotChangeLeaveHalfTheBudget(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		healthyAfterTwoSeconds(w)
		groups := w.AddGroups(rig.Shop, 300)
		w.Start(rig.Config{})
		rig.Together(len(groups), func(i int) {
			time.Sleep(time.Duration(i) * 300 * time.Millisecond)
			pod := w.Pod(fmt.Sprint("old-", i))
			pod.Register(groups[i].ARN(), "10.0.1.5").Want("REGISTERED")
			pod.Watch(groups[i].ARN(), "10.0.1.5").End().Want()
		})
		rig.Pass(time.Minute)
		w.Sim.ResetCalls()
		from := time.Now()
		rig.Pass(3 * time.Minute)
		var longestGap time.Duration
		for _, group := range groups {
			readAt := from
			for _, call := range w.Sim.Calls(awssim.Filter{Group: group}) {
				longestGap, readAt = max(longestGap, call.Time.Sub(readAt)), call.Time
			}
			longestGap = max(longestGap, time.Since(readAt))
		}
		w.T.Logf("%.1f calls a second, and at most %v between two reads of a group", float64(w.Calls())/180, longestGap)
		rig.AtMost(w.T, "calls in three minutes", w.Calls(), 180*5+1)
		rig.AtMost(w.T, "the longest time between two reads of a group", longestGap, 75*time.Second)

		// Most of these groups have a routine read queued, far from its turn.
		for _, group := range []*awssim.Group{w.Web, groups[0], groups[100], groups[200]} {
			took := timeToReady(w, group)
			w.T.Logf("ready in %s after %v", group.Name(), took)
			rig.AtMost(w.T, "the time until a pod is ready", took, 2*time.Second+2*time.Second)
		}
		rig.AtMost(w.T, "the time from a lapse to the removal", timeToRemoveADeadTarget(w, groups[150]), 2*time.Second)
		rig.AtMost(w.T, "the time until a removal is retried", timeToRetryARemoval(w, groups[250]), 5*time.Second)
		rig.Equal(w.T, "throttled calls", throttled(w), 0)
	})
}

func TestAWatcherOfManyChangingGroupsDoesNotSlowAPodsPolls(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		healthyAfterTwoSeconds(w)
		groups := w.AddGroups(rig.Shop, 100)
		w.Start(rig.Config{})
		dashboard := w.Operator()
		for _, group := range groups {
			w.Pod("stuck").Register(group.ARN(), "10.0.1.5").Want("REGISTERED")
			group.SetHealth("10.0.1.5", 80, awssim.TimedOut)
			dashboard.Watch(group.ARN())
		}
		rig.Pass(10 * time.Second)

		pod := w.Pod("new")
		pod.Register(w.Web.ARN(), "10.0.7.7").Want("REGISTERED")
		watcher := pod.Watch(w.Web.ARN(), "10.0.7.7")
		rig.Pass(500 * time.Millisecond)
		dashboard.Watch(w.Web.ARN())
		took := timeUntil(w, func() bool { return watcher.Picture()["10.0.7.7:80"].GetState() == "healthy" })
		rig.AtMost(w.T, "the time until the pod is ready", took, 2*time.Second+time.Second)
	})
}

func TestOneCallersEndlessWritesDoNotHoldBackAnothers(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		withLatency(w)
		groups := w.AddGroups(rig.Shop, 80)
		w.Start(rig.Config{})
		// Its calls queue nothing, so no write may wait for them either.
		rehearsing := w.Pod("rehearsing").DryRun()
		defer repeat(time.Second/10, func(int) { rehearsing.Register(w.Web.ARN(), "10.0.3.5") })()
		restless := w.Pod("restless").Within(5 * time.Minute)
		end := time.Now().Add(90 * time.Second)
		churn := rig.Background(func() time.Duration {
			return rig.Timed(func() {
				rig.Together(len(groups), func(i int) {
					for time.Now().Before(end) {
						restless.Register(groups[i].ARN(), "10.0.1.5").Want("REGISTERED")
						restless.Deregister(groups[i].ARN(), "10.0.1.5").Want("DEREGISTERED")
					}
				})
			})
		})
		var longest time.Duration
		for i := 0; time.Until(end) > 10*time.Second; i++ {
			rig.Pass(3100 * time.Millisecond)
			pod, group := w.Pod(fmt.Sprint("other-", i)), []*awssim.Group{w.Web, groups[i]}[i%2]
			longest = max(longest, rig.Timed(func() { pod.Register(group.ARN(), "10.0.2.5").Want("REGISTERED") }))
			rig.Pass(1300 * time.Millisecond)
			longest = max(longest, rig.Timed(func() { pod.Deregister(group.ARN(), "10.0.2.5").Want("DEREGISTERED") }))
		}
		w.T.Logf("the longest write took %v", longest)
		rig.AtMost(w.T, "another pod's longest write", longest, time.Second)
		churn()
	})
}

func TestABurstOfSeparatePodsIsMerged(t *testing.T) {
	for window, writes := range map[time.Duration]int{time.Second: 58, 4 * time.Second: 80} {
		rig.Run(t, func(w *rig.World) {
			withLatency(w)
			groups := w.AddGroups(rig.Shop, 50)
			w.Start(rig.Config{})
			pods := make([]*rig.Client, 1000)
			arrivals := make([]time.Duration, len(pods))
			random := rand.New(rand.NewPCG(1, 2))
			for i := range pods {
				pods[i] = w.Pod(fmt.Sprint(i))
				arrivals[i] = time.Duration(random.Int64N(int64(window)))
			}
			took := rig.Timed(func() {
				rig.Together(len(pods), func(i int) {
					time.Sleep(arrivals[i])
					pods[i].Register(groups[i%50].ARN(), rig.IP(i)).Want("REGISTERED")
				})
			})
			w.T.Logf("a burst within %v took %v and %d writes", window, took, w.Writes())
			rig.AtMost(w.T, "writes", w.Writes(), writes)
		})
	}
}

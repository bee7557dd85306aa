package blackbox

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/status"

	"github.com/tgbroker/tgbroker/internal/aws/awssim"
	"github.com/tgbroker/tgbroker/test/rig"
)

const grantByTag = `
  - {name: tagged, callers: ["blue:system:serviceaccount:shop:*"], actions: [register, list], targetGroups: ["*"], targetGroupTags: {team: shop}, cidrs: [10.0.0.0/8]}` + rig.OperatorGrant

func TestASuspendedAccountBacksOffAndDelaysNoOther(t *testing.T) {
	for name, suspend := range map[string]func(w *rig.World) *awssim.Injection{
		"STS refuses": func(w *rig.World) *awssim.Injection {
			w.Sim.ExpireSessions()
			return w.Sim.Inject(awssim.Fault{Match: awssim.Filter{Service: awssim.STS, Account: rig.Shop}, Refuse: awssim.Refusal{Code: "AccessDenied", Status: 403}})
		},
		"ELB refuses": func(w *rig.World) *awssim.Injection {
			return w.Sim.Inject(awssim.Fault{Match: awssim.Filter{Service: awssim.ELB, Account: rig.Shop}, Refuse: awssim.Refusal{Code: "AccessDenied", Status: 403}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, func(w *rig.World) {
				withLatency(w)
				groups, elsewhere := w.AddGroups(rig.Shop, 800), w.AddGroups(rig.Other, 1)[0]
				w.Start(rig.Config{Extra: "awsBudget: {writesPerSecond: 1000, writeBurst: 1000, callsPerSecond: 2000, callBurst: 2000}"})
				w.Sim.Configure(func(o *awssim.Options) { o.Limits = awssim.Limits{Off: true} })
				pod := w.Pod("a").Leasing(ttl)
				rig.Together(len(groups), func(i int) { pod.Register(groups[i].ARN(), "10.0.1.5").Want("REGISTERED") })
				w.Sim.Configure(func(o *awssim.Options) { o.Limits = awssim.Limits{} })
				w.Reload(rig.Config{})
				suspension := suspend(w)
				rig.Pass(2 * ttl)

				lines, calls := strings.Count(w.Log.String(), "\n"), suspension.Hits()
				rig.Pass(time.Minute)
				lines, calls = strings.Count(w.Log.String(), "\n")-lines, suspension.Hits()-calls
				late := timeToRemoveADeadTarget(w, elsewhere)
				w.T.Logf("%d log lines and %d calls a minute; another account's removal took %v", lines, calls, late)
				rig.AtMost(w.T, "log lines in a minute", lines, 5)
				rig.AtMost(w.T, "calls in a minute", calls, 10)
				rig.AtMost(w.T, "the time from a lapse elsewhere to the removal", late, 200*time.Millisecond)
				rig.Equal(w.T, "failing lanes", []float64{w.Metric("tgbroker_lane_failing", rig.Shop), w.Metric("tgbroker_lane_failing", rig.Other)}, []float64{1, 0})

				suspension.Remove()
				w.Sim.ResetCalls()
				rig.Pass(30 * time.Second)
				rig.Equal(w.T, "failing lanes after the suspension", w.Metric("tgbroker_lane_failing"), 0)
				rig.AtMost(w.T, "reads after the suspension", 100, w.Count(awssim.DescribeTargetHealth))
			})
		})
	}
}

func TestAReadFromJustBeforeALapseDoesNotDelayTheRemoval(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		rig.AddBystander(w.Web)
		w.Start(rig.Config{})
		lease(w, "10.0.1.5")
		w.Web.SetHealth("10.0.1.5", 80, awssim.TimedOut)
		rig.Pass(ttl - 300*time.Millisecond)
		w.Operator().List(w.Web.ARN())
		rig.Pass(time.Second)
		rig.Holds(w.T, w.Web, rig.Bystander)
	})
}

func TestAMissingGroupIsRememberedBriefly(t *testing.T) {
	for reason, grants := range map[string]string{"TARGET_GROUP_NOT_FOUND": rig.DefaultGrants, "POLICY_DENIED": grantByTag} {
		rig.Run(t, func(w *rig.World) {
			withLatency(w)
			w.Start(rig.Config{Grants: grants})
			pod, name := w.Pod("a"), rig.Shop+"/us-east-1/shop-new"
			for range 150 {
				pod.Register(name, "10.0.1.5").WantError(reason)
				rig.Pass(time.Second / 15)
			}
			rig.AtMost(w.T, "calls to ELB in 10 s", w.Sim.Count(awssim.Filter{Service: awssim.ELB}), 12)
			w.Sim.AddGroup(awssim.GroupSpec{Name: "shop-new", Tags: map[string]string{"team": "shop"}})
			rig.Pass(2 * time.Second)
			pod.Register(name, "10.0.1.5").Want("REGISTERED")
		})
	}
}

func TestARepeatedRefusalLooksTheSameForAMissingGroup(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		withLatency(w)
		w.Start(rig.Config{Grants: grantByTag})
		pod := w.Pod("a")
		w.Operator().List(w.AddGroups(rig.Shop, 1)[0].ARN()) // So that neither name pays for the session.
		var times [2][]time.Duration
		for i, name := range []string{rig.Name(w.Web), rig.Shop + "/us-east-1/shop-none"} {
			for range 3 {
				times[i] = append(times[i], rig.Timed(func() { pod.Register(name, "10.0.1.5").WantError("POLICY_DENIED") }))
			}
		}
		rig.Equal(w.T, "the times of the refusals", times[1], times[0])
	})
}

func TestAFailureToReadTagsLooksTheSameForAMissingGroup(t *testing.T) {
	requestIDs := regexp.MustCompile(`request [0-9a-z-]{20,}`)
	describeTags := awssim.Filter{Action: awssim.DescribeTags}
	for name, fault := range map[string]awssim.Fault{
		"ELB fails":     {Match: describeTags, Refuse: serverFault},
		"ELB is silent": {Match: describeTags, Effect: awssim.Hang},
		"IAM denies":    {Match: describeTags, Refuse: awssim.Refusal{Code: "AccessDenied", Status: 403}},
	} {
		t.Run(name, func(t *testing.T) {
			var answers []string
			for _, exists := range []bool{true, false} {
				rig.Run(t, func(w *rig.World) {
					if exists {
						w.Sim.AddGroup(awssim.GroupSpec{Name: "secret"})
					}
					w.Start(rig.Config{Grants: grantByTag})
					w.Sim.Inject(fault)
					err := w.Pod("a").Register(rig.Shop+"/us-east-1/secret", "10.0.1.5").Err
					answers = append(answers, requestIDs.ReplaceAllString(status.Convert(err).Message(), ""))
				})
			}
			rig.Equal(t, "the answer for a missing group", answers[1], answers[0])
		})
	}
}

func TestDeadTargetsGoWhileTagsCannotBeRead(t *testing.T) {
	for name, drift := range map[string]bool{"nothing else is wrong": false, "a repair needs the tags": true} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, func(w *rig.World) {
				rig.AddBystander(w.Web)
				w.Web.SetTags(map[string]string{"team": "shop"})
				w.Start(rig.Config{Grants: grantByTag, Extra: "resyncInterval: 10m"})
				w.Pod("drifting").Register(w.Web.ARN(), "10.0.1.4").Want("REGISTERED")
				dead := []string{"10.0.1.5", "10.0.1.6", "10.0.1.7"}
				const leaseTTL, gap = time.Minute, 3 * time.Second
				firstLapse := time.Now().Add(leaseTTL)
				for _, ip := range dead {
					w.Pod(ip).Leasing(leaseTTL).Register(w.Web.ARN(), ip).Want("REGISTERED")
					w.Web.SetHealth(ip, 80, awssim.TimedOut)
					rig.Pass(gap)
				}
				w.Sim.Inject(awssim.Fault{Match: awssim.Filter{Action: awssim.DescribeTags}, Effect: awssim.Hang})
				if drift {
					w.Web.Remove(awssim.Target{ID: "10.0.1.4"})
				}
				rig.Pass(time.Until(firstLapse))
				for i, ip := range dead {
					timeUntil(w, func() bool { return !w.Web.Has(ip, 80) })
					rig.AtMost(w.T, "the time from the lapse to the removal of "+ip, time.Since(firstLapse)-time.Duration(i)*gap, 2*time.Second)
				}
			})
		})
	}
}

func TestSweepsActOnTagsThatAreSlowToRead(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		w.Web.SetTags(map[string]string{"team": "shop"})
		w.Start(rig.Config{Grants: grantByTag})
		w.Pod("a").Register(w.Web.ARN(), "10.0.1.5").Want("REGISTERED")
		w.Sim.Inject(awssim.Fault{Match: awssim.Filter{Action: awssim.DescribeTags}, Latency: 2 * time.Second})
		w.Web.Remove(awssim.Target{ID: "10.0.1.5"})
		rig.Pass(time.Minute)
		rig.Holds(w.T, w.Web, "10.0.1.5:80")
		w.Web.SetTags(nil)
		rig.Pass(2 * time.Minute)
		rig.Contains(w.T, w.Log.String(), "claims are no longer covered by any grant")
	})
}

func TestUnfinishedWritesDoNotWaitForReads(t *testing.T) {
	for _, restart := range []bool{false, true} {
		rig.Run(t, func(w *rig.World) {
			w.Web.SetTags(map[string]string{"team": "shop"})
			w.Start(rig.Config{Grants: grantByTag, Extra: "resyncInterval: 5s"})
			pod := w.Pod("a")
			pod.Register(w.Web.ARN(), "10.0.1.5").Want("REGISTERED")
			outage := w.Sim.Inject(awssim.Fault{Match: awssim.Filter{Writes: true}, Refuse: serverFault})
			pod.Deregister(w.Web.ARN(), "10.0.1.5").WantError("ELB_UNREACHABLE", "keeps trying")
			pod.Register(w.Web.ARN(), "10.0.1.6").WantError("ELB_UNREACHABLE", "keeps trying")
			w.Sim.Inject(awssim.Fault{Match: awssim.Filter{Action: awssim.DescribeTargetHealth}, Effect: awssim.Hang})
			silentTags := w.Sim.Inject(awssim.Fault{Match: awssim.Filter{Action: awssim.DescribeTags}, Effect: awssim.Hang})
			rig.Pass(40 * time.Second)
			outage.Remove()
			if restart {
				w.Restart()
				rig.Pass(time.Second)
			} else {
				rig.Pass(6 * time.Second)
			}
			// The removal is done. Without recent tags, the broker cannot know that the registration is allowed.
			rig.Holds(w.T, w.Web)
			silentTags.Remove()
			rig.Pass(6 * time.Second)
			rig.Holds(w.T, w.Web, "10.0.1.6:80")
		})
	}
}

func TestAnUnfinishedRegistrationGoesByTheTagsAfterAnOutage(t *testing.T) {
	for name, c := range map[string]struct {
		team       string
		sweepsFail bool
		want       []string
	}{
		"the tag is revoked, and no sweep sees that": {team: "another", sweepsFail: true},
		"the tag stays, and sweeps fail":             {team: "shop", sweepsFail: true, want: []string{"10.0.1.5:80"}},
		"the tag stays, and no sweep is due":         {team: "shop", want: []string{"10.0.1.5:80"}},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, func(w *rig.World) {
				w.Web.SetTags(map[string]string{"team": "shop"})
				w.Start(rig.Config{Grants: grantByTag, Extra: "resyncInterval: 1h"})
				writes := w.Sim.Inject(awssim.Fault{Match: awssim.Filter{Writes: true}, Refuse: serverFault})
				w.Pod("a").Register(w.Web.ARN(), "10.0.1.5").WantError("ELB_UNREACHABLE", "keeps trying")
				tags := w.Sim.Inject(awssim.Fault{Match: awssim.Filter{Action: awssim.DescribeTags}, Refuse: serverFault})
				if c.sweepsFail {
					w.Sim.Inject(awssim.Fault{Match: awssim.Filter{Action: awssim.DescribeTargetHealth}, Refuse: serverFault})
				}
				rig.Pass(10 * time.Minute)
				w.Web.SetTags(map[string]string{"team": c.team})
				rig.Pass(10 * time.Minute)
				writes.Remove()
				tags.Remove()
				rig.Pass(35 * time.Second)
				rig.Holds(w.T, w.Web, c.want...)
			})
		})
	}
}

func TestSweepsOfSecurityGroupsLeaveHalfOfEC2sBudgetToCallers(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		g, a := walled(w, rig.Config{})
		var groups []string
		for i := range 30 {
			ip := fmt.Sprint("10.0.3.", i+1)
			g.VPC().AddInterface(awssim.InterfaceSpec{Addresses: []string{ip}, Groups: []*awssim.SecurityGroup{g.VPC().AddSecurityGroup()}})
			groups = append(groups, w.AddNeighbour(g, fmt.Sprint("shop-", i)).ARN())
			a.Register(groups[i], ip).Want("REGISTERED")
			a.Open(groups[i], rig.From(subnets, 8080)).Want("REGISTERED")
		}
		w.Reload(rig.Config{Grants: rig.IngressGrant, Extra: "resyncInterval: 2s\nec2Budget: {callsPerSecond: 4, callBurst: 8}"})
		rig.Pass(20 * time.Second)
		w.Sim.ResetCalls()
		rig.Pass(20 * time.Second)
		rig.AtMost(w.T, "calls to EC2 in 20 s", w.Sim.Count(awssim.Filter{Service: awssim.EC2}), 20*2+1)
		// A sweep has this security group's lock while it waits for its turn.
		took := rig.Timed(func() { a.Open(groups[7], rig.From(subnets, 8080), rig.From(subnets, 8081)).Want("REGISTERED") })
		w.T.Logf("a new rule took %v", took)
		rig.AtMost(w.T, "the time for a new rule", took, time.Second)
	})
}

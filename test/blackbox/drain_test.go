package blackbox

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tgbroker/tgbroker/internal/authn/authntest"
	"github.com/tgbroker/tgbroker/internal/aws/awssim"
	pb "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
	"github.com/tgbroker/tgbroker/test/rig"
)

// moment is enough for a drain to read a group and write to it. recheck outlasts a blocked drain's wait for its next read.
const (
	moment  = 2 * time.Second
	recheck = 12 * time.Second
)

// twoClusters is a running broker whose targets are healthy as soon as they are registered.
// Blue's addresses begin with 10.0.1, and green's with 10.0.2.
type twoClusters struct {
	*rig.World
	operator, blue, green *rig.Client
}

func clusterPod(w *rig.World, issuer *authntest.Issuer, name string) *rig.Client {
	return w.PodOf(issuer, authntest.Pod{Namespace: "shop", ServiceAccount: "web", Name: name})
}

func startTwoClusters(w *rig.World, config rig.Config) twoClusters {
	w.Sim.Configure(func(o *awssim.Options) { o.HealthyAfter = awssim.Instant })
	w.Start(config)
	return twoClusters{World: w, operator: w.Operator(), blue: clusterPod(w, w.Blue, "blue"), green: clusterPod(w, w.Green, "green")}
}

// blues and greens return the targets from the first to the last, counted from 1.
func blues(first, last int) []string  { return numbered("10.0.1", first, last) }
func greens(first, last int) []string { return numbered("10.0.2", first, last) }

func numbered(network string, first, last int) (targets []string) {
	for i := first; i <= last; i++ {
		targets = append(targets, fmt.Sprintf("%s.%d:80", network, i))
	}
	return targets
}

// fill registers that many targets of each cluster in the group.
func (c twoClusters) fill(group *awssim.Group, blue, green int) {
	c.T.Helper()
	if blue > 0 {
		c.blue.Register(group.ARN(), blues(1, blue)...).Want("REGISTERED")
	}
	if green > 0 {
		c.green.Register(group.ARN(), greens(1, green)...).Want("REGISTERED")
	}
}

func drainOfBlue() *pb.DrainRequest { return &pb.DrainRequest{Name: "blue-out", Cluster: "blue"} }

// drainBlue returns once the drain has had time to work.
func (c twoClusters) drainBlue(percent int32, floor string) {
	c.T.Helper()
	req := drainOfBlue()
	req.Percent, req.MinHealthy = percent, floor
	c.operator.Drain(req)
	rig.Pass(moment)
}

func (c twoClusters) undrainBlue() {
	c.T.Helper()
	c.operator.Undrain("blue-out")
	rig.Pass(moment)
}

func (c twoClusters) wantProgress(want string, whyBlocked ...string) {
	c.T.Helper()
	got := c.operator.Drains()["blue-out"]
	rig.Equal(c.T, "the progress", rig.Progress(got), want)
	rig.Contains(c.T, fmt.Sprint(got), whyBlocked...)
}

func (c twoClusters) wantInWeb(targets ...[]string) {
	c.T.Helper()
	rig.Holds(c.T, c.Web, slices.Concat(targets...)...)
}

func TestADrainHoldsAClusterOutOfEveryAccountAndUndrainPutsItBack(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		c, other := startTwoClusters(w, rig.Config{}), w.AddGroups(rig.Other, 1)[0]
		c.fill(w.Web, 3, 3)
		c.fill(other, 2, 2)
		rig.AddBystander(w.Web)
		c.green.Register(w.Web.ARN(), "10.0.1.3").Want("REGISTERED")
		watcher := c.operator.Watch(w.Web.ARN())
		w.Sim.ResetCalls()

		preview := c.operator.DryRun().Drain(drainOfBlue())
		rig.Equal(w.T, "the dry run", rig.Progress(preview), "4 matching: 4 leaving")
		rig.Equal(w.T, "the healthy targets that it would leave in the first group", preview.GetGroups()[0].GetHealthy(), 5)
		rig.Contains(w.T, fmt.Sprint(preview.GetWarnings()), "1 of the targets stay, as they also have live claims")
		rig.Pass(time.Minute)
		rig.Equal(w.T, "drains and writes after a dry run", len(c.operator.Drains())+w.Writes(), 0)

		c.operator.Noting("upgrade").Drain(drainOfBlue())
		rig.Pass(moment)
		c.wantInWeb(blues(3, 3), greens(1, 3), []string{rig.Bystander})
		rig.Holds(w.T, other, greens(1, 2)...)
		rig.Equal(w.T, "writes", w.Writes(), 2)
		c.wantProgress("4 matching: 4 out")

		_, renewed := c.blue.Renew(w.Web.ARN())
		for where, status := range map[string]*pb.TargetStatus{"List": c.operator.List(w.Web.ARN())["10.0.1.1:80"], "Watch": watcher.Picture()["10.0.1.1:80"], "Renew": renewed["10.0.1.1:80"]} {
			rig.Equal(w.T, "the drain in "+where, status.GetDrain().GetName()+": "+status.GetDrain().GetNote(), "blue-out: upgrade")
		}
		c.operator.Diagnose(w.Web.ARN(), "10.0.1.1").WantOnly("claims", "blue-out", "upgrade", "broker undrain blue-out")
		rig.Equal(w.T, "the metric", w.Metric("tgbroker_drain_targets", `drain="blue-out"`, `state="held_out"`), 4)

		rig.Pass(10 * time.Minute)
		rig.Equal(w.T, "writes, once drift would have been repaired", w.Writes(), 2)
		rig.Equal(w.T, "a dry run of the end", rig.Progress(c.operator.DryRun().Undrain("blue-out")), "0 matching: 4 returning")
		c.wantProgress("4 matching: 4 out")
		c.undrainBlue()
		c.wantInWeb(blues(1, 3), greens(1, 3), []string{rig.Bystander})
		rig.Equal(w.T, "writes in all", w.Writes(), 4)
		rig.Equal(w.T, "drains", len(c.operator.Drains()), 0)
		rig.Equal(w.T, "the drain in Watch", watcher.Picture()["10.0.1.1:80"].GetDrain().GetName(), "")
		rig.Equal(w.T, "ending it again finds a drain", c.operator.Undrain("blue-out") != nil, false)

		var story []string
		for _, line := range w.Audit() {
			if line.Drain == "blue-out" && line.TargetGroup != other.ARN() {
				story = append(story, strings.TrimSpace(line.String()+" "+line.Rule))
			}
		}
		rig.Equal(w.T, "the audit log", story, []string{
			"token:operator drain [] VALID", "token:operator drain [] STORED", "tgbroker hold_out [10.0.1.1:80 10.0.1.2:80] DEREGISTERED drained",
			"token:operator undrain [] VALID", "token:operator undrain [] ENDED", "tgbroker put_back [10.0.1.1:80 10.0.1.2:80] REGISTERED",
		})
	})
}

func TestADrainCatchesPodsThatArriveLater(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		c := startTwoClusters(w, rig.Config{})
		c.fill(w.Web, 0, 6)
		early := c.operator.Noting("not yet").Drain(drainOfBlue())
		rig.Contains(w.T, fmt.Sprint(early.GetWarnings()), "matches no target now")
		w.Sim.ResetCalls()

		rig.Equal(w.T, "the drain in a dry run", c.blue.DryRun().Register(w.Web.ARN(), "10.0.1.1").Want("VALID").Results[0].GetDrain().GetName(), "blue-out")
		rig.Equal(w.T, "the note", c.blue.Register(w.Web.ARN(), "10.0.1.1").Want("DRAINED").Results[0].GetDrain().GetNote(), "not yet")
		controller := c.blue.As("binding").Leasing(ttl)
		for range 5 {
			reply, _ := controller.Sync(w.Web.ARN(), blues(2, 3)...)
			reply.Want("DRAINED")
			rig.Pass(ttl / 2)
		}
		rig.Equal(w.T, "writes", w.Writes(), 0)
		rig.Equal(w.T, "audit lines of Sync", strings.Count(w.Stdout.String(), `"action":"sync"`), 1)
		rig.Equal(w.T, "the claim is pending", c.operator.Claims(w.Web.ARN(), "10.0.1.2:80")[0].GetPending(), false)

		c.green.Register(w.Web.ARN(), "10.0.1.1").Want("REGISTERED")
		c.wantInWeb(greens(1, 6), blues(1, 1))
		c.green.Deregister(w.Web.ARN(), "10.0.1.1").Want("STILL_CLAIMED")
		controller.Deregister(w.Web.ARN(), "10.0.1.3").Want("DEREGISTERED")
		rig.Pass(moment)
		c.wantInWeb(greens(1, 6))
		c.undrainBlue()
		c.wantInWeb(greens(1, 6), blues(1, 2))
	})
}

func TestABlockedDrainLetsNewPodsJoinAndGoesOnOnceCapacityArrives(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		c := startTwoClusters(w, rig.Config{})
		c.fill(w.Web, 5, 0)
		c.drainBlue(100, "")
		c.wantInWeb(blues(4, 5))
		c.wantProgress("5 matching: 3 out, 2 blocked", "keeps 2 healthy targets, and needs 2")
		rig.Equal(w.T, "blocked groups", w.Metric("tgbroker_drain_groups", `state="blocked"`), 1)

		// The new pod must not be taken out while it starts, and then replaces the oldest.
		w.Web.SetHealth("10.0.1.6", 80, awssim.Unhealthy)
		c.blue.Register(w.Web.ARN(), "10.0.1.6").Want("REGISTERED")
		rig.Pass(recheck)
		c.wantInWeb(blues(4, 6))
		w.Web.SetHealth("10.0.1.6", 80, awssim.Healthy)
		rig.Pass(recheck)
		c.wantInWeb(blues(5, 6))

		w.Web.Add(awssim.Target{ID: "10.0.2.1"}, awssim.Target{ID: "10.0.2.2"}, awssim.Target{ID: "10.0.2.3"})
		rig.Pass(recheck)
		c.wantInWeb(greens(1, 3))
		c.wantProgress("6 matching: 6 out")

		w.Web.SetHealth("10.0.2.1", 80, awssim.Unhealthy)
		rig.Pass(2 * time.Minute)
		c.wantInWeb(greens(1, 3))
		rig.Equal(w.T, "groups below their floor", w.Metric("tgbroker_drain_groups", `state="below_floor"`), 1)
		rig.Contains(w.T, fmt.Sprint(c.operator.Status(0).GetAttention()), "below_floor", "2 are healthy, and the floor is 3")
	})
}

func TestAHigherPercentageOnlyAddsToTheChoice(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		c := startTwoClusters(w, rig.Config{})
		c.fill(w.Web, 7, 7)
		for _, step := range []struct{ percent, out int }{{10, 0}, {25, 1}, {50, 3}, {100, 7}, {50, 3}, {75, 5}} {
			c.drainBlue(int32(step.percent), "")
			c.wantInWeb(blues(step.out+1, 7), greens(1, 7))
			w.Restart()
			rig.Pass(moment)
			c.wantProgress(strings.TrimSuffix(fmt.Sprintf("7 matching: %d out", step.out), ": 0 out"))
		}
	})
}

func TestDrainsShareOneFloorAndOnlyTheLastOnePutsATargetBack(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		c := startTwoClusters(w, rig.Config{})
		c.fill(w.Web, 5, 5)
		rig.Together(2, func(i int) {
			c.operator.Drain(&pb.DrainRequest{Name: fmt.Sprint("d", i), Cluster: []string{"blue", "green"}[i], MinHealthy: []string{"1", "4"}[i]})
		})
		rig.Pass(recheck)
		rig.Equal(w.T, "the targets that are left", len(w.Web.Registered()), 4)

		c.operator.Undrain("d1")
		c.drainBlue(100, "")
		rig.Pass(recheck)
		c.wantInWeb(greens(1, 5))
		w.Sim.ResetCalls()
		rig.Contains(w.T, fmt.Sprint(c.operator.Undrain("d0").GetWarnings()), "5 of the targets stay out, as other drains select them")
		rig.Pass(time.Minute)
		rig.Equal(w.T, "writes", w.Writes(), 0)
		rig.Equal(w.T, "the drain that holds it now", c.operator.List(w.Web.ARN())["10.0.1.1:80"].GetDrain().GetName(), "blue-out")
		c.undrainBlue()
		c.wantInWeb(blues(1, 5), greens(1, 5))
	})
}

func TestTargetsThatAreOnTheirWayBackDoNotLowerTheFloor(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		c := startTwoClusters(w, rig.Config{})
		c.fill(w.Web, 5, 5)
		c.drainBlue(100, "")
		c.operator.Drain(&pb.DrainRequest{Name: "green-out", Cluster: "green"})
		rig.Pass(recheck)
		c.wantInWeb(greens(3, 5))

		w.Sim.Configure(func(o *awssim.Options) { o.HealthyAfter = time.Minute })
		rig.Pass(time.Minute) // That time applies to the green targets too.
		c.undrainBlue()
		rig.Pass(2 * recheck)
		c.wantInWeb(blues(1, 5), greens(3, 5))
		rig.Pass(time.Minute)
		c.wantInWeb(blues(1, 5))
	})
}

func TestEvictionsAndDrainsEndApart(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		c := startTwoClusters(w, rig.Config{})
		c.fill(w.Web, 3, 4)
		c.operator.Evict(w.Web.ARN(), "10.0.1.1").Want("DEREGISTERED")
		c.drainBlue(100, "")
		c.operator.Evict(w.Web.ARN(), blues(2, 3)...).Want("DEREGISTERED")
		w.Sim.ResetCalls()
		c.operator.Restore(w.Web.ARN(), blues(1, 2)...).Want("DRAINED")
		rig.Pass(time.Minute)
		rig.Equal(w.T, "writes", w.Writes(), 0)
		c.undrainBlue()
		rig.Pass(time.Minute)
		c.wantInWeb(blues(1, 2), greens(1, 4))
		c.blue.Register(w.Web.ARN(), "10.0.1.3").WantError("CLAIM_EVICTED")
		c.operator.Restore(w.Web.ARN(), "10.0.1.3").Want("REGISTERED")
	})
}

func TestADrainExpiresAlsoWhileNoBrokerRuns(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		c := startTwoClusters(w, rig.Config{})
		c.fill(w.Web, 2, 2)
		req := drainOfBlue()
		req.Duration = durationpb.New(time.Hour)
		c.operator.Drain(req)
		rig.Pass(50 * time.Minute)
		c.operator.Drain(req)
		rig.Equal(w.T, "the metric of its end", w.Metric("tgbroker_drain_expiry_timestamp_seconds"), float64(time.Now().Add(time.Hour).Unix()))
		rig.Pass(59 * time.Minute)
		c.wantInWeb(greens(1, 2))
		rig.Pass(time.Minute + moment)
		c.wantInWeb(blues(1, 2), greens(1, 2))

		c.operator.Drain(req)
		rig.Pass(moment)
		w.Stop()
		rig.Pass(2 * time.Hour)
		rig.Must(w.T, w.TryStart())
		rig.Pass(moment)
		c.wantInWeb(blues(1, 2), greens(1, 2))
		rig.Equal(w.T, "audit lines of an expiry", strings.Count(w.Stdout.String(), `"action":"expire_drain"`), 2)
	})
}

func TestADrainedPodsSecurityGroupRuleStaysEvenIfItsClusterIsCutOff(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		g := w.AddWalled(awssim.GroupSpec{})
		w.Start(rig.Config{Grants: rig.IngressGrant + rig.OperatorGrant})
		pod := w.Pod("a").Leasing(ttl)
		pod.Register(g.ARN(), "10.0.1.1").Want("REGISTERED")
		pod.Open(g.ARN(), rig.From(g.Balancer.ID(), 8080)).Want("REGISTERED")
		w.Operator().Drain(&pb.DrainRequest{Name: "all", Cluster: "blue", MinHealthy: "0"})
		rig.Pass(moment)
		pod.Open(g.ARN(), rig.From(g.Balancer.ID(), 8080)).Want("REGISTERED")
		rig.Pass(time.Hour)
		rig.Holds(w.T, g.Group)
		rig.Equal(w.T, "rules closed", w.Count(awssim.RevokeIngress), 0)
		w.Operator().Undrain("all")
		rig.Pass(time.Minute)
		rig.Equal(w.T, "its health", w.Operator().List(g.ARN())["10.0.1.1:8080"].GetState(), "healthy")
	})
}

func TestADrainThatCannotBeMeantChangesNothing(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		c := startTwoClusters(w, rig.Config{})
		c.fill(w.Web, 2, 2)
		for says, change := range map[string]func(*pb.DrainRequest){
			"no selector":                     func(r *pb.DrainRequest) { r.Cluster, r.TargetGroups = "", []string{"*"} },
			`"bleu" is not a cluster`:         func(r *pb.DrainRequest) { r.Cluster = "bleu" },
			"not the name of an issuer":       func(r *pb.DrainRequest) { r.Cluster = "b*" },
			"never crosses a colon":           func(r *pb.DrainRequest) { r.Principal = "blue:*" },
			"nobody whom a grant lets":        func(r *pb.DrainRequest) { r.Principal = "blue:shop:web" },
			"can match nobody in cluster":     func(r *pb.DrainRequest) { r.Principal = "green:system:serviceaccount:*:*" },
			"no configured identity":          func(r *pb.DrainRequest) { r.Cluster, r.Principal = "", "token:typo" },
			"has ***":                         func(r *pb.DrainRequest) { r.Principal = "blue:***" },
			"differs between accounts":        func(r *pb.DrainRequest) { r.ZoneId = "us-east-1a" },
			"without a port":                  func(r *pb.DrainRequest) { r.TargetId = "10.0.1.1:80" },
			"is not a target group pattern":   func(r *pb.DrainRequest) { r.TargetGroups = []string{"shop-web"} },
			"the limit is 100":                func(r *pb.DrainRequest) { r.TargetGroups = slices.Repeat([]string{"*"}, 101) },
			"percent: 101":                    func(r *pb.DrainRequest) { r.Percent = 101 },
			`min_healthy: "-1"`:               func(r *pb.DrainRequest) { r.MinHealthy = "-1" },
			`min_healthy: "120%"`:             func(r *pb.DrainRequest) { r.MinHealthy = "120%" },
			"say when the drain expires":      func(r *pb.DrainRequest) { r.UntilUndone = false },
			"either duration or until_undone": func(r *pb.DrainRequest) { r.Duration = durationpb.New(time.Hour) },
			"a second to a year":              func(r *pb.DrainRequest) { r.UntilUndone, r.Duration = false, durationpb.New(-time.Hour) },
			"note: it is missing":             func(r *pb.DrainRequest) { r.Note = " " },
			"is not a drain's name":           func(r *pb.DrainRequest) { r.Name = "a b\n" },
		} {
			req := &pb.DrainRequest{Name: "d", Cluster: "blue", UntilUndone: true, Note: "why"}
			change(req)
			_, err := c.operator.API.Drain(c.operator.Context(), req)
			rig.WantError(w.T, err, "INVALID_REQUEST", says)
			rig.Pass(time.Second)
		}
		rig.Equal(w.T, "drains", len(c.operator.Drains()), 0)
		c.wantInWeb(blues(1, 2), greens(1, 2))
	})
}

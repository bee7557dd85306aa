package blackbox

import (
	"fmt"
	"testing"
	"time"

	"github.com/tgbroker/tgbroker/internal/aws/awssim"
	pb "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
	"github.com/tgbroker/tgbroker/test/rig"
)

// troubledFleet has, in shop-web, two drained targets of blue's, and of green's two healthy ones, an evicted
// one and an unhealthy one, beside a bystander. In another account, one lapsed target is all that a group has.
func troubledFleet(w *rig.World) (c twoClusters, other *awssim.Group) {
	c, other = startTwoClusters(w, rig.Config{}), w.AddGroups(rig.Other, 1)[0]
	c.fill(w.Web, 2, 4)
	rig.AddBystander(w.Web)
	w.Web.SetHealth("10.0.2.3", 80, awssim.Unhealthy)
	c.operator.Evict(w.Web.ARN(), "10.0.2.4").Want("DEREGISTERED")
	other.SetAllHealth(awssim.Unhealthy)
	c.green.Leasing(ttl).RegisterTargets(other.ARN(), &pb.Target{Id: "10.0.2.1", ZoneId: "use1-az1"}).Want("REGISTERED")
	c.drainBlue(100, "")
	rig.Pass(6 * time.Minute)
	return c, other
}

func TestStatusSumsUpTheFleetFromMemory(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		c, other := troubledFleet(w)
		calls := w.Calls()
		rows := func(by pb.StatusBy) (rows []string) {
			status := c.operator.Status(by)
			for _, row := range append(status.GetRows(), status.GetTotal()) {
				rows = append(rows, fmt.Sprint(row.GetKey(), " ", row.GetGroups(), " ", row.GetTargets(), " ", row.GetByHealth(), " ", row.GetByClaim()))
				rig.AtMost(w.T, "the age of "+row.GetKey(), time.Since(row.GetObserveTime().AsTime()), time.Minute)
			}
			return rows
		}
		const total = " 2 8 map[healthy:3 unhealthy:2 unused:3] map[drained:2 evicted:1 held:3 lapsed:1 unmanaged:1]"
		rig.Equal(w.T, "by cluster", rows(pb.StatusBy_STATUS_BY_CLUSTER), []string{
			" 1 1 map[healthy:1] map[unmanaged:1]", "blue 1 2 map[unused:2] map[drained:2]",
			"green 2 5 map[healthy:2 unhealthy:2 unused:1] map[evicted:1 held:3 lapsed:1]", total,
		})
		rig.Equal(w.T, "by account", rows(pb.StatusBy_STATUS_BY_ACCOUNT)[1:], []string{rig.Other + " 1 1 map[unhealthy:1] map[lapsed:1]", total})
		rig.Equal(w.T, "by group", rows(pb.StatusBy_STATUS_BY_GROUP)[1], other.ARN()+" 1 1 map[unhealthy:1] map[lapsed:1]")
		rig.Equal(w.T, "calls to AWS", w.Calls(), calls)
		rig.Equal(w.T, "the metric of unmanaged targets", w.Metric("tgbroker_unmanaged_targets"), 1)

		rig.Equal(w.T, "the drain for an operator", c.operator.Status(0).GetDrains()[0].GetCluster(), "blue")
		forPod := c.blue.Status(0).GetDrains()[0]
		rig.Equal(w.T, "the drain for a pod", forPod.GetName()+forPod.GetCluster()+forPod.GetUpdatedBy()+" "+rig.Progress(forPod), "blue-out 2 matching: 2 out")

		w.OtherRole.SetTrusts()
		w.Sim.ExpireSessions()
		w.Reload(rig.Config{Issuers: onlyBlue})
		rig.Pass(time.Minute)
		var attention []string
		for _, item := range c.operator.Status(0).GetAttention() {
			attention = append(attention, item.GetKind()+" "+item.GetSubject())
		}
		rig.Equal(w.T, "what needs attention", attention, []string{
			"account_failing " + rig.Other + "/us-east-1", "no_healthy_target " + other.ARN(),
			"unauthorized " + w.Web.ARN(), "unauthorized " + other.ARN(), "lapsed " + other.ARN(), "unmanaged " + w.Web.ARN(),
		})
	})
}

func TestStatusCountsASharedTargetOnceForEachCluster(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		c := startTwoClusters(w, rig.Config{})
		for _, holder := range []*rig.Client{c.blue.As("first"), c.green, c.blue.As("second")} {
			holder.Register(w.Web.ARN(), "10.0.1.1").Want("REGISTERED")
			rig.Pass(time.Second)
		}
		status := c.operator.Status(pb.StatusBy_STATUS_BY_CLUSTER)
		var rows []string
		for _, row := range append(status.GetRows(), status.GetTotal()) {
			rows = append(rows, fmt.Sprint(row.GetKey(), " ", row.GetTargets(), " ", row.GetByClaim()))
		}
		rig.Equal(w.T, "by cluster", rows, []string{"blue 1 map[held:1]", "green 1 map[held:1]", " 1 map[held:1]"})
	})
}

func TestClaimsTakeADrainsFiltersAndAState(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		c, _ := troubledFleet(w)
		for want, req := range map[string]*pb.ListClaimsRequest{
			"7 10.0.1.1 unused blue-out": {},
			"2 10.0.1.1 unused blue-out": {State: "drained"},
			"5 10.0.2.1 healthy ":        {Cluster: "green"},
			"3 10.0.2.1 healthy ":        {State: "held"},
			"2 10.0.2.3 unhealthy ":      {State: "Unhealthy"},
			"1 10.0.2.4 unused ":         {Cluster: "green", State: "evicted", TargetGroups: []string{"*/*/shop-w*"}},
			"1 10.0.2.1 unhealthy ":      {ZoneId: "use1-az1", State: "lapsed"},
		} {
			req.PageSize = 1
			page, err := c.operator.API.ListClaims(c.operator.Context(), req)
			rig.Must(w.T, err)
			first := page.GetClaims()[0]
			rig.Equal(w.T, fmt.Sprint(req), fmt.Sprint(page.GetTotalSize(), " ", first.GetTarget().GetId(), " ", first.GetHealth(), " ", first.GetDrain().GetName()), want)
			rig.Equal(w.T, "there is another page", page.GetNextPageToken() != "", page.GetTotalSize() > 1)
		}
		_, err := c.operator.API.ListClaims(c.operator.Context(), &pb.ListClaimsRequest{State: "dead"})
		rig.WantError(w.T, err, "INVALID_REQUEST", "lapsed", "unhealthy")
		typo, err := c.operator.API.ListClaims(c.operator.Context(), &pb.ListClaimsRequest{Cluster: "bleu"})
		rig.Must(w.T, err)
		rig.Contains(w.T, fmt.Sprint(typo.GetWarnings()), "is not a cluster")
	})
}

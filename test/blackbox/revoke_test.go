package blackbox

import (
	"slices"
	"testing"
	"time"

	"github.com/tgbroker/tgbroker/internal/aws/awssim"
	pb "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
	"github.com/tgbroker/tgbroker/test/rig"
)

const onlyBlue = `
  - {name: blue, issuer: "http://127.0.0.1:7001", audience: tgbroker}`

var narrowed = rig.Config{Grants: grant(`targetGroups: ["*"], cidrs: [10.0.1.0/24]`)}

func unauthorized(w *rig.World, target string) bool {
	w.T.Helper()
	claims := w.Operator().Claims(w.Web.ARN(), target)
	return len(claims) == 1 && claims[0].GetUnauthorized()
}

// renewingCalls has each call that renews a lease on 10.0.2.5.
var renewingCalls = map[string]func(pod *rig.Client, group string) rig.Reply{
	"Renew":    (*rig.Client).TryRenew,
	"Register": func(pod *rig.Client, group string) rig.Reply { return pod.Register(group, "10.0.2.5") },
	"Sync": func(pod *rig.Client, group string) rig.Reply {
		reply, _ := pod.Sync(group, "10.0.2.5")
		return reply
	},
}

func TestARefusedHoldersHealthyTargetStaysWhileItCalls(t *testing.T) {
	for name, call := range renewingCalls {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, func(w *rig.World) {
				w.Start(rig.Config{})
				lease(w, "10.0.1.5").KeepRenewing(w.Web.ARN(), ttl/3)
				refused := lease(w, "10.0.2.5")
				w.Reload(narrowed)
				for range 2 * grace / (ttl / 3) {
					call(refused, w.Web.ARN()).WantError("POLICY_DENIED")
					rig.Pass(ttl / 3)
				}
				rig.Holds(w.T, w.Web, "10.0.1.5:80", "10.0.2.5:80")
				rig.Equal(w.T, "flagged", unauthorized(w, "10.0.2.5:80"), true)

				// Its grace begins when it stops calling, and a dry run is no call.
				rig.Pass(grace)
				refused.DryRun().Register(w.Web.ARN(), "10.0.2.5").WantError("POLICY_DENIED")
				rig.Holds(w.T, w.Web, "10.0.1.5:80", "10.0.2.5:80")
				rig.Pass(ttl)
				rig.Holds(w.T, w.Web, "10.0.1.5:80")
			})
		})
	}
}

func TestTheHealthyTargetOfAHolderOverItsRateStaysWhileItCalls(t *testing.T) {
	for name, call := range renewingCalls {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, func(w *rig.World) {
				w.Start(rig.Config{Extra: "limits: {requestsPerSecond: 1, requestBurst: 1}"})
				lease(w, "10.0.1.5").KeepRenewing(w.Web.ARN(), ttl/3)
				limited := lease(w, "10.0.2.5")
				script := limited.As("a-script")
				for range 2 * grace / (ttl / 3) {
					rig.Pass(ttl / 3)
					script.TryWhoAmI().Want()
					call(limited, w.Web.ARN()).WantError("RATE_LIMITED")
				}
				rig.Holds(w.T, w.Web, "10.0.1.5:80", "10.0.2.5:80")

				// Its grace begins when it stops calling, and a dry run is no call.
				rig.Pass(grace)
				script.TryWhoAmI().Want()
				limited.DryRun().Register(w.Web.ARN(), "10.0.2.5").WantError("RATE_LIMITED")
				// Nor is a request that is too long to be read whole.
				limited.DryRun().Register(w.Web.ARN(), slices.Repeat([]string{"10.0.2.5"}, 1001)...).WantError("RATE_LIMITED")
				rig.Pass(ttl + 10*time.Second)
				rig.Holds(w.T, w.Web, "10.0.1.5:80")
			})
		})
	}
}

func TestAStrangersSilentCallsDoNotHideThatAHolderOverItsRateCalls(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		w.Start(rig.Config{Extra: "limits: {requestsPerSecond: 1, requestBurst: 1}"})
		lease(w, "10.0.1.5").KeepRenewing(w.Web.ARN(), ttl/3)
		limited := lease(w, "10.0.2.5")
		strangers := []*rig.Client{w.Bearer(""), w.Bearer(""), w.Bearer("")}
		for range 2 * grace / (ttl / 2) {
			rig.Pass(ttl / 2)
			for i := range 300 {
				go func() { _ = openSilently(w.T.Context(), strangers[i%3], pb.BrokerService_Register_FullMethodName) }()
			}
			rig.Pass(100 * time.Millisecond)
			limited.TryWhoAmI().Want()
			limited.TryRenew(w.Web.ARN()).WantError("RATE_LIMITED")
		}
		rig.Holds(w.T, w.Web, "10.0.1.5:80", "10.0.2.5:80")
	})
}

func TestARefusedHolderStillKeepsASharedTargetAndItsEviction(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		w.Start(rig.Config{})
		refused := lease(w, "10.0.2.5")
		refused.Register(w.Web.ARN(), "10.0.2.6").Want("REGISTERED")
		refused.KeepRenewing(w.Web.ARN(), ttl/3)
		w.Operator().Register(w.Web.ARN(), "10.0.2.5").Want("REGISTERED")
		w.Operator().Evict(w.Web.ARN(), "10.0.2.6").Want("DEREGISTERED")
		w.Reload(rig.Config{Grants: rig.OperatorGrant})
		rig.Pass(2 * grace)
		w.Operator().Deregister(w.Web.ARN(), "10.0.2.5").Want("STILL_CLAIMED")
		w.Reload(rig.Config{})
		refused.Register(w.Web.ARN(), "10.0.2.6").WantError("CLAIM_EVICTED")
		rig.Holds(w.T, w.Web, "10.0.2.5:80")
	})
}

func TestARemovedIdentitysClaimsAreFlaggedAndNeitherHealedNorRemoved(t *testing.T) {
	const token = "token-of-the-pipeline"
	grants := rig.DefaultGrants + `
  - {name: pipeline, callers: ["token:pipeline"], actions: [register], targetGroups: ["*"], cidrs: [10.0.0.0/8]}`
	whole := rig.Config{Grants: grants, Tokens: rig.StaticToken("pipeline", token)}
	byToken := func(w *rig.World) *rig.Client { return w.Bearer(token) }
	for name, c := range map[string]struct {
		holder  func(*rig.World) *rig.Client
		without rig.Config
	}{
		"a static token":         {byToken, rig.Config{Grants: grants}},
		"a token that has ended": {byToken, rig.Config{Grants: grants, Tokens: rig.StaticToken("pipeline", token, "notAfter: 1999-12-31")}},
		"an issuer": {func(w *rig.World) *rig.Client { return w.PodOf(w.Green, somePod) },
			rig.Config{Grants: grants, Issuers: onlyBlue}},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, func(w *rig.World) {
				w.Start(whole)
				holder := c.holder(w)
				holder.Register(w.Web.ARN(), "10.0.1.5", "10.0.1.6").Want("REGISTERED")
				// The claims without a lease would outvote this one.
				holder.Leasing(ttl).Register(w.Web.ARN(), "10.0.1.7").Want("REGISTERED")
				w.Reload(c.without)
				holder.TryRenew(w.Web.ARN()).WantError("CALLER_UNVERIFIED")
				w.Web.Remove(awssim.Target{ID: "10.0.1.5"})
				rig.Pass(2 * grace)
				rig.Holds(w.T, w.Web, "10.0.1.6:80", "10.0.1.7:80")
				rig.Equal(w.T, "flagged", unauthorized(w, "10.0.1.5:80"), true)
				rig.Equal(w.T, "unauthorized claims", w.Metric("tgbroker_unauthorized_claims"), 3)

				// Once it is back, its lease has a whole ttl in which to be renewed.
				w.Reload(whole)
				w.Web.SetHealth("10.0.1.7", 80, awssim.Unhealthy)
				rig.Pass(ttl - 5*time.Second)
				rig.Holds(w.T, w.Web, "10.0.1.5:80", "10.0.1.6:80", "10.0.1.7:80")
			})
		})
	}
}

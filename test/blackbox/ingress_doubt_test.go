package blackbox

import (
	"testing"
	"time"

	"github.com/tgbroker/tgbroker/internal/awssim"
	"github.com/tgbroker/tgbroker/test/rig"
)

func TestAnUnansweredWriteLeavesNoStrayRule(t *testing.T) {
	for _, fault := range []awssim.Fault{{Effect: awssim.ApplyThenDrop}, {Effect: awssim.ApplyLate, Delay: 3 * time.Minute}} {
		rig.Run(t, func(w *rig.World) {
			g, a := walled(w, rig.Config{})
			fault.Match, fault.Times = awssim.Filter{Action: awssim.AuthorizeIngress}, 1
			w.Sim.Inject(fault)
			a.Open(g.ARN(), rig.From(subnets, 8085)).WantError("ELB_UNREACHABLE", "EC2", "the claim stays")
			a.Close(g.ARN())
			w.Restart()
			rig.Pass(10 * time.Minute)
			wantOpen(w, g.Node)
			rig.Equal(w.T, "claims", len(ruleClaims(w, a, g.ARN())), 0)
			rig.Equal(w.T, "the unanswered write has landed", w.Sim.Calls(fault.Match)[0].Code, awssim.OK)
		})
	}
}

func TestARuleThatIsClaimedAgainIsSafeFromItsRevocation(t *testing.T) {
	for name, upset := range map[string]func(*rig.World){
		"which lands late": func(w *rig.World) {
			w.Sim.Inject(awssim.Fault{Match: awssim.Filter{Action: awssim.RevokeIngress}, Effect: awssim.ApplyLate, Delay: 40 * time.Second, Times: 1})
		},
		"which reads do not show": func(w *rig.World) {
			w.Sim.Configure(func(o *awssim.Options) { o.RuleReadLag = 25 * time.Second })
		},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Run(t, func(w *rig.World) {
				g, a := walled(w, rig.Config{})
				rule := rig.From(subnets, 8085)
				a.Open(g.ARN(), rule).Want("REGISTERED")
				rig.Pass(time.Minute)
				upset(w)
				a.Within(5 * time.Second).SyncIngress(g.ARN())
				w.Restart()
				rig.Pass(time.Second)
				a.Open(g.ARN(), rule).Want("REGISTERED")
				for range 90 {
					wantOpen(w, g.Node, "8085 "+subnets)
					rig.Pass(time.Second)
				}
			})
		})
	}
}

func TestARuleThatReadsDoNotShowYetIsNotForgotten(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		w.Sim.Configure(func(o *awssim.Options) { o.RuleReadLag = 25 * time.Second })
		g, a := walled(w, rig.Config{})
		a.Open(g.ARN(), rig.From(subnets, 8080), rig.From(subnets, 8085)).Want("REGISTERED")
		rig.Equal(w.T, "the release of the one in use", a.Close(g.ARN())[0], "STILL_NEEDED")
		rig.Pass(2 * time.Minute)
		wantOpen(w, g.Node, "8080 "+subnets)
	})
}

package main

import (
	"context"
	"net/url"
	"strings"
	"testing"

	"github.com/tgbroker/tgbroker/internal/aws/awssim"
	"github.com/tgbroker/tgbroker/test/rig"
)

var setUpActions = []awssim.Action{
	awssim.CreateVPC, awssim.CreateSubnet, awssim.CreateSecurityGroup, awssim.CreateNetworkInterface, awssim.CreateTargetGroup,
	awssim.ModifyTargetGroupAttributes, awssim.CreateRole, awssim.PutRolePolicy, awssim.CreateLoadBalancer, awssim.CreateListener,
}

func TestNothingIsLeftAfterAFailureInTheSetUp(t *testing.T) {
	for _, action := range setUpActions {
		t.Run(string(action), func(t *testing.T) {
			inSandbox(t, func(b *sandbox) {
				b.refuse(action, 0, "LimitExceeded")
				b.run(exitUnfinished, "--load-balancer")
				rig.Contains(b, b.out.String(), "The run stopped early", "LimitExceeded")
				b.wantNothingLeft()
			})
		})
	}
}

func TestNothingIsLeftWhenTheReplyToACreationIsLost(t *testing.T) {
	for _, action := range []awssim.Action{
		awssim.CreateVPC, awssim.CreateSubnet, awssim.CreateSecurityGroup, awssim.CreateNetworkInterface, awssim.CreateTargetGroup, awssim.CreateRole, awssim.CreateLoadBalancer,
	} {
		t.Run(string(action), func(t *testing.T) {
			inSandbox(t, func(b *sandbox) {
				b.sim.Inject(awssim.Fault{Match: awssim.Filter{Action: action}, Effect: awssim.ApplyThenDrop})
				b.run(exitUnfinished, "--load-balancer")
				b.wantNothingLeft()
			})
		})
	}
}

func TestNothingIsLeftAfterASignal(t *testing.T) {
	for _, during := range []string{"CreateSubnet", "CreateRole", "CreateListener", "RegisterTargets", "RevokeSecurityGroupIngress"} {
		t.Run(during, func(t *testing.T) {
			inSandbox(t, func(b *sandbox) {
				b.only("zone-inside", "rule-gone")
				ctx, cancel := context.WithCancel(b.Context())
				defer cancel()
				b.intercept = func(call url.Values, forward func() reply) reply {
					answer := forward()
					if call.Get("Action") == during {
						cancel()
					}
					return answer
				}
				b.wantExit(b.runUntil(ctx, append(goAhead, "--load-balancer")...), exitUnfinished)
				rig.Equal(b, "differed", b.named(outcomeDiffered), nil)
				b.wantNothingLeft()
			})
		})
	}
}

func TestNothingIsLeftAfterAPanic(t *testing.T) {
	inSandbox(t, func(b *sandbox) {
		b.checks = []check{{name: "faulty", run: func(*suite, context.Context) result { panic("a fault in a check") }}}
		b.run(exitUnfinished)
		rig.Contains(b, b.out.String(), "panic: a fault in a check")
		b.wantNothingLeft()
	})
}

func TestWhatWasCreatedIsRemovedAlthoughNoListingShowsIt(t *testing.T) {
	inSandbox(t, func(b *sandbox) {
		b.only("zone-inside")
		b.reword(runTag, "hidden")
		b.run(exitOK)
		b.wantNothingLeft()
	})
}

// leaveARun returns the id of a run that could remove nothing.
func (b *sandbox) leaveARun() string {
	b.only("rule-round-trip")
	b.intercept = func(call url.Values, forward func() reply) reply {
		if strings.HasPrefix(call.Get("Action"), "Delete") && strings.Contains(b.out.String(), "Removing") {
			return refusal("AccessDenied", "No deleting")
		}
		return forward()
	}
	b.run(exitUnfinished, "--load-balancer", "--patience", "1s")
	id := b.runID()
	rig.Contains(b, b.out.String(), "Some resources may be left", "Try again with: --account 222222222222 --region us-east-1 --remove "+id+" --yes")
	b.intercept, b.out = nil, rig.Text{}
	return id
}

func TestAnEarlierRunsLeftoversAreRemovedByTagAndNothingElseIs(t *testing.T) {
	inSandbox(t, func(b *sandbox) {
		b.sim.Configure(func(o *awssim.Options) { o.MaxPageSize = 4 })
		first := b.leaveARun()
		b.leaveARun()
		// These have the first run's names, but not its tag.
		b.sim.AddGroup(awssim.GroupSpec{Name: "tgbc-" + first + "-mine", NotInUse: true})
		b.sim.AddRole(awssim.RoleSpec{Name: "tgbroker-conformance/tgbc-" + first + "-mine"})
		others := b.sim.Resources()
		for id, tags := range others {
			if tags[runTag] == first {
				delete(others, id)
			}
		}
		rig.Equal(b, "the first run's leftovers", len(b.resources())-len(others), 19)

		b.run(exitOK, "--remove", first)
		rig.Equal(b, "the resources", b.sim.Resources(), others)
	})
}

func TestARemovalInTheWrongRegionSaysWhereItLooked(t *testing.T) {
	inSandbox(t, func(b *sandbox) {
		id := b.leaveARun()
		b.run(exitOK, "--remove", id, "--region", "eu-west-1")
		rig.Contains(b, b.out.String(), "Nothing of run "+id+" is left in eu-west-1.")
	})
}

func TestARunLeavesOthersResourcesAlone(t *testing.T) {
	inSandbox(t, func(b *sandbox) {
		shop := b.sim.AddGroup(awssim.GroupSpec{Name: "shop", NotInUse: true})
		shop.Add(awssim.Target{ID: "10.0.1.5"})
		firewall := shop.VPC().AddSecurityGroup()
		firewall.Allow(awssim.Rule{From: 9000, CIDR: targetsBlock})
		shop.VPC().AddInterface(awssim.InterfaceSpec{Addresses: []string{"10.0.1.5"}, Groups: []*awssim.SecurityGroup{firewall}})
		role := b.sim.AddRole(awssim.RoleSpec{})
		before := b.sim.Resources()
		b.intercept = func(call url.Values, forward func() reply) reply {
			for id := range before {
				if strings.Contains(call.Encode(), url.QueryEscape(id)+"&") || call.Get("RoleName") == "tgbroker" {
					b.Errorf("%s names %s or %s", call.Get("Action"), id, role.ARN())
				}
			}
			return forward()
		}
		b.run(exitOK, everyOptIn...)
		rig.Equal(b, "the resources", b.sim.Resources(), before)
		rig.Holds(b, shop, "10.0.1.5:80")
		rig.Equal(b, "the rules", len(firewall.Ingress()), 1)
	})
}

package main

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tgbroker/tgbroker/internal/aws/awssim"
	"github.com/tgbroker/tgbroker/test/rig"
)

// difference changes one of the simulator's rules, so that the check must fail and say what it saw.
type difference struct {
	check  string
	change func(*sandbox)
	says   string
}

func reworded(from, to string) func(*sandbox) {
	return func(b *sandbox) { b.reword(from, to) }
}

// accepted has the calls that the simulator refuses with that text succeed.
func accepted(text string) func(*sandbox) {
	return func(b *sandbox) {
		b.intercept = func(call url.Values, forward func() reply) reply {
			if answer := forward(); !strings.Contains(answer.body, text) {
				return answer
			}
			return success(call.Get("Action"))
		}
	}
}

// answered has the nth call of the action, counted from 1, and all later ones get that reply and change nothing.
func answered(action string, nth int, answer reply) func(*sandbox) {
	return func(b *sandbox) {
		calls := 0
		b.intercept = func(call url.Values, forward func() reply) reply {
			if call.Get("Action") == action {
				calls++
			}
			if call.Get("Action") == action && calls >= nth {
				return answer
			}
			return forward()
		}
	}
}

// inGroup limits a change to the calls that name that target group.
func inGroup(of label, change func(*sandbox)) func(*sandbox) {
	return func(b *sandbox) {
		change(b)
		changed := b.intercept
		b.intercept = func(call url.Values, forward func() reply) reply {
			if strings.Contains(call.Get("TargetGroupArn"), "-"+string(of)+"/") {
				return changed(call, forward)
			}
			return forward()
		}
	}
}

func configured(change func(*awssim.Options)) func(*sandbox) {
	return func(b *sandbox) { b.sim.Configure(change) }
}

func withoutClaim(name string) func(*sandbox) {
	return func(b *sandbox) {
		b.useInstanceProfile()
		b.enableFederation().Omit(name)
	}
}

func denied(action awssim.Action) func(*sandbox) {
	return func(b *sandbox) { b.refuse(action, 0, awssim.AccessDenied) }
}

// deregisterAllPorts hides an address on the group's port, once it drains on another.
func deregisterAllPorts(b *sandbox) {
	onGroupPort := regexp.MustCompile(`<Id>10.213.1.12</Id><Port>8080<`)
	b.intercept = func(_ url.Values, forward func() reply) reply {
		answer := forward()
		if strings.Contains(answer.body, "draining") {
			answer.body = onGroupPort.ReplaceAllString(answer.body, "<Id>10.213.1.99</Id><Port>8080<")
		}
		return answer
	}
}

func longerGroupIDs(b *sandbox) {
	id := regexp.MustCompile(`-replaced/[0-9a-f]{16}`)
	created := 0
	b.intercept = func(call url.Values, forward func() reply) reply {
		if strings.HasSuffix(call.Get("TargetGroupArn"), "XYZ") {
			return success(call.Get("Action"))
		}
		answer := forward()
		if call.Get("Action") == "CreateTargetGroup" && id.MatchString(answer.body) {
			created++
			if created == 2 {
				answer.body = id.ReplaceAllString(answer.body, "${0}XYZ")
			}
		}
		return answer
	}
}

var differences = []difference{
	{"zone-inside", reworded("<AvailabilityZone>us-east-1a<", "<AvailabilityZone>all<"), `listed in zone "all"`},
	{"zone-inside-all", reworded("is within the VPC, and cannot have its Availability Zone overridden", "has a zone, which cannot be changed"), "cannot be changed"},
	{"zone-outside", reworded("because it is not in the VPC", "because it is external"), "because it is external"},
	{"zone-inside-all", inGroup(tcpGroup, accepted("overridden")), "in the tcp group succeeded"},
	{"zone-outside", inGroup(tcpGroup, reworded("because it is not in the VPC", "because it is external")), "in the tcp group failed"},
	{"zone-between-subnets", accepted("is required for IP address &#39;10.213.200"), "without a zone in the main group succeeded"},
	{"zone-cross-zone-off", reworded("you must specify an Availability Zone", "name a zone"), "name a zone"},
	{"zone-unknown", accepted("is not valid for IP address"), "succeeded"},
	{"zone-deregister", answered("DeregisterTargets", 1, success("DeregisterTargets")), "10.214.0.13:8080 is"},
	{"zone-deregister", inGroup(tcpGroup, answered("DeregisterTargets", 1, success("DeregisterTargets"))), "leave the tcp group"},
	{"zone-deregister", inGroup(zonalGroup, answered("DeregisterTargets", 1, refusal("ValidationError", "Name a zone"))), "Name a zone"},
	{"zone-ids", reworded("availabilityZoneId>", "zoneNumber>"), `listed in "us-east-1a" ("")`},
	{"register-twice", answered("RegisterTargets", 2, refusal("DuplicateTarget", "It is there")), "DuplicateTarget"},
	{"register-draining", answered("RegisterTargets", 2, success("RegisterTargets")), "10.213.1.11:8080 is not listed"},
	{"deregister-port", deregisterAllPorts, "On the other port it is not listed"},
	{"target-read-lag", configured(func(o *awssim.Options) { o.ReadLag = 31 * time.Second }), "took 31s"},
	{"bad-target", reworded("203.0.113.9", "10.213.1.16"), "blames [10.213.1.16]"},
	{"batch", answered("RegisterTargets", 1, refusal("ValidationError", "At most 100 targets")), "At most 100 targets"},
	{"full-group", reworded("TooManyTargets", "QuotaExceeded"), "QuotaExceeded"},
	{"group-id", longerGroupIDs, "XYZ"},
	{"group-deleted", answered("DeregisterTargets", 1, success("DeregisterTargets")), "DeregisterTargets: it succeeded"},
	{"group-unknown", accepted("-unknown/"), "The read succeeded"},
	{"group-foreign", reworded("<Code>ValidationError<", "<Code>TargetGroupNotFound<"), "AWS has no target group"},
	{"rule-round-trip", reworded("tgbroker/rule", "lost"), `with "" in its tag`},
	{"rule-duplicate", reworded("InvalidPermission.Duplicate", "InvalidRule.Exists"), "InvalidRule.Exists"},
	{"rule-gone", reworded("InvalidSecurityGroupRuleId.NotFound", "InvalidParameterValue"), "InvalidParameterValue"},
	{"rule-read-lag", configured(func(o *awssim.Options) { o.RuleReadLag = 31 * time.Second }), "took 31s"},
	{"rule-quota", reworded("RulesPerSecurityGroupLimitExceeded", "LimitExceeded"), "LimitExceeded"},
	{"interface-prefix", reworded("ipv4PrefixSet>", "prefixes>"), "Looking for 10.213.15.5"},
	{"role-chaining", answered("AssumeRole", 4, refusal("ValidationError", "Chains last 15 minutes")), "Chains last 15 minutes"},
	{"role-refusals", reworded("is not authorized to perform", "may not do"), "may not do"},
	{"role-transitive-tags", reworded("perform: sts:TagSession", "perform: sts:AssumeRole"), "does not allow sts:TagSession failed"},
	{"role-organization", func(b *sandbox) { b.sim.SetOrganization(account, "") }, "under a condition on " + organization},
	{"policy-targets", denied(awssim.DeregisterTargets), "denied elasticloadbalancing:DeregisterTargets"},
	{"policy-rules", denied(awssim.RevokeIngress), "denied ec2:RevokeSecurityGroupIngress"},
	{"denial-elb", accepted("perform: elasticloadbalancing:RegisterTargets"), "The write succeeded"},
	{"denial-ec2", reworded("Encoded authorization failure message", "Details"), "Details"},
	{"credentials-unknown", reworded("InvalidClientTokenId", "UnknownKey"), "ELB says UnknownKey"},
	{"credentials-signature", reworded("SignatureDoesNotMatch", "BadSignature"), "ELB says BadSignature"},
	{"credentials-clock", accepted("RequestExpired"), "ELB accepted the call"},
	{"credentials-expired", reworded("ExpiredToken", "SessionOver"), "ELB says SessionOver"},
	{"token", withoutClaim("principal_id"), "lacks the claim principal_id"},
	{"token-organization", withoutClaim("org_id"), "lacks the claim"},
	{"token-instance", withoutClaim("ec2_instance_source_private_ipv4"), "vouches for [i-"},
	{"throttling", reworded("<Code>Throttling<", "<Code>SlowDown<"), "SlowDown"},
}

func TestACheckFailsWhenTheSimulatorsRuleIsChanged(t *testing.T) {
	for _, d := range differences {
		t.Run(d.check, func(t *testing.T) {
			inSandbox(t, func(b *sandbox) {
				b.only(d.check)
				d.change(b)
				before := b.resources()
				b.run(exitDiffered, append(everyOptIn, "--patience", "35s")...)
				rig.Equal(b, "differed", b.named(outcomeDiffered), []string{d.check})
				rig.Contains(b, b.out.String(), d.says)
				rig.Equal(b, "the resources", b.resources(), before)
			})
		})
	}
}

// A check that ends in a question mark only observes.
func TestEveryAssumptionHasAChangeThatMakesItDiffer(t *testing.T) {
	for _, c := range allChecks {
		covered := slices.ContainsFunc(differences, func(d difference) bool { return d.check == c.name })
		rig.Equal(t, c.name+" has one", covered, !strings.HasSuffix(c.assumption, "?"))
	}
}

func TestWhatTheBrokerTakesEitherWayDoesNotDiffer(t *testing.T) {
	for _, wording := range []awssim.ZoneWording{awssim.ZoneOrSelectAll, awssim.ZoneMustBeAll} {
		inSandbox(t, func(b *sandbox) {
			b.sim.Configure(func(o *awssim.Options) {
				o.ZoneWording, o.PartialWrites, o.DrainingFillsQuota, o.NameNoOffender, o.EncodeELBDenials = wording, true, true, true, true
			})
			b.only("zone-outside", "bad-target", "bad-target-others", "full-group-draining", "denial-elb")
			b.run(exitOK)
			rig.Contains(b, b.out.String(), "names no target", "Some are.", "Yes. It was draining")
		})
	}
}

func TestAUsersLackOfPermissionIsNoDifference(t *testing.T) {
	inSandbox(t, func(b *sandbox) {
		b.only("zone-outside")
		b.refuse(awssim.RegisterTargets, 0, awssim.AccessDenied)
		b.run(exitUnfinished)
		rig.Equal(b, "not checked", b.named(outcomeNotChecked), []string{"zone-outside"})
	})
}

// AWS documents that an HTTP group with cross-zone balancing on ignores the zone.
func TestAZoneThatAnHTTPGroupIgnoresIsNoDifference(t *testing.T) {
	inSandbox(t, func(b *sandbox) {
		b.only("zone-unknown")
		inGroup(mainGroup, accepted("is not valid for IP address"))(b)
		b.run(exitOK)
	})
}

func TestRefusedCredentialsAreNoDifference(t *testing.T) {
	inSandbox(t, func(b *sandbox) {
		b.only("policy-targets")
		b.refuse(awssim.DeregisterTargets, 0, "ExpiredToken")
		b.run(exitUnfinished)
		rig.Equal(b, "not checked", b.named(outcomeNotChecked), []string{"policy-targets"})
	})
}

func TestAnIssuerThatCannotBeReachedIsNoDifference(t *testing.T) {
	inSandbox(t, func(b *sandbox) {
		b.sim.EnableFederation(account, "http://"+issuerAddr) // Nothing listens there.
		b.only("token")
		b.run(exitUnfinished)
		rig.Contains(b, b.out.String(), "without the keys of issuer")
	})
}

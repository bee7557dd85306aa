package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tgbroker/tgbroker/internal/groups"
	"github.com/tgbroker/tgbroker/internal/model"
)

// advice says what one of AWS's reasons for a target's health means, and what to do.
type advice struct {
	meaning, fix string
}

var unknownReasonAdvice = advice{"the broker does not know this reason", "See AWS's documentation of it"}

var healthAdvice = map[model.HealthReason]advice{
	model.ReasonTimeout:           {"the health checks get no answer", "Check the security groups below, then network ACLs, routes and whether the app hangs"},
	"Target.ResponseCodeMismatch": {"the app answers the health check with a status that the group does not accept", "Mend the app, or the group's health check path and success codes"},
	model.ReasonChecksFailed:      {"the connection is refused, or the answer is malformed", "Check that the app listens on that address and port, with the health check's protocol"},
	"Target.InvalidState":         {"the instance is stopped", "Start it, or deregister it"},
	"Target.IpUnusable":           {"the address belongs to a load balancer", "Register another address"},
	model.ReasonNotInUse:          {"no load balancer sends to it", "See load_balancer and zone"},
	model.ReasonAWSFault:          {"AWS could not run its health checks", "Wait; the fault is AWS's"},
	model.ReasonChecksDisabled:    {"the group has no health checks", "Turn them on, if it should have"},
	model.ReasonDeregistering:     {"it has been deregistered, and is finishing its connections", "Register it again, if it should serve"},
	model.ReasonRegistering:       {"it has just been registered", "Wait for its first health checks"},
	"Elb.InitialHealthChecking":   {"it has just been registered", "Wait for its first health checks"},
	model.ReasonNotRegistered:     {"it is not in the group", "Register it"},
}

// adviceFor allows for the kind of load balancer. Only an ALB tells a check that got no answer from one that was refused or got a bad status.
func adviceFor(reason model.HealthReason, protocol model.Protocol) advice {
	if reason == model.ReasonChecksFailed && !strings.HasPrefix(string(protocol), "HTTP") {
		return advice{
			"the health checks get no answer, or a bad one, and this kind of load balancer does not say which",
			"Check that the app listens on that address and port, then the security groups below, network ACLs and routes. " +
				"If the health check uses HTTP or HTTPS, check its path and success codes too",
		}
	}
	return cmp.Or(healthAdvice[reason], unknownReasonAdvice)
}

// causeOfHealth returns the first failed check that can explain the target's health, or nothing.
func causeOfHealth(s Subject, earlier []Check, path Check) Name {
	registered := s.View.Has(s.Target.Target)
	for _, c := range earlier {
		if c.Name == LastAWSError && registered {
			continue // No failed write explains the health of a target that is in the group.
		}
		if c.Status == Fail {
			return c.Name
		}
	}
	return FirstFailure([]Check{path})
}

// checkHealth fails only if no other check has found the cause.
func checkHealth(s Subject, cause Name) Check {
	if s.ViewErr != nil {
		return Health.CouldNotRead(s.ViewErr)
	}
	target := s.Target.Target
	health := cmp.Or(s.View.Targets[target].Health, model.Absent)
	if health.State == model.StateHealthy {
		return Health.Found(Pass, "%s is healthy; the group has %s%s", target, countByState(s.View), describeDrains(s))
	}
	known := adviceFor(health.Reason, s.Protocol)
	c := Health.Found(Warn, "%s is %s: %s (%s); the group has %s%s", target, health.State, known.meaning, health.Description, countByState(s.View), describeDrains(s)).
		Because(string(health.Reason))
	if cause != "" {
		return c.WithFix("Mend %s first", cause)
	}
	if health.Failing() || health.Reason == "Target.InvalidState" || health.Reason == "Target.IpUnusable" {
		c.Status = Fail
	}
	return c.WithFix("%s", known.fix)
}

// summarizeHealth takes the place of checkHealth when there is no target to check.
func summarizeHealth(s Subject) Check {
	if s.ViewErr != nil {
		return Health.CouldNotRead(s.ViewErr)
	}
	return Health.Found(Pass, "the group has %s%s; name a target to check its zone, claims and security groups", countByState(s.View), describeDrains(s))
}

// describeDrains returns text such as "; the drain blue-out holds 2 out", or nothing.
func describeDrains(s Subject) (text string) {
	counts := map[model.DrainName]int{}
	for target := range s.Records {
		if name := s.drainOf(target).Name; name != "" {
			counts[name]++
		}
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		text += fmt.Sprintf("; the drain %s holds %d out", name, counts[name])
	}
	return text
}

// countByState returns text such as "1 draining, 2 healthy".
func countByState(view groups.View) string {
	counts := map[model.HealthState]int{}
	for _, target := range view.Targets {
		counts[target.State]++
	}
	var parts []string
	for _, state := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprint(counts[state], " ", state))
	}
	return cmp.Or(strings.Join(parts, ", "), "no targets")
}

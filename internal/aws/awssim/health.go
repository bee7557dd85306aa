package awssim

import (
	"fmt"
	"time"
)

// State is a target's health state, as on the wire.
type State string

// Health is what DescribeTargetHealth says of a target.
type Health struct {
	State       State
	Reason      string
	Description string
}

// Common states of health. Any other can be written out.
var (
	Initial           = Health{"initial", "Elb.RegistrationInProgress", "Target registration is in progress"}
	Healthy           = Health{State: "healthy"}
	Unhealthy         = Health{"unhealthy", "Target.FailedHealthChecks", "Health checks failed"}
	TimedOut          = Health{"unhealthy", "Target.Timeout", "Request timed out"}
	UnhealthyDraining = Health{"unhealthy.draining", "Target.FailedHealthChecks", "Health checks failed"}
	Draining          = Health{"draining", "Target.DeregistrationInProgress", "Target deregistration is in progress"}
	NotRegistered     = Health{"unused", "Target.NotRegistered", "Target is not registered to the target group"}
	NotInUse          = Health{"unused", "Target.NotInUse", "Target group is not configured to receive traffic from the load balancer"}
	ZoneNotEnabled    = Health{"unused", "Target.NotInUse", "Target is in an Availability Zone that is not enabled for the load balancer"}
	InstanceStopped   = Health{"unused", "Target.InvalidState", "Target is in the stopped state"}
	ChecksDisabled    = Health{"unavailable", "Target.HealthCheckDisabled", "Health checks are not enabled for the target group"}
)

// SetHealth forces a target's health, at once and whenever it is registered,
// now or later. The zero Health ends that.
func (g *Group) SetHealth(id string, port int, health Health) {
	g.sim.lock()
	defer g.sim.mu.Unlock()
	target, refusal := g.identify(Target{ID: id, Port: port})
	require(refusal == nil, "setting health in %s: %v", g.spec.Name, refusal)
	g.forcedHealth[target.key()] = health
}

// SetAllHealth is [Group.SetHealth] for every target that has no forced health of its own.
func (g *Group) SetAllHealth(health Health) {
	g.sim.lock()
	defer g.sim.mu.Unlock()
	g.forcedForAll = health
}

// healthAfter returns the health of a target whose last visible change is c.
func (g *Group) healthAfter(c change, now time.Time) Health {
	forced := g.forcedHealth[c.target.key()]
	switch {
	case !g.present(c, now):
		return NotRegistered
	case !c.registered:
		return Draining
	case forced != Health{}:
		return forced
	case g.forcedForAll != Health{}:
		return g.forcedForAll
	case g.spec.NotInUse:
		return NotInUse
	case !g.sendsTo(c.target.Zone):
		return ZoneNotEnabled
	case g.balancer != nil:
		return g.balancer.health(c.target)
	case g.spec.Type == TypeLambda:
		return ChecksDisabled
	case g.spec.Type == TypeInstance && !g.spec.VPC.instances[c.target.ID].running:
		return InstanceStopped
	case now.Sub(c.at) < g.sim.options.healthyAfter():
		return Initial
	case !g.checksGetThrough(c.target):
		return g.unanswered()
	}
	return Healthy
}

// unanswered is the health of a target whose checks get no answer. Only an ALB has a reason of its own for that.
func (g *Group) unanswered() Health {
	if g.spec.forALB() {
		return TimedOut
	}
	return Unhealthy
}

// answeredWith is the health of a target whose checks get a bad status. Only an ALB has a reason of its own for that.
func (g *Group) answeredWith(status int) Health {
	if g.spec.forALB() {
		return Health{"unhealthy", "Target.ResponseCodeMismatch", fmt.Sprintf("Health checks failed with these codes: [%d]", status)}
	}
	return Unhealthy
}

// Package readiness decides, for the sidecar and the controller alike, whether a target's health makes its pod ready.
package readiness

import (
	"fmt"
	"strings"

	"github.com/tgbroker/tgbroker/internal/model"
)

// Verdict is what a registered target's health means for its pod.
type Verdict struct {
	Ready bool
	// NeedsAttention means that a person should look, ready or not.
	NeedsAttention bool
	// Explanation is a predicate, to follow the target's name.
	Explanation string
}

// ReasonDrained is the reason in the health of a target that a drain holds out. It is not one of AWS's.
const ReasonDrained model.HealthReason = "Drained"

// Drained returns the health that stands in for AWS's while the drain holds a target out.
func Drained(drain model.DrainRef) model.Health {
	return model.Health{State: model.StateUnused, Reason: ReasonDrained, Description: fmt.Sprintf("the drain %s, with the note %s", drain.Name, model.Quote(drain.Note))}
}

// Of counts a target that waiting can never make healthy as ready, unless that would cost traffic.
func Of(h model.Health) Verdict {
	switch {
	case h.State == model.StateHealthy:
		return Verdict{Ready: true, Explanation: "is healthy"}
	case h.Reason == ReasonDrained:
		// Otherwise no rollout in a drained cluster could finish. A new target joins its group if that needs it.
		return Verdict{Ready: true, Explanation: "is held out by " + h.Description + ", so it gets no traffic; counted as ready"}
	case h.Reason == model.ReasonNotInUse && strings.Contains(strings.ToLower(h.Description), "zone"):
		// Calling this ready would let a rollout replace pods that get traffic with pods that get none.
		return Verdict{NeedsAttention: true, Explanation: "is in a zone that the load balancer does not use, so it will get no traffic: enable the zone, or run the pod in another"}
	case h.Reason == model.ReasonNotInUse:
		return Verdict{Ready: true, NeedsAttention: true, Explanation: "is registered, but no load balancer uses the group, so it gets no traffic; counted as ready"}
	case h.Reason == model.ReasonChecksDisabled:
		return Verdict{Ready: true, NeedsAttention: true, Explanation: "is registered, but the group has no health checks; counted as ready"}
	case h.State == "" || h.State == model.StateInitial:
		return Verdict{Explanation: "is registered, and waiting for the load balancer's first health checks"}
	case h.Reason == model.ReasonTimeout:
		return Verdict{NeedsAttention: true, Explanation: "is unhealthy, as the load balancer's health checks time out: check that the app listens, and that its security groups admit the load balancer"}
	case h.Reason == model.ReasonChecksFailed:
		return Verdict{NeedsAttention: true, Explanation: fmt.Sprintf("is not healthy: the load balancer says %s (%s: %s): check that the app listens and, "+
			"behind an NLB, that its security groups admit the load balancer and that an HTTP check gets a success code", h.State, h.Reason, h.Description)}
	default:
		return Verdict{NeedsAttention: true, Explanation: fmt.Sprintf("is not healthy: the load balancer says %s (%s: %s)", h.State, h.Reason, h.Description)}
	}
}

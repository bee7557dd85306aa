package model

import (
	"fmt"
	"strings"
)

// Readiness is what a registered target's health means for its pod.
type Readiness struct {
	Ready bool
	// Worrying means that a person should look, ready or not.
	Worrying bool
	// Words follow the target's name.
	Words string
}

// Readiness counts a target that waiting can never make healthy as ready, unless that would cost traffic.
func (h Health) Readiness() Readiness {
	switch {
	case h.State == StateHealthy:
		return Readiness{Ready: true, Words: "is healthy"}
	case h.Reason == ReasonNotInUse && strings.Contains(strings.ToLower(h.Description), "zone"):
		// Calling this ready would let a rollout replace pods that get traffic with pods that get none.
		return Readiness{Worrying: true, Words: "is in a zone that the load balancer does not use, so it will get no traffic: enable the zone, or run the pod in another"}
	case h.Reason == ReasonNotInUse:
		return Readiness{Ready: true, Worrying: true, Words: "is registered, but no load balancer uses the group, so it gets no traffic; counted as ready"}
	case h.Reason == ReasonChecksDisabled:
		return Readiness{Ready: true, Worrying: true, Words: "is registered, but the group has no health checks; counted as ready"}
	case h.State == "" || h.State == StateInitial:
		return Readiness{Words: "is registered, and waiting for the load balancer's first health checks"}
	case h.Reason == ReasonTimeout:
		return Readiness{Worrying: true, Words: "is unhealthy, as the load balancer's health checks time out: check that the app listens, and that its security groups admit the load balancer"}
	default:
		return Readiness{Worrying: true, Words: fmt.Sprintf("is not healthy: the load balancer says %s (%s: %s)", h.State, h.Reason, h.Description)}
	}
}

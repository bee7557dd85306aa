package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tgbroker/tgbroker/internal/model"
)

// Action is something that a grant allows.
type Action string

// The actions.
const (
	Register Action = "register"
	List     Action = "list"
	Evict    Action = "evict"
	Diagnose Action = "diagnose"
	Ingress  Action = "ingress"
	Drain    Action = "drain"
)

// ParseAction reads an action's name.
func ParseAction(s string) (Action, error) {
	switch action := Action(s); action {
	case Register, List, Evict, Diagnose, Ingress, Drain:
		return action, nil
	}
	return "", fmt.Errorf("%s is not an action: want register, list, evict, drain, diagnose or ingress", model.Quote(s))
}

// PortRange is a range of ports, with both ends included.
type PortRange struct{ From, To model.Port }

// ParsePortRange reads "8080" or "9000-9100".
func ParsePortRange(s string) (PortRange, error) {
	first, last, isRange := strings.Cut(s, "-")
	if !isRange {
		last = first
	}
	from, fromErr := strconv.ParseUint(strings.TrimSpace(first), 10, 16)
	to, toErr := strconv.ParseUint(strings.TrimSpace(last), 10, 16)
	if fromErr != nil || toErr != nil || from == 0 || to < from {
		return PortRange{}, fmt.Errorf("%s is not a port or a range: want 8080 or 9000-9100, rising, within 1-65535", model.Quote(s))
	}
	return PortRange{From: model.Port(from), To: model.Port(to)}, nil
}

func (r PortRange) String() string {
	if r.From == r.To {
		return strconv.Itoa(int(r.From))
	}
	return fmt.Sprintf("%d-%d", r.From, r.To)
}

// GrantName names a grant in errors and audit lines.
type GrantName string

// Grant allows some callers some actions on some groups and targets.
type Grant struct {
	Name    GrantName
	Callers []Pattern
	Actions []Action
	// TargetGroups come from ParseGroupPattern. They and the tags may have placeholders.
	TargetGroups []Pattern
	// TargetGroupTags must all be on the group, with exactly these values.
	TargetGroupTags model.Tags
	// CIDRs bound IP targets. If empty, the caller's issuer must have some.
	CIDRs []netip.Prefix
	// TargetIDs bound every other type of target. Empty allows none.
	TargetIDs []Pattern
	// Ports bound the targets that have a port. Empty allows any.
	Ports []PortRange
	// RequireSourceAddress allows only the address that the call came from.
	RequireSourceAddress bool
	// RequireOwnTarget allows only the instance id and the address that the caller's token vouches for.
	RequireOwnTarget bool
	// MaxTTL, if set, allows only leases, and none longer.
	MaxTTL time.Duration
	// Ingress bounds the action of that name.
	Ingress IngressBounds
}

func (g *Grant) names(principal model.Principal) bool {
	return slices.ContainsFunc(g.Callers, func(p Pattern) bool { return p.Match(string(principal)) })
}

// ChangesTargets reports whether the grant has an action that registers or removes targets.
func (g *Grant) ChangesTargets() bool {
	return slices.Contains(g.Actions, Register) || slices.Contains(g.Actions, Evict) || slices.Contains(g.Actions, Drain)
}

func (g *Grant) tagsMatch(values Values, tags model.Tags) bool {
	for key, template := range g.TargetGroupTags {
		want, filled := values.Fill(template)
		if have, ok := tags[key]; !filled || !ok || have != want {
			return false
		}
	}
	return true
}

const sourceAddressHint = "requireSourceAddress cannot work through a proxy or NAT, and the VPC CNI gives a pod's calls to other VPCs its node's address"

// denialOf says which clause excludes the target, or "" if none does. A port
// that is not resolved yet passes.
func (g *Grant) denialOf(caller model.Caller, issuerCIDRs []netip.Prefix, target model.Target) string {
	addr, isIP := target.ID.Addr()
	switch {
	case g.RequireSourceAddress && !isIP:
		return fmt.Sprintf("allows only the address that the call came from (%s), not %s, which is not an address", caller.Source, target.ID)
	case g.RequireSourceAddress && addr != caller.Source:
		return fmt.Sprintf("allows only the address that the call came from (%s), not %s (%s)", caller.Source, target.ID, sourceAddressHint)
	case g.RequireOwnTarget && !slices.Contains(caller.OwnTargets(), target.ID):
		return explainNotOwn(caller, target.ID)
	case !isIP && !slices.ContainsFunc(g.TargetIDs, func(p Pattern) bool { return p.Match(string(target.ID)) }):
		return fmt.Sprintf("has no targetIds pattern that matches %s", target.ID)
	case isIP && len(g.CIDRs) == 0 && len(issuerCIDRs) == 0:
		return fmt.Sprintf("has no cidrs, so it allows no address such as %s", addr)
	case isIP && !within(addr, g.CIDRs):
		return fmt.Sprintf("does not allow address %s: its cidrs are %v", addr, g.CIDRs)
	case isIP && !within(addr, issuerCIDRs):
		return fmt.Sprintf("does not allow address %s: the cidrs of issuer %q are %v", addr, caller.Principal.Signer(), issuerCIDRs)
	case target.Port != 0 && len(g.Ports) > 0 &&
		!slices.ContainsFunc(g.Ports, func(r PortRange) bool { return r.From <= target.Port && target.Port <= r.To }):
		return fmt.Sprintf("does not allow port %d: its ports are %v", target.Port, g.Ports)
	}
	return ""
}

func explainNotOwn(caller model.Caller, id model.TargetID) string {
	const clause = "allows only the caller's own instance or address (requireOwnTarget)"
	switch own := caller.OwnTargets(); {
	case len(own) == 0:
		return clause + ", and its token vouches for neither: it lacks the claim ec2_source_instance_arn, which only an EC2 instance's own role gets"
	case id.Type() == model.TypeIP && !caller.OwnAddress.IsValid():
		return clause + ", and its token vouches for no address: it lacks the claim ec2_instance_source_private_ipv4"
	default:
		return fmt.Sprintf("%s, which are %v, not %s", clause, own, id)
	}
}

// leaseDenial is like denialOf, for a registration's ttl.
func (g *Grant) leaseDenial(ttl time.Duration) string {
	switch {
	case g.MaxTTL == 0 || ttl != 0 && ttl <= g.MaxTTL:
		return ""
	case ttl == 0:
		return fmt.Sprintf("allows only leases: set a ttl of at most its maxTTL, %v", g.MaxTTL)
	default:
		return fmt.Sprintf("does not allow a ttl of %v: its maxTTL is %v", ttl, g.MaxTTL)
	}
}

// within treats an empty list as no bound.
func within(addr netip.Addr, cidrs []netip.Prefix) bool {
	return len(cidrs) == 0 || slices.ContainsFunc(cidrs, func(p netip.Prefix) bool { return p.Contains(addr) })
}

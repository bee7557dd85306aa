package awssim

import (
	"slices"
	"strings"
)

// Policy is an identity's permissions. A nil Policy allows everything; an empty
// one, such as Allow(), allows nothing.
type Policy []Statement

// Statement allows actions on resources. In both, * and ? are wildcards.
type Statement struct {
	Actions []Action
	// Resources defaults to "*". As in AWS, nothing narrower covers a Describe call.
	Resources []string
	// ResourceTags are conditions on aws:ResourceTag, which only writes can meet.
	ResourceTags map[string]string
	// ResourceTagsLike is the same with StringLike: one of each key's patterns must match.
	ResourceTagsLike map[string][]string
	// DenyUnless makes it a statement that denies, unless the resource has these tags.
	DenyUnless map[string]string
	// RequestTagsLike and DenyUnlessRequested are the same for aws:RequestTag, which only a new rule has.
	RequestTagsLike     map[string][]string
	DenyUnlessRequested map[string]string
	// CreateAction is a condition on ec2:CreateAction.
	CreateAction string
	// Audiences, if set, is a condition that each of sts:IdentityTokenAudience must meet.
	Audiences []string
	// Organization is a condition on aws:ResourceOrgID, which only a role has.
	Organization string
}

// Allow returns a policy that allows these actions on every resource.
func Allow(actions ...Action) Policy { return Policy{{Actions: actions}} }

// AllowAll returns a policy that allows everything.
func AllowAll() Policy { return Allow("*") }

// ELBOnly returns a policy that allows every ELB action and nothing else.
func ELBOnly() Policy { return Allow("elasticloadbalancing:*") }

var actionsNeedingPermission = []Action{
	AssumeRole, TagSession, SetSourceIdentity, GetWebIdentityToken,
	RegisterTargets, DeregisterTargets, DescribeTargetHealth, DescribeTargetGroups, DescribeTags,
	DescribeSubnets, DecodeAuthorizationMessage, DescribeLoadBalancers, DescribeTargetGroupAttributes,
	DescribeNetworkInterfaces, DescribeSecurityGroupRules, GetManagedPrefixListEntries,
	DescribeSecurityGroups, AuthorizeIngress, RevokeIngress, CreateTags,
}

// Without returns a policy that allows what p does, except for these actions.
func (p Policy) Without(actions ...Action) Policy {
	narrowed := Policy{}
	for _, statement := range p.orAll() {
		statement.Actions = slices.DeleteFunc(slices.Clone(actionsNeedingPermission), func(action Action) bool {
			return !action.matchesAny(statement.Actions) || action.matchesAny(actions)
		})
		narrowed = append(narrowed, statement)
	}
	return narrowed
}

func (p Policy) orAll() Policy {
	if p == nil {
		return AllowAll()
	}
	return p
}

// resource is what an action is checked against.
type resource struct {
	arn               string
	tags, requestTags map[string]string
	createAction      string
	audiences         []string
	organization      string
}

// anyResource stands in for actions that have no resource-level permissions.
var anyResource = resource{arn: "*"}

func (p Policy) allows(action Action, on resource) bool {
	return p.denial(action, on) == nil &&
		slices.ContainsFunc(p.orAll(), func(s Statement) bool {
			return s.DenyUnless == nil && s.DenyUnlessRequested == nil && action.matchesAny(s.Actions) && s.covers(on)
		})
}

// denial returns the statement that explicitly denies the action, or nil.
func (p Policy) denial(action Action, on resource) *Statement {
	for i, s := range p {
		if action.matchesAny(s.Actions) && s.covers(on) && (!hasTags(on.tags, s.DenyUnless) || !hasTags(on.requestTags, s.DenyUnlessRequested)) {
			return &p[i]
		}
	}
	return nil
}

func hasTags(tags, wanted map[string]string) bool {
	for key, want := range wanted {
		if got, ok := tags[key]; !ok || got != want {
			return false
		}
	}
	return true
}

func hasTagsLike(tags map[string]string, wanted map[string][]string) bool {
	for key, patterns := range wanted {
		if got, ok := tags[key]; !ok || !slices.ContainsFunc(patterns, func(pattern string) bool { return wildcardMatch(pattern, got) }) {
			return false
		}
	}
	return true
}

func (s Statement) covers(on resource) bool {
	return hasTags(on.tags, s.ResourceTags) && hasTagsLike(on.tags, s.ResourceTagsLike) && hasTagsLike(on.requestTags, s.RequestTagsLike) &&
		unsetOr(s.CreateAction, on.createAction) && unsetOr(s.Organization, on.organization) &&
		(s.Audiences == nil || !slices.ContainsFunc(on.audiences, func(audience string) bool { return !slices.Contains(s.Audiences, audience) })) &&
		(len(s.Resources) == 0 || slices.ContainsFunc(s.Resources, func(pattern string) bool { return wildcardMatch(pattern, on.arn) }))
}

func (a Action) matchesAny(patterns []Action) bool {
	return slices.ContainsFunc(patterns, func(pattern Action) bool {
		return wildcardMatch(strings.ToLower(string(pattern)), strings.ToLower(string(a)))
	})
}

func wildcardMatch(pattern, text string) bool {
	for ; pattern != ""; pattern, text = pattern[1:], text[1:] {
		if pattern[0] == '*' {
			for skipped := len(text); skipped >= 0; skipped-- {
				if wildcardMatch(pattern[1:], text[skipped:]) {
					return true
				}
			}
			return false
		}
		if text == "" || (pattern[0] != '?' && pattern[0] != text[0]) {
			return false
		}
	}
	return text == ""
}

// authorize checks an action against the caller's own policy.
func (c *credential) authorize(action Action, on resource) *Refusal {
	switch {
	case c.revoked, c.policy.denial(action, on) != nil:
		return c.denied(action, on, " with an explicit deny in an identity-based policy")
	case !c.policy.allows(action, on):
		return c.denied(action, on, " because no identity-based policy allows the "+string(action)+" action")
	}
	return nil
}

func (c *credential) denied(action Action, on resource, why string) *Refusal {
	what := string(action)
	if on.arn != anyResource.arn {
		what += " on resource: " + on.arn
	}
	refusal := forbidden(AccessDenied, "User: %s is not authorized to perform: %s%s", c.callerARN, what, why)
	if action.service() == EC2 || action.service() == ELB && c.sim.options.EncodeELBDenials {
		refusal.Message += ". Encoded authorization failure message: " + c.encodeDenial(action, on)
	}
	if action.service() == EC2 {
		return forbidden(UnauthorizedOperation, "You are not authorized to perform this operation. %s", refusal.Message)
	}
	return refusal
}

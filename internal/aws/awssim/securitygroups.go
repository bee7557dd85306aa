package awssim

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
)

// Rule is a security group's rule. It has one of CIDR, PrefixList and Peer.
type Rule struct {
	Egress     bool
	Protocol   string // default "tcp"; "-1" is any, on any port
	From, To   int    // To defaults to From
	CIDR       CIDR
	PrefixList string
	Peer       string // a security group's id
}

// SecurityGroup is a security group.
type SecurityGroup struct {
	vpc    *VPC
	id     string
	rules  []TaggedRule
	former []formerRules
	tags   map[string]string
}

// TaggedRule is a rule as its group has it.
type TaggedRule struct {
	Rule
	ID   string
	Tags map[string]string
}

func newRuleID() string { return "sgr-" + randomHex(17) }

// AddSecurityGroup creates a group that, like a new one in AWS, lets nothing in and everything out.
func (v *VPC) AddSecurityGroup() *SecurityGroup {
	v.sim.lock()
	defer v.sim.mu.Unlock()
	return v.addSecurityGroup()
}

func (v *VPC) addSecurityGroup() *SecurityGroup {
	g := &SecurityGroup{vpc: v, id: "sg-" + randomHex(17)}
	for _, everywhere := range []CIDR{"0.0.0.0/0", "::/0"} {
		g.rules = append(g.rules, TaggedRule{Rule: Rule{Egress: true, Protocol: "-1", CIDR: everywhere}, ID: newRuleID()})
	}
	v.securityGroups = append(v.securityGroups, g)
	return g
}

// ID returns the group's id.
func (g *SecurityGroup) ID() string { return g.id }

// Allow adds rules.
func (g *SecurityGroup) Allow(rules ...Rule) {
	for _, rule := range rules {
		g.AllowTagged(rule, nil)
	}
}

// AllowTagged adds a rule with tags.
func (g *SecurityGroup) AllowTagged(rule Rule, tags map[string]string) {
	g.vpc.sim.lock()
	defer g.vpc.sim.mu.Unlock()
	rule.Protocol, rule.To = cmp.Or(rule.Protocol, "tcp"), cmp.Or(rule.To, rule.From)
	g.rules = append(g.rules, TaggedRule{rule, newRuleID(), maps.Clone(tags)})
}

// CloseEgress removes every egress rule.
func (g *SecurityGroup) CloseEgress() {
	g.vpc.sim.lock()
	defer g.vpc.sim.mu.Unlock()
	g.rules = slices.DeleteFunc(g.rules, func(r TaggedRule) bool { return r.Egress })
}

// CloseIngress removes the ingress rules that begin at these ports, or with none every one.
func (g *SecurityGroup) CloseIngress(ports ...int) {
	g.vpc.sim.lock()
	defer g.vpc.sim.mu.Unlock()
	g.rules = slices.DeleteFunc(g.rules, func(r TaggedRule) bool { return !r.Egress && (len(ports) == 0 || slices.Contains(ports, r.From)) })
}

// Ingress returns the ingress rules, oldest first.
func (g *SecurityGroup) Ingress() []TaggedRule {
	g.vpc.sim.lock()
	defer g.vpc.sim.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(g.rules), func(r TaggedRule) bool { return r.Egress })
}

// SetTags replaces the group's tags.
func (g *SecurityGroup) SetTags(tags map[string]string) {
	g.vpc.sim.lock()
	defer g.vpc.sim.mu.Unlock()
	g.tags = maps.Clone(tags)
}

// AddPrefixList creates a managed prefix list in the VPC's account and region, and returns its id.
func (v *VPC) AddPrefixList(entries ...CIDR) string {
	v.sim.lock()
	defer v.sim.mu.Unlock()
	id := "pl-" + randomHex(17)
	v.home.prefixLists[id] = slices.Clone(entries)
	return id
}

// InterfaceSpec describes a network interface.
type InterfaceSpec struct {
	Addresses []string // the primary first
	Prefixes  []CIDR   // delegated
	Instance  string   // whose first interface it is
	Groups    []*SecurityGroup
	// Managed marks the interface of a managed instance, as under EKS Auto Mode. A listing shows it only if asked to.
	Managed bool
}

type networkInterface struct {
	InterfaceSpec
	id   string
	tags map[string]string
}

// AddInterface creates a network interface. A target on one is healthy only if
// the security groups let its health checks through.
func (v *VPC) AddInterface(spec InterfaceSpec) {
	v.sim.lock()
	defer v.sim.mu.Unlock()
	require(len(spec.Addresses) > 0 && len(spec.Groups) > 0, "an interface needs an address and a security group")
	v.interfaces = append(v.interfaces, &networkInterface{InterfaceSpec: spec, id: "eni-" + randomHex(17)})
}

// RemoveInterface deletes the interface with this primary address.
func (v *VPC) RemoveInterface(primary string) {
	v.sim.lock()
	defer v.sim.mu.Unlock()
	v.interfaces = slices.DeleteFunc(v.interfaces, func(n *networkInterface) bool { return n.Addresses[0] == primary })
}

func (n *networkInterface) serves(id string) bool {
	addr, _ := netip.ParseAddr(id)
	return n.Instance == id || slices.Contains(n.Addresses, id) || slices.ContainsFunc(n.Prefixes, func(c CIDR) bool { return c.prefix().Contains(addr) })
}

func (g *Group) sendsTo(zone Zone) bool {
	return g.spec.BalancerZones == nil || zone == "" || zone == AllZones || slices.Contains(g.spec.BalancerZones, zone)
}

func (g *Group) balancerSubnets() []subnet {
	return slices.DeleteFunc(slices.Clone(g.spec.VPC.subnets), func(n subnet) bool { return !g.sendsTo(n.zone) })
}

// checksGetThrough is true of a target that is on no known interface. Where several
// VPCs have its address, the group's own comes first, and then the one with the lowest id.
func (g *Group) checksGetThrough(t Target) bool {
	var others []*VPC
	for _, region := range g.sim.regions {
		others = append(others, region.vpcs...)
	}
	slices.SortFunc(others, func(a, b *VPC) int { return cmp.Compare(a.id, b.id) })
	for _, vpc := range slices.Insert(others, 0, g.spec.VPC) {
		if i := slices.IndexFunc(vpc.interfaces, func(n *networkInterface) bool { return n.serves(t.ID) }); i >= 0 {
			return g.reaches(vpc.interfaces[i], t)
		}
	}
	return true
}

func (g *Group) reaches(n *networkInterface, t Target) bool {
	port := cmp.Or(g.spec.HealthCheckPort, t.Port)
	to, err := netip.ParseAddr(t.ID)
	if err != nil {
		to = netip.MustParseAddr(n.Addresses[0])
	}
	// The balancer has one address, somewhere, in each of its subnets.
	shut := slices.ContainsFunc(g.balancerSubnets(), func(from subnet) bool {
		block := from.ipv4
		if g.spec.IPv6 {
			block = from.ipv6
		}
		return !lets(n.Groups, false, port, block.Addr().Next(), g.spec.BalancerGroups)
	})
	return !shut && (len(g.spec.BalancerGroups) == 0 || lets(g.spec.BalancerGroups, true, port, to, n.Groups))
}

func lets(groups []*SecurityGroup, egress bool, port int, peer netip.Addr, peerGroups []*SecurityGroup) bool {
	for _, group := range groups {
		for _, rule := range group.rules {
			ranges := append([]CIDR{rule.CIDR}, group.vpc.home.prefixLists[rule.PrefixList]...)
			if rule.Egress == egress && (rule.Protocol == "-1" || rule.Protocol == "tcp" && rule.From <= port && port <= rule.To) &&
				(slices.ContainsFunc(ranges, func(c CIDR) bool { return c.prefix().Contains(peer) }) ||
					slices.ContainsFunc(peerGroups, func(g *SecurityGroup) bool { return g.id == rule.Peer })) {
				return true
			}
		}
	}
	return false
}

package awssim

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
	"strings"
)

type interfaceDescription struct {
	ID           string   `xml:"networkInterfaceId"`
	VPCID        string   `xml:"vpcId"`
	Zone         Zone     `xml:"availabilityZone"`
	Primary      string   `xml:"privateIpAddress"`
	Groups       []member `xml:"groupSet>item"`
	IPv4         []member `xml:"privateIpAddressesSet>item"`
	IPv6         []member `xml:"ipv6AddressesSet>item"`
	IPv4Prefixes []member `xml:"ipv4PrefixSet>item"`
	IPv6Prefixes []member `xml:"ipv6PrefixSet>item"`
	Instance     string   `xml:"attachment>instanceId,omitempty"`
	DeviceIndex  int      `xml:"attachment>deviceIndex"`
	Tags         []ec2Tag `xml:"tagSet>item"`
}

// member is an item of any of EC2's small sets.
type member struct {
	GroupID    string `xml:"groupId,omitempty"`
	IPv4       string `xml:"privateIpAddress,omitempty"`
	IPv6       string `xml:"ipv6Address,omitempty"`
	IPv4Prefix CIDR   `xml:"ipv4Prefix,omitempty"`
	IPv6Prefix CIDR   `xml:"ipv6Prefix,omitempty"`
	CIDR       CIDR   `xml:"cidr,omitempty"`
}

func (v *VPC) describeInterface(n *networkInterface) interfaceDescription {
	d := interfaceDescription{ID: n.id, VPCID: v.id, Primary: n.Addresses[0], Instance: n.Instance, Tags: ec2Tags(n.tags)}
	d.Zone, _ = v.zoneOf(netip.MustParseAddr(d.Primary))
	for _, group := range n.Groups {
		d.Groups = append(d.Groups, member{GroupID: group.id})
	}
	for _, address := range n.Addresses {
		if strings.Contains(address, ":") {
			d.IPv6 = append(d.IPv6, member{IPv6: address})
		} else {
			d.IPv4 = append(d.IPv4, member{IPv4: address})
		}
	}
	for _, prefix := range n.Prefixes {
		if prefix.prefix().Addr().Is6() {
			d.IPv6Prefixes = append(d.IPv6Prefixes, member{IPv6Prefix: prefix})
		} else {
			d.IPv4Prefixes = append(d.IPv4Prefixes, member{IPv4Prefix: prefix})
		}
	}
	return d
}

// passes applies the call's filters to a resource with these values for each filter's name. Tags are left to hasTagFilters.
func (f form) passes(values map[string][]string) (bool, *Refusal) {
	for _, filter := range f.members("Filter", ".Name") {
		if isTagFilter(f.Get(filter + ".Name")) {
			continue
		}
		have, known := values[f.Get(filter+".Name")]
		if !known {
			return false, badRequest(InvalidParameterValue, "The filter '%s' is invalid", f.Get(filter+".Name"))
		}
		if !slices.ContainsFunc(f.list(filter+".Value"), func(want string) bool { return slices.Contains(have, want) }) {
			return false, nil
		}
	}
	return true, nil
}

// ec2Page authorizes a listing, and cuts out the page that the call asks for.
func ec2Page[T any](s *Sim, r *request, all []T, key func(T) string, badFilter *Refusal) ([]T, string, *Refusal) {
	if refusal := cmp.Or(r.caller.authorize(r.Action, anyResource), badFilter, r.form.checkRange("MaxResults", 5, 1000)); refusal != nil {
		return nil, "", refusal
	}
	// A token starts with one dot for each empty page that has been sent in its page's place.
	token := r.form.Get("NextToken")
	if strings.Count(token, ".") < s.options.EmptyPages {
		return nil, "." + token, nil
	}
	items, next, ok := page(all, key, strings.TrimLeft(token, "."), s.options.pageSize(cmp.Or(r.form.number("MaxResults"), math.MaxInt)))
	if !ok {
		return nil, "", badRequest(InvalidParameterValue, "The nextToken is invalid")
	}
	return items, next, nil
}

// describeNetworkInterfaces, like AWS, finds no address within a delegated prefix by filter.
func (s *Sim) describeNetworkInterfaces(r *request) (document, *Refusal) {
	var all []interfaceDescription
	var badFilter *Refusal
	for _, vpc := range s.in(r.scope()).vpcs {
		for _, n := range vpc.interfaces {
			if n.Managed && r.form.Get("IncludeManagedResources") != "true" {
				continue
			}
			var wanted bool
			var groups []string
			for _, group := range n.Groups {
				groups = append(groups, group.id)
			}
			wanted, badFilter = r.form.passes(map[string][]string{
				"group-id": groups, "network-interface-id": {n.id}, "subnet-id": {vpc.subnetOf(netip.MustParseAddr(n.Addresses[0])).id},
				"vpc-id": {vpc.id}, "attachment.instance-id": {n.Instance}, "addresses.private-ip-address": n.Addresses, "ipv6-addresses.ipv6-address": n.Addresses,
			})
			if wanted && r.form.hasTagFilters(n.tags) {
				all = append(all, vpc.describeInterface(n))
			}
		}
	}
	items, next, refusal := ec2Page(s, r, all, func(d interfaceDescription) string { return d.ID }, badFilter)
	return struct {
		Items     []interfaceDescription `xml:"networkInterfaceSet>item"`
		NextToken string                 `xml:"nextToken,omitempty"`
	}{items, next}, refusal
}

type ruleDescription struct {
	ID         string   `xml:"securityGroupRuleId"`
	GroupID    string   `xml:"groupId"`
	Egress     bool     `xml:"isEgress"`
	Protocol   string   `xml:"ipProtocol"`
	From       int      `xml:"fromPort"`
	To         int      `xml:"toPort"`
	IPv4       CIDR     `xml:"cidrIpv4,omitempty"`
	IPv6       CIDR     `xml:"cidrIpv6,omitempty"`
	PrefixList string   `xml:"prefixListId,omitempty"`
	Peer       *member  `xml:"referencedGroupInfo"`
	Tags       []ec2Tag `xml:"tagSet>item"`
}

func (g *SecurityGroup) describeRules() (all []ruleDescription) {
	for _, rule := range g.visibleRules() {
		d := ruleDescription{rule.ID, g.id, rule.Egress, rule.Protocol, rule.From, rule.To, rule.CIDR, "", rule.PrefixList, nil, ec2Tags(rule.Tags)}
		if rule.Protocol == "-1" {
			d.From, d.To = -1, -1
		}
		if rule.CIDR.prefix().Addr().Is6() {
			d.IPv4, d.IPv6 = "", rule.CIDR
		}
		if rule.Peer != "" {
			d.Peer = &member{GroupID: rule.Peer}
		}
		all = append(all, d)
	}
	return all
}

func (s *Sim) describeSecurityGroupRules(r *request) (document, *Refusal) {
	var all []ruleDescription
	var badFilter *Refusal
	for _, vpc := range s.in(r.scope()).vpcs {
		for _, group := range vpc.securityGroups {
			var wanted bool
			wanted, badFilter = r.form.passes(map[string][]string{"group-id": {group.id}})
			if wanted {
				all = append(all, group.describeRules()...)
			}
		}
	}
	items, next, refusal := ec2Page(s, r, all, func(d ruleDescription) string { return d.ID }, badFilter)
	return struct {
		Items     []ruleDescription `xml:"securityGroupRuleSet>item"`
		NextToken string            `xml:"nextToken,omitempty"`
	}{items, next}, refusal
}

func (s *Sim) getManagedPrefixListEntries(r *request) (document, *Refusal) {
	entries, known := s.in(r.scope()).prefixLists[r.form.Get("PrefixListId")]
	var unknown *Refusal
	if !known {
		unknown = badRequest("InvalidPrefixListID.NotFound", "The prefix list ID '%s' does not exist", r.form.Get("PrefixListId"))
	}
	var all []member
	for _, entry := range entries {
		all = append(all, member{CIDR: entry})
	}
	items, next, refusal := ec2Page(s, r, all, func(m member) string { return string(m.CIDR) }, unknown)
	return struct {
		Items     []member `xml:"entrySet>item"`
		NextToken string   `xml:"nextToken,omitempty"`
	}{items, next}, refusal
}

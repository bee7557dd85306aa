package awssim

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
)

const ec2TagsOfRequest = "TagSpecification.1.Tag"

func dependencyViolation(id string) *Refusal {
	return badRequest("DependencyViolation", "The resource '%s' has dependencies and cannot be deleted.", id)
}

// hasTagFilters reports whether the tags pass those of the call's filters that are named "tag:<key>".
func (f form) hasTagFilters(tags map[string]string) bool {
	for _, filter := range f.members("Filter", ".Name") {
		key, isTag := strings.CutPrefix(f.Get(filter+".Name"), "tag:")
		value, has := tags[key]
		if isTag && (!has || !slices.Contains(f.list(filter+".Value"), value)) {
			return false
		}
	}
	return true
}

func isTagFilter(name string) bool { return strings.HasPrefix(name, "tag:") }

type availabilityZone struct {
	Name Zone   `xml:"zoneName"`
	ID   ZoneID `xml:"zoneId"`
}

// describeAvailabilityZones ignores filters, as every zone is an ordinary one and available.
func (s *Sim) describeAvailabilityZones(r *request) (document, *Refusal) {
	var result struct {
		Zones []availabilityZone `xml:"availabilityZoneInfo>item"`
	}
	home := s.in(r.scope())
	for _, letter := range "abcdef" {
		zone := home.zone(string(letter))
		result.Zones = append(result.Zones, availabilityZone{zone, home.zoneID(zone)})
	}
	return result, nil
}

type vpcDescription struct {
	ID   string   `xml:"vpcId"`
	Tags []ec2Tag `xml:"tagSet>item"`
}

func (s *Sim) describeVPCs(r *request) (document, *Refusal) {
	vpcs, refusal := s.in(r.scope()).selectVPCs(r.form)
	var result struct {
		VPCs []vpcDescription `xml:"vpcSet>item"`
	}
	for _, vpc := range vpcs {
		if r.form.hasTagFilters(vpc.tags) {
			result.VPCs = append(result.VPCs, vpcDescription{vpc.id, ec2Tags(vpc.tags)})
		}
	}
	return result, refusal
}

func (r *regional) vpcByID(id string) (*VPC, *Refusal) {
	for _, vpc := range r.vpcs {
		if vpc.id == id {
			return vpc, nil
		}
	}
	return nil, badRequest("InvalidVpcID.NotFound", "The vpc ID '%s' does not exist", id)
}

func (r *regional) subnetByID(id string) (*VPC, subnet, *Refusal) {
	for _, vpc := range r.vpcs {
		for _, n := range vpc.subnets {
			if n.id == id {
				return vpc, n, nil
			}
		}
	}
	return nil, subnet{}, badRequest("InvalidSubnetID.NotFound", "The subnet ID '%s' does not exist", id)
}

func (s *Sim) createVPC(r *request) (document, *Refusal) {
	block, err := netip.ParsePrefix(r.form.Get("CidrBlock"))
	if err != nil || block.Bits() < 16 || block.Bits() > 28 {
		return nil, badRequest("InvalidVpc.Range", "The CIDR '%s' is invalid.", r.form.Get("CidrBlock"))
	}
	vpc := s.addVPC(VPCSpec{Account: r.caller.account, Region: r.Region, Subnets: []Subnet{}})
	vpc.block, vpc.tags = block, r.form.pairs(ec2TagsOfRequest)
	return struct {
		VPC vpcDescription `xml:"vpc"`
	}{vpcDescription{vpc.id, ec2Tags(vpc.tags)}}, nil
}

func (s *Sim) deleteVPC(r *request) (document, *Refusal) {
	home := s.in(r.scope())
	vpc, refusal := home.vpcByID(r.form.Get("VpcId"))
	if refusal != nil {
		return nil, refusal
	}
	if len(vpc.subnets)+len(vpc.securityGroups) > 0 {
		return nil, dependencyViolation(vpc.id)
	}
	home.vpcs = slices.DeleteFunc(home.vpcs, func(other *VPC) bool { return other == vpc })
	return returned{true}, nil
}

func (s *Sim) createSubnet(r *request) (document, *Refusal) {
	vpc, refusal := s.in(r.scope()).vpcByID(r.form.Get("VpcId"))
	if refusal != nil {
		return nil, refusal
	}
	block, err := netip.ParsePrefix(r.form.Get("CidrBlock"))
	zone := Zone(r.form.Get("AvailabilityZone"))
	switch {
	case err != nil || !vpc.block.Contains(block.Addr()) || block.Bits() < vpc.block.Bits():
		return nil, badRequest("InvalidSubnet.Range", "The CIDR '%s' is invalid.", r.form.Get("CidrBlock"))
	case slices.ContainsFunc(vpc.subnets, func(n subnet) bool { return n.ipv4.Overlaps(block) }):
		return nil, badRequest("InvalidSubnet.Conflict", "The CIDR '%s' conflicts with another subnet", block)
	case !vpc.hasZone(zone):
		return nil, badRequest(InvalidParameterValue, "Value (%s) for parameter availabilityZone is invalid.", zone)
	}
	vpc.addSubnet(Subnet{Zone: zone, IPv4: CIDR(block.String())})
	created := &vpc.subnets[len(vpc.subnets)-1]
	created.tags = r.form.pairs(ec2TagsOfRequest)
	return struct {
		Subnet subnetDescription `xml:"subnet"`
	}{vpc.describe(*created)}, nil
}

func (s *Sim) deleteSubnet(r *request) (document, *Refusal) {
	vpc, doomed, refusal := s.in(r.scope()).subnetByID(r.form.Get("SubnetId"))
	if refusal != nil {
		return nil, refusal
	}
	for _, n := range vpc.interfaces {
		if vpc.subnetOf(netip.MustParseAddr(n.Addresses[0])).id == doomed.id {
			return nil, dependencyViolation(doomed.id)
		}
	}
	for _, balancer := range vpc.home.balancers {
		if slices.ContainsFunc(balancer.subnets, func(n subnet) bool { return n.id == doomed.id }) {
			return nil, dependencyViolation(doomed.id)
		}
	}
	vpc.subnets = slices.DeleteFunc(vpc.subnets, func(n subnet) bool { return n.id == doomed.id })
	return returned{true}, nil
}

func (s *Sim) createSecurityGroup(r *request) (document, *Refusal) {
	vpc, refusal := s.in(r.scope()).vpcByID(r.form.Get("VpcId"))
	if refusal != nil {
		return nil, refusal
	}
	group := vpc.addSecurityGroup()
	group.tags = r.form.pairs(ec2TagsOfRequest)
	return securityGroupDescription{group.id, ec2Tags(group.tags)}, nil
}

func (s *Sim) deleteSecurityGroup(r *request) (document, *Refusal) {
	group, refusal := s.in(r.scope()).securityGroup(r.form.Get("GroupId"))
	if refusal != nil {
		return nil, refusal
	}
	if group.inUse() {
		return nil, dependencyViolation(group.id)
	}
	group.vpc.securityGroups = slices.DeleteFunc(group.vpc.securityGroups, func(other *SecurityGroup) bool { return other == group })
	return returned{true}, nil
}

// inUse reports whether an interface or a load balancer has the group, or another group's rule names it.
func (g *SecurityGroup) inUse() bool {
	for _, other := range g.vpc.securityGroups {
		if other != g && slices.ContainsFunc(other.rules, func(rule TaggedRule) bool { return rule.Peer == g.id }) {
			return true
		}
	}
	return slices.ContainsFunc(g.vpc.interfaces, func(n *networkInterface) bool { return slices.Contains(n.Groups, g) }) ||
		slices.ContainsFunc(g.vpc.home.balancers, func(b *createdBalancer) bool { return slices.Contains(b.securityGroups, g) })
}

func (r *regional) securityGroupsByID(ids []string) ([]*SecurityGroup, *Refusal) {
	var groups []*SecurityGroup
	for _, id := range ids {
		group, refusal := r.securityGroup(id)
		if refusal != nil {
			return nil, refusal
		}
		groups = append(groups, group)
	}
	return groups, nil
}

// createNetworkInterface needs the call to name its security groups. Without an address, it takes the subnet's first free one.
func (s *Sim) createNetworkInterface(r *request) (document, *Refusal) {
	home := s.in(r.scope())
	vpc, in, refusal := home.subnetByID(r.form.Get("SubnetId"))
	if refusal != nil {
		return nil, refusal
	}
	groups, refusal := home.securityGroupsByID(r.form.list("SecurityGroupId"))
	if refusal != nil {
		return nil, refusal
	}
	if r.form.Has("PrivateIpAddress") && r.form.Has("Ipv4Prefix.1.Ipv4Prefix") {
		return nil, badRequest("InvalidParameterCombination", "IPv4 prefixes cannot be specified with specific private IPv4 addresses")
	}
	addr, err := netip.ParseAddr(cmp.Or(r.form.Get("PrivateIpAddress"), vpc.firstFreeAddress(in).String()))
	if err != nil || !in.ipv4.Contains(addr) || len(groups) == 0 {
		return nil, badRequest(InvalidParameterValue, "The simulator needs an address within the subnet, and a security group")
	}
	spec := InterfaceSpec{Addresses: []string{addr.String()}, Groups: groups}
	for _, member := range r.form.members("Ipv4Prefix", ".Ipv4Prefix") {
		prefix, err := netip.ParsePrefix(r.form.Get(member + ".Ipv4Prefix"))
		if err != nil || prefix.Bits() != 28 || !in.ipv4.Contains(prefix.Addr()) {
			return nil, badRequest(InvalidParameterValue, "A prefix must be a /28 within the subnet")
		}
		spec.Prefixes = append(spec.Prefixes, CIDR(prefix.String()))
	}
	created := &networkInterface{InterfaceSpec: spec, id: "eni-" + randomHex(17), tags: r.form.pairs(ec2TagsOfRequest)}
	vpc.interfaces = append(vpc.interfaces, created)
	return struct {
		Interface interfaceDescription `xml:"networkInterface"`
	}{vpc.describeInterface(created)}, nil
}

// firstFreeAddress skips the four that AWS reserves at the start of a subnet.
func (v *VPC) firstFreeAddress(in subnet) netip.Addr {
	var taken []string
	for _, n := range v.interfaces {
		taken = append(taken, n.Addresses...)
	}
	addr := in.ipv4.Addr()
	for i := 0; i < 4 || slices.Contains(taken, addr.String()); i++ {
		addr = addr.Next()
	}
	return addr
}

func (s *Sim) deleteNetworkInterface(r *request) (document, *Refusal) {
	id := r.form.Get("NetworkInterfaceId")
	for _, vpc := range s.in(r.scope()).vpcs {
		if i := slices.IndexFunc(vpc.interfaces, func(n *networkInterface) bool { return n.id == id }); i >= 0 {
			vpc.interfaces = slices.Delete(vpc.interfaces, i, i+1)
			return returned{true}, nil
		}
	}
	return nil, badRequest("InvalidNetworkInterfaceID.NotFound", "The networkInterface ID '%s' does not exist", id)
}

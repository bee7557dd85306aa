package awssim

import (
	"cmp"
	"net/netip"
	"slices"
)

// CIDR is an address block, such as "10.0.0.0/24".
type CIDR string

// prefix returns a prefix that contains nothing for the empty CIDR.
func (c CIDR) prefix() netip.Prefix {
	if c == "" {
		return netip.Prefix{}
	}
	return netip.MustParsePrefix(string(c))
}

// Zone is an availability zone's name, or [AllZones].
type Zone string

// AllZones is the zone of a target outside the VPC that every zone may send to.
const AllZones Zone = "all"

// Subnet describes a subnet, with a block of either family or both.
type Subnet struct {
	Zone Zone // default: the region's zone "a"
	IPv4 CIDR
	IPv6 CIDR
}

// VPCSpec describes a VPC.
type VPCSpec struct {
	Account AccountID
	Region  Region
	// Subnets defaults to 10.0.0.0/17 with 2001:db8::/64 in zone "a", and
	// 10.0.128.0/17 with 2001:db8:0:1::/64 in zone "b".
	Subnets []Subnet
	// PeeredIPv6 are the blocks beyond the subnets in which IPv6 targets may lie.
	PeeredIPv6 []CIDR
}

// VPC is a network, with the instances and load balancers in it.
type VPC struct {
	sim        *Sim
	home       *regional
	id         string
	subnets    []subnet
	peeredIPv6 []netip.Prefix
	// block and tags are set if a call created the VPC.
	block netip.Prefix
	tags  map[string]string

	securityGroups []*SecurityGroup
	interfaces     []*networkInterface

	instances map[string]*Instance // by id
	albPorts  map[string][]int     // listener ports by ARN
}

type subnet struct {
	id         string
	zone       Zone
	ipv4, ipv6 netip.Prefix
	tags       map[string]string
}

// AddVPC creates a VPC. Groups that name none share a default one per account and region.
func (s *Sim) AddVPC(spec VPCSpec) *VPC {
	s.lock()
	defer s.mu.Unlock()
	return s.addVPC(spec)
}

func (s *Sim) addVPC(spec VPCSpec) *VPC {
	home := s.in(scope{cmp.Or(spec.Account, DefaultAccount), cmp.Or(spec.Region, DefaultRegion)})
	vpc := &VPC{sim: s, home: home, id: "vpc-" + randomHex(17), instances: map[string]*Instance{}, albPorts: map[string][]int{}}
	if spec.Subnets == nil {
		spec.Subnets = []Subnet{
			{home.zone("a"), "10.0.0.0/17", "2001:db8::/64"},
			{home.zone("b"), "10.0.128.0/17", "2001:db8:0:1::/64"},
		}
	}
	for _, n := range spec.Subnets {
		vpc.addSubnet(n)
	}
	for _, block := range spec.PeeredIPv6 {
		vpc.peeredIPv6 = append(vpc.peeredIPv6, block.prefix())
	}
	home.vpcs = append(home.vpcs, vpc)
	return vpc
}

// ID returns the VPC's id.
func (v *VPC) ID() string { return v.id }

// AddSubnet adds a subnet to the VPC. Targets already registered keep their zones.
func (v *VPC) AddSubnet(n Subnet) {
	v.sim.lock()
	defer v.sim.mu.Unlock()
	v.addSubnet(n)
}

func (v *VPC) addSubnet(n Subnet) {
	v.subnets = append(v.subnets, subnet{"subnet-" + randomHex(17), cmp.Or(n.Zone, v.home.zone("a")), n.IPv4.prefix(), n.IPv6.prefix(), nil})
}

// subnetOf returns the subnet that holds the address, or the zero subnet.
func (v *VPC) subnetOf(addr netip.Addr) subnet {
	for _, n := range v.subnets {
		if n.ipv4.Contains(addr) || n.ipv6.Contains(addr) {
			return n
		}
	}
	return subnet{}
}

// zoneOf returns the zone of the subnet that holds the address, if one does.
func (v *VPC) zoneOf(addr netip.Addr) (Zone, bool) {
	n := v.subnetOf(addr)
	return n.zone, n.id != ""
}

func (s scope) zone(letter string) Zone { return Zone(string(s.region) + letter) }

// hasZone reports whether a zone is one of the region's "a" to "f", or has a subnet.
func (v *VPC) hasZone(zone Zone) bool {
	for _, letter := range "abcdef" {
		if zone == v.home.zone(string(letter)) {
			return true
		}
	}
	return slices.ContainsFunc(v.subnets, func(n subnet) bool { return n.zone == zone })
}

package model

import "net/netip"

type (
	// SecurityGroupID is such as sg-0123456789abcdef0.
	SecurityGroupID string
	// SubnetID is such as subnet-0123456789abcdef0.
	SubnetID string
	// InterfaceID is such as eni-0123456789abcdef0.
	InterfaceID string
	// PrefixListID is such as pl-0123456789abcdef0.
	PrefixListID string
)

// Subnet is a subnet with its blocks of either family.
type Subnet struct {
	ID     SubnetID
	Zone   Zone
	Ranges []netip.Prefix
}

// Balancer is a load balancer. Its subnets lack their ranges.
type Balancer struct {
	Name           string
	VPC            VPCID
	SecurityGroups []SecurityGroupID
	Subnets        []Subnet
}

// Interface is a network interface.
type Interface struct {
	ID             InterfaceID
	VPC            VPCID
	Zone           Zone
	SecurityGroups []SecurityGroupID
	// Addresses has its own addresses, the primary first, and then its delegated prefixes.
	Addresses []netip.Prefix
	// PrimaryOf is the instance whose first interface this is, if any.
	PrimaryOf TargetID
}

// Transport is an IP protocol, as EC2 spells it.
type Transport string

// The transports.
const (
	TCP          Transport = "tcp"
	UDP          Transport = "udp"
	AnyTransport Transport = "-1"
)

// Rule is a security group's rule. It has one of CIDR, PrefixList and Peer.
type Rule struct {
	Egress     bool
	Transport  Transport
	From, To   int
	CIDR       netip.Prefix
	PrefixList PrefixListID
	Peer       SecurityGroupID
}

// Transports returns what the protocol's traffic uses.
func (p Protocol) Transports() []Transport {
	switch p {
	case "UDP", "QUIC", "GENEVE":
		return []Transport{UDP}
	case "TCP_UDP", "TCP_QUIC":
		return []Transport{TCP, UDP}
	default:
		return []Transport{TCP}
	}
}

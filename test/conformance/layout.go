package main

import (
	"fmt"

	"github.com/tgbroker/tgbroker/internal/model"
)

const (
	// runTag is on everything that a run creates, and alone decides what is removed. Its value is the run's id.
	runTag = "tgbroker-conformance"
	// accessTag is what the member role's policy requires of a group before it may be changed.
	accessTag = "tgbroker-conformance-access"
	rolePath  = "/tgbroker-conformance/"
	// inlinePolicy is the name of each role's one policy.
	inlinePolicy = "conformance"
)

// The network. It has no gateway and no peering, so its ranges cannot clash with any other.
const (
	vpcBlock     = "10.213.0.0/16"
	targetsBlock = "10.213.0.0/20"
	// The load balancer has subnets of its own, so that it takes no target's address.
	balancerBlockA, balancerBlockB = "10.213.16.0/24", "10.213.17.0/24"

	delegatedPrefix  = "10.213.15.0/28"
	delegatedAddress = "10.213.15.5"

	groupPort model.Port = 8080
)

// label tells one of a run's resources from the others.
type label string

const (
	networkVPC       label = "vpc"
	targetsSubnet    label = "targets"
	balancerSubnetA  label = "balancer-a"
	balancerSubnetB  label = "balancer-b"
	prefixInterface  label = "prefix"
	internalBalancer label = "balancer"

	// openFirewall is the only security group with accessTag.
	openFirewall   label = "open-sg"
	closedFirewall label = "closed-sg"
	fullFirewall   label = "full-sg"

	mainGroup label = "main"
	// tcpGroup is the only target group for a Network Load Balancer. The others are on HTTP.
	tcpGroup label = "tcp"
	// zonalGroup has cross-zone balancing off.
	zonalGroup label = "zonal"
	bulkGroup  label = "bulk"
	// closedGroup is the only target group without accessTag.
	closedGroup label = "closed"
	// replacedGroup is deleted and created again during the set-up.
	replacedGroup label = "replaced"

	// hubRole stands for the broker's own role, and assumes the others.
	hubRole label = "hub"
	// memberRole has the policies that `broker iam` prints.
	memberRole label = "member"
	// limitedRole may not tag rules, and unlike memberRole takes sessions with tags.
	limitedRole label = "limited"
	// distrustingRole lets nobody assume it.
	distrustingRole label = "distrusting"
	// fencedRole may assume others only under a condition on their organization.
	fencedRole label = "fenced"
)

var (
	firewalls    = []label{closedFirewall, openFirewall, fullFirewall}
	targetGroups = []label{mainGroup, tcpGroup, zonalGroup, bulkGroup, closedGroup, replacedGroup}
)

func (o options) subnets() []label {
	if o.loadBalancer {
		return []label{targetsSubnet, balancerSubnetA, balancerSubnetB}
	}
	return []label{targetsSubnet}
}

func (o options) roles() []label {
	roles := []label{hubRole, memberRole, limitedRole, distrustingRole}
	if o.organization != "" {
		roles = append(roles, fencedRole)
	}
	return roles
}

// name is within ELB's limit of 32 characters.
func (r runID) name(of label) string { return fmt.Sprintf("tgbc-%s-%s", r, of) }

func (r runID) tags(of label) model.Tags {
	tags := model.Tags{runTag: string(r), "Name": r.name(of)}
	switch of {
	case openFirewall, mainGroup, tcpGroup, zonalGroup, bulkGroup, replacedGroup:
		tags[accessTag] = string(r)
	default:
	}
	return tags
}

func (o options) roleARN(of label) string {
	return o.iamARN("role" + rolePath + o.run.name(of))
}

func (o options) iamARN(resource string) string {
	return fmt.Sprintf("arn:%s:iam::%s:%s", o.lane.Region.Partition(), o.lane.Account, resource)
}

func target(address string, zone model.Zone) model.TargetSpec {
	return model.TargetSpec{Target: model.Target{ID: model.TargetID(address), Port: groupPort}, Placement: model.Placement{Zone: zone}}
}

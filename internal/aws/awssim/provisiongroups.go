package awssim

import (
	"cmp"
	"slices"
	"strconv"
	"time"
)

// createdBalancer is an internal ALB that a call created. Other groups each have an implied balancer of their own.
type createdBalancer struct {
	arn, name      string
	vpc            *VPC
	subnets        []subnet
	securityGroups []*SecurityGroup
	tags           map[string]string
}

func (b *createdBalancer) describe() balancerDescription {
	d := balancerDescription{ARN: b.arn, Name: b.name, VPCID: b.vpc.id, State: "active"}
	for _, group := range b.securityGroups {
		d.SecurityGroups = append(d.SecurityGroups, group.id)
	}
	for _, n := range b.subnets {
		d.Zones = append(d.Zones, zoneDescription{n.zone, n.id})
	}
	return d
}

// balancerByARN returns nil unless a call created that load balancer.
func (r *regional) balancerByARN(arn string) *createdBalancer {
	for _, balancer := range r.balancers {
		if balancer.arn == arn {
			return balancer
		}
	}
	return nil
}

// createTargetGroup makes only IPv4 groups of addresses, on HTTP or TCP.
func (s *Sim) createTargetGroup(r *request) (document, *Refusal) {
	home, name, protocol := s.in(r.scope()), r.form.Get("Name"), Protocol(r.form.Get("Protocol"))
	vpc, noVPC := home.vpcByID(r.form.Get("VpcId"))
	switch {
	case !groupNameSyntax.MatchString(name):
		return nil, invalid("'%s' is not a valid target group name", name)
	case TargetType(r.form.Get("TargetType")) != TypeIP || protocol != HTTP && protocol != TCP:
		return nil, invalid("The simulator creates only target groups of type ip with the protocol HTTP or TCP")
	case noVPC != nil:
		return nil, invalid("The VPC ID '%s' is not found", r.form.Get("VpcId"))
	}
	group := home.groups[name]
	if group == nil {
		group = s.addGroup(GroupSpec{Name: name, VPC: vpc, Protocol: protocol, Port: r.form.number("Port"), Tags: r.form.pairs("Tags.member"), NotInUse: true})
	} else if group.spec.VPC != vpc || group.spec.Protocol != protocol || group.spec.Port != r.form.number("Port") {
		return nil, badRequest("DuplicateTargetGroupName", "A target group with the same name '%s' exists, but with different settings", name)
	}
	return struct {
		Groups []groupDescription `xml:"TargetGroups>member"`
	}{[]groupDescription{group.describe()}}, nil
}

func (s *Sim) modifyTargetGroupAttributes(r *request) (document, *Refusal) {
	group, refusal := s.in(r.scope()).groupByARN(r.form.Get("TargetGroupArn"))
	if refusal != nil {
		return nil, refusal
	}
	spec := group.spec
	for key, value := range r.form.pairs("Attributes.member") {
		seconds, err := strconv.Atoi(value)
		switch {
		case key == "load_balancing.cross_zone.enabled":
			spec.CrossZoneOff = value == "false"
		case key == "deregistration_delay.timeout_seconds" && err == nil && seconds >= 0 && seconds <= 3600:
			spec.DeregistrationDelay = cmp.Or(time.Duration(seconds)*time.Second, Instant)
		default:
			return nil, invalid("The simulator does not take the value '%s' for the attribute '%s'", value, key)
		}
	}
	group.spec.CrossZoneOff, group.spec.DeregistrationDelay = spec.CrossZoneOff, spec.DeregistrationDelay
	return struct{}{}, nil
}

// deleteTargetGroup succeeds for a group that has gone.
func (s *Sim) deleteTargetGroup(r *request) (document, *Refusal) {
	group, refusal := s.in(r.scope()).groupByARN(r.form.Get("TargetGroupArn"))
	switch {
	case refusal != nil && refusal.Code == TargetGroupNotFound:
		return struct{}{}, nil
	case refusal != nil:
		return nil, refusal
	case !group.spec.NotInUse:
		return nil, badRequest("ResourceInUse", "Target group '%s' is currently in use by a listener or a rule", group.arn)
	}
	group.delete()
	return struct{}{}, nil
}

func (s *Sim) createLoadBalancer(r *request) (document, *Refusal) {
	home, name := s.in(r.scope()), r.form.Get("Name")
	if r.form.Get("Scheme") != "internal" || !unsetOr(r.form.Get("Type"), "application") || !groupNameSyntax.MatchString(name) {
		return nil, invalid("The simulator creates only internal Application Load Balancers, with valid names")
	}
	groups, refusal := home.securityGroupsByID(r.form.list("SecurityGroups.member"))
	if refusal != nil {
		return nil, badRequest("InvalidSecurityGroup", "%s", refusal.Message)
	}
	balancer := &createdBalancer{arn: home.arn(ELB, "loadbalancer/app/"+name+"/"+randomHex(16)), name: name, securityGroups: groups, tags: r.form.pairs("Tags.member")}
	zones := map[Zone]bool{}
	for _, id := range r.form.list("Subnets.member") {
		vpc, n, refusal := home.subnetByID(id)
		if refusal != nil {
			return nil, badRequest("SubnetNotFound", "%s", refusal.Message)
		}
		balancer.vpc, balancer.subnets = vpc, append(balancer.subnets, n)
		zones[n.zone] = true
	}
	if len(zones) < 2 || len(zones) != len(balancer.subnets) {
		return nil, invalid("At least two subnets in two different Availability Zones must be specified")
	}
	home.balancers = append(home.balancers, balancer)
	return struct {
		Balancers []balancerDescription `xml:"LoadBalancers>member"`
	}{[]balancerDescription{balancer.describe()}}, nil
}

// createListener puts the group of its default action in use. The listener itself is not kept.
func (s *Sim) createListener(r *request) (document, *Refusal) {
	home := s.in(r.scope())
	balancer := home.balancerByARN(r.form.Get("LoadBalancerArn"))
	if balancer == nil {
		return nil, badRequest(LoadBalancerNotFound, "One or more load balancers not found")
	}
	group, refusal := home.groupByARN(r.form.Get("DefaultActions.member.1.TargetGroupArn"))
	if refusal != nil {
		return nil, refusal
	}
	if !group.spec.NotInUse && group.balancerARN != balancer.arn {
		return nil, badRequest("TargetGroupAssociationLimit", "The target group '%s' cannot be associated with more than one load balancer", group.arn)
	}
	group.balancerARN, group.spec.NotInUse, group.spec.BalancerGroups = balancer.arn, false, balancer.securityGroups
	group.spec.BalancerZones = nil
	for _, n := range balancer.subnets {
		group.spec.BalancerZones = append(group.spec.BalancerZones, n.zone)
	}
	return struct{}{}, nil
}

// deleteLoadBalancer succeeds for one that has gone.
func (s *Sim) deleteLoadBalancer(r *request) (document, *Refusal) {
	home := s.in(r.scope())
	balancer := home.balancerByARN(r.form.Get("LoadBalancerArn"))
	if balancer == nil {
		return struct{}{}, nil
	}
	home.balancers = slices.DeleteFunc(home.balancers, func(other *createdBalancer) bool { return other == balancer })
	for _, group := range home.groups {
		if group.balancerARN == balancer.arn {
			group.spec.NotInUse, group.spec.BalancerGroups, group.spec.BalancerZones = true, nil, nil
		}
	}
	return struct{}{}, nil
}

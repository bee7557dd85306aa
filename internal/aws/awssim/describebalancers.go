package awssim

import (
	"cmp"
	"slices"
	"strconv"
)

type balancerDescription struct {
	ARN            string            `xml:"LoadBalancerArn"`
	Name           string            `xml:"LoadBalancerName"`
	VPCID          string            `xml:"VpcId"`
	State          string            `xml:"State>Code,omitempty"`
	SecurityGroups []string          `xml:"SecurityGroups>member"`
	Zones          []zoneDescription `xml:"AvailabilityZones>member"`
}

type zoneDescription struct {
	ZoneName Zone
	SubnetID string `xml:"SubnetId"`
}

func (s *Sim) describeLoadBalancers(r *request) (document, *Refusal) {
	if refusal := r.caller.authorize(r.Action, anyResource); refusal != nil {
		return nil, refusal
	}
	arns := r.form.list("LoadBalancerArns.member")
	var result struct {
		Balancers []balancerDescription `xml:"LoadBalancers>member"`
	}
	home := s.in(r.scope())
	for _, balancer := range home.balancers {
		if len(arns) == 0 || slices.Contains(arns, balancer.arn) {
			result.Balancers = append(result.Balancers, balancer.describe())
		}
	}
	for _, g := range home.groups {
		if g.spec.NotInUse || home.balancerByARN(g.balancerARN) != nil || len(arns) > 0 && !slices.Contains(arns, g.balancerARN) {
			continue
		}
		d := balancerDescription{ARN: g.balancerARN, Name: g.spec.Name, VPCID: g.spec.VPC.id, State: "active"}
		for _, group := range g.spec.BalancerGroups {
			d.SecurityGroups = append(d.SecurityGroups, group.id)
		}
		for _, n := range g.balancerSubnets() {
			d.Zones = append(d.Zones, zoneDescription{n.zone, n.id})
		}
		result.Balancers = append(result.Balancers, d)
	}
	if len(result.Balancers) < len(arns) {
		return nil, badRequest(LoadBalancerNotFound, "One or more load balancers not found")
	}
	return result, nil
}

func (s *Sim) describeTargetGroupAttributes(r *request) (document, *Refusal) {
	g, notFound := s.in(r.scope()).groupByARN(r.form.Get("TargetGroupArn"))
	if refusal := cmp.Or(r.caller.authorize(r.Action, anyResource), notFound); refusal != nil {
		return nil, refusal
	}
	attributes := []tag{{"deregistration_delay.timeout_seconds", strconv.Itoa(int(max(0, g.spec.DeregistrationDelay.Seconds())))}}
	if !g.spec.forALB() {
		attributes = append(attributes, tag{"preserve_client_ip.enabled", strconv.FormatBool(g.spec.PreserveClientIP)})
	}
	return struct {
		Attributes []tag `xml:"Attributes>member"`
	}{attributes}, nil
}

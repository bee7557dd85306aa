package awssim

import (
	"cmp"
	"math"
	"slices"
)

type subnetDescription struct {
	ID         string            `xml:"subnetId"`
	State      string            `xml:"state"`
	Owner      AccountID         `xml:"ownerId"`
	VPCID      string            `xml:"vpcId"`
	Zone       Zone              `xml:"availabilityZone"`
	ZoneID     ZoneID            `xml:"availabilityZoneId"`
	IPv4       string            `xml:"cidrBlock,omitempty"`
	IPv6       []ipv6Association `xml:"ipv6CidrBlockAssociationSet>item"`
	IPv6Native bool              `xml:"ipv6Native"`
	Tags       []ec2Tag          `xml:"tagSet>item"`
}

type ipv6Association struct {
	Block string `xml:"ipv6CidrBlock"`
	State string `xml:"ipv6CidrBlockState>state"`
}

// describeSubnets sees only the caller's own VPCs. Filtering on any other finds
// nothing, which is not an error.
func (s *Sim) describeSubnets(r *request) (document, *Refusal) {
	vpcs, badFilter := s.in(r.scope()).selectVPCs(r.form)
	if refusal := cmp.Or(r.caller.authorize(r.Action, anyResource), badFilter); refusal != nil {
		return nil, refusal
	}
	if r.form.checkRange("MaxResults", 5, 1000) != nil {
		return nil, badRequest(InvalidParameterValue, "Value ( %s ) for parameter maxResults is invalid. Expecting a value from 5 to 1000.",
			r.form.Get("MaxResults"))
	}
	var subnets []subnetDescription
	for _, vpc := range vpcs {
		for _, n := range vpc.subnets {
			if r.form.hasTagFilters(n.tags) {
				subnets = append(subnets, vpc.describe(n))
			}
		}
	}
	size := s.options.pageSize(cmp.Or(r.form.number("MaxResults"), math.MaxInt))
	subnets, next, ok := page(subnets, func(d subnetDescription) string { return d.ID }, r.form.Get("NextToken"), size)
	if !ok {
		return nil, badRequest(InvalidParameterValue, "The nextToken is invalid")
	}
	return struct {
		RequestID string              `xml:"requestId"`
		Subnets   []subnetDescription `xml:"subnetSet>item"`
		NextToken string              `xml:"nextToken,omitempty"`
	}{r.RequestID, subnets, next}, nil
}

func (r *regional) selectVPCs(f form) ([]*VPC, *Refusal) {
	unsupported := badRequest(InvalidParameterValue, "The simulator selects subnets only by the filter 'vpc-id' and by tags")
	if f.Has("SubnetId.1") {
		return nil, unsupported
	}
	vpcs := slices.Clone(r.vpcs)
	for _, filter := range f.members("Filter", ".Name") {
		if isTagFilter(f.Get(filter + ".Name")) {
			continue
		}
		if f.Get(filter+".Name") != "vpc-id" {
			return nil, unsupported
		}
		ids := f.list(filter + ".Value")
		vpcs = slices.DeleteFunc(vpcs, func(vpc *VPC) bool { return !slices.Contains(ids, vpc.id) })
	}
	return vpcs, nil
}

func (v *VPC) describe(n subnet) subnetDescription {
	d := subnetDescription{ID: n.id, State: "available", Owner: v.home.account, VPCID: v.id, Zone: n.zone, ZoneID: v.home.zoneID(n.zone), IPv6Native: !n.ipv4.IsValid(), Tags: ec2Tags(n.tags)}
	if n.ipv4.IsValid() {
		d.IPv4 = n.ipv4.String()
	}
	if n.ipv6.IsValid() {
		d.IPv6 = []ipv6Association{{n.ipv6.String(), "associated"}}
	}
	return d
}

package awssim

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	maxGroupsPerLookup = 20
	maxGroupsPerPage   = 400
)

var groupNameAndID = regexp.MustCompile(`^([a-zA-Z0-9-]{1,32})/[0-9a-f]{16}$`)

// groupByARN takes an ARN of another account or region for malformed, not for missing.
func (r *regional) groupByARN(arn string) (*Group, *Refusal) {
	rest, local := strings.CutPrefix(arn, r.arn(ELB, "targetgroup/"))
	match := groupNameAndID.FindStringSubmatch(rest)
	if !local || match == nil {
		return nil, invalid("'%s' is not a valid target group ARN", arn)
	}
	group := r.groups[match[1]]
	if group == nil || group.arn != arn {
		return nil, badRequest(TargetGroupNotFound, "Target groups '%s' not found", arn)
	}
	return group, nil
}

func (r *regional) groupByName(name string) (*Group, *Refusal) {
	if !groupNameSyntax.MatchString(name) {
		return nil, invalid("'%s' is not a valid target group name", name)
	}
	if r.groups[name] == nil {
		return nil, badRequest(TargetGroupNotFound, "One or more target groups not found")
	}
	return r.groups[name], nil
}

// lookUpAll fails as a whole if any one group is unknown.
func lookUpAll(keys []string, lookUp func(string) (*Group, *Refusal)) ([]*Group, *Refusal) {
	if len(keys) > maxGroupsPerLookup {
		return nil, invalid("You cannot describe more than '%d' resources at a time", maxGroupsPerLookup)
	}
	var groups []*Group
	for _, key := range keys {
		group, refusal := lookUp(key)
		if refusal != nil {
			return nil, refusal
		}
		if !slices.Contains(groups, group) {
			groups = append(groups, group)
		}
	}
	return groups, nil
}

func (r *regional) selectGroups(f form) ([]*Group, *Refusal) {
	arns, names, balancer := f.list("TargetGroupArns.member"), f.list("Names.member"), f.Get("LoadBalancerArn")
	switch {
	case min(len(arns), 1)+min(len(names), 1)+min(len(balancer), 1) > 1:
		return nil, invalid("Only one of a load balancer ARN, target group names and target group ARNs can be specified")
	case len(arns) > 0:
		return lookUpAll(arns, r.groupByARN)
	case len(names) > 0:
		return lookUpAll(names, r.groupByName)
	case balancer != "":
		for _, group := range r.groups {
			if group.balancerARN == balancer && !group.spec.NotInUse {
				return []*Group{group}, nil
			}
		}
		return nil, badRequest(LoadBalancerNotFound, "One or more load balancers not found")
	}
	return slices.Collect(maps.Values(r.groups)), nil
}

func (s *Sim) describeTargetGroups(r *request) (document, *Refusal) {
	groups, badLookup := s.in(r.scope()).selectGroups(r.form)
	refusal := cmp.Or(r.caller.authorize(r.Action, anyResource), r.form.checkRange("PageSize", 1, maxGroupsPerPage), badLookup)
	if refusal != nil {
		return nil, refusal
	}
	size := s.options.pageSize(cmp.Or(r.form.number("PageSize"), maxGroupsPerPage))
	groups, next, ok := page(groups, (*Group).Name, r.form.Get("Marker"), size)
	if !ok {
		return nil, invalid("The marker is not valid")
	}
	result := struct {
		Groups     []groupDescription `xml:"TargetGroups>member"`
		NextMarker string             `xml:",omitempty"`
	}{NextMarker: next}
	for _, group := range groups {
		result.Groups = append(result.Groups, group.describe())
	}
	return result, nil
}

type groupDescription struct {
	ARN                        string `xml:"TargetGroupArn"`
	Name                       string `xml:"TargetGroupName"`
	TargetType                 TargetType
	Protocol                   Protocol `xml:",omitempty"`
	Port                       int      `xml:",omitempty"`
	VPCID                      string   `xml:"VpcId,omitempty"`
	IPAddressType              string   `xml:"IpAddressType"`
	LoadBalancerARNs           []string `xml:"LoadBalancerArns>member"`
	HealthCheckEnabled         bool
	HealthCheckProtocol        Protocol `xml:",omitempty"`
	HealthCheckPort            string   `xml:",omitempty"`
	HealthCheckIntervalSeconds int
	TargetControlPort          int `xml:",omitempty"`
}

func (g *Group) describe() groupDescription {
	d := groupDescription{
		ARN:                        g.arn,
		Name:                       g.spec.Name,
		TargetType:                 g.spec.Type,
		Protocol:                   g.spec.Protocol,
		Port:                       g.spec.Port,
		IPAddressType:              "ipv4",
		HealthCheckIntervalSeconds: 30,
		TargetControlPort:          g.spec.ControlPort,
	}
	if g.spec.IPv6 {
		d.IPAddressType = "ipv6"
	}
	if !g.spec.NotInUse {
		d.LoadBalancerARNs = []string{g.balancerARN}
	}
	if g.spec.Type != TypeLambda {
		d.VPCID = g.spec.VPC.id
		d.HealthCheckEnabled, d.HealthCheckProtocol, d.HealthCheckPort = true, TCP, "traffic-port"
		if g.spec.HealthCheckPort != 0 {
			d.HealthCheckPort = strconv.Itoa(g.spec.HealthCheckPort)
		}
		if g.spec.forALB() || g.spec.Type == TypeALB {
			d.HealthCheckProtocol = HTTP
		}
	}
	return d
}

type tag struct{ Key, Value string }

type tagDescription struct {
	ARN  string `xml:"ResourceArn"`
	Tags []tag  `xml:"Tags>member"`
}

func (s *Sim) describeTags(r *request) (document, *Refusal) {
	var result struct {
		Descriptions []tagDescription `xml:"TagDescriptions>member"`
	}
	home := s.in(r.scope())
	var groupARNs []string
	for _, arn := range r.form.list("ResourceArns.member") {
		if balancer := home.balancerByARN(arn); balancer != nil {
			result.Descriptions = append(result.Descriptions, tagDescription{arn, sortedTags(balancer.tags)})
		} else {
			groupARNs = append(groupARNs, arn)
		}
	}
	groups, badLookup := lookUpAll(groupARNs, home.groupByARN)
	if refusal := cmp.Or(r.caller.authorize(r.Action, anyResource), badLookup); refusal != nil {
		return nil, refusal
	}
	for _, group := range groups {
		result.Descriptions = append(result.Descriptions, tagDescription{group.arn, sortedTags(group.spec.Tags)})
	}
	if len(result.Descriptions) == 0 {
		return nil, invalid("At least one resource ARN must be specified")
	}
	return result, nil
}

package awssim

import (
	"cmp"
	"net/netip"
	"slices"
	"time"
)

// rulesPerGroup is the default quota, for each direction and family. A rule that names a group counts in both families.
const rulesPerGroup = 60

// formerRules is what reads show until they catch up with a change.
type formerRules struct {
	rules []TaggedRule
	until time.Time
}

func (g *SecurityGroup) change(rules []TaggedRule) {
	g.former = append(g.former, formerRules{g.rules, time.Now().Add(g.vpc.sim.options.RuleReadLag)})
	g.rules = rules
}

func (g *SecurityGroup) visibleRules() []TaggedRule {
	for ; len(g.former) > 0; g.former = g.former[1:] {
		if time.Now().Before(g.former[0].until) {
			return g.former[0].rules
		}
	}
	return g.rules
}

func (g *SecurityGroup) asResource() resource {
	return resource{arn: g.vpc.home.arn(EC2, "security-group/"+g.id), tags: g.tags}
}

func (r *regional) securityGroup(id string) (*SecurityGroup, *Refusal) {
	for _, vpc := range r.vpcs {
		if i := slices.IndexFunc(vpc.securityGroups, func(g *SecurityGroup) bool { return g.id == id }); i >= 0 {
			return vpc.securityGroups[i], nil
		}
	}
	return nil, badRequest("InvalidGroup.NotFound", "The security group '%s' does not exist", id)
}

// permissions returns one rule for each source of each of the call's IpPermissions.
func (f form) permissions() (rules []Rule) {
	for _, p := range f.members("IpPermissions", ".IpProtocol") {
		rule := Rule{Protocol: f.Get(p + ".IpProtocol"), From: f.number(p + ".FromPort"), To: f.number(p + ".ToPort")}
		for list, field := range map[string]string{".IpRanges": ".CidrIp", ".Ipv6Ranges": ".CidrIpv6", ".Groups": ".GroupId"} {
			for _, member := range f.members(p+list, field) {
				sourced := rule
				if list == ".Groups" {
					sourced.Peer = f.Get(member + field)
				} else {
					sourced.CIDR = CIDR(f.Get(member + field))
				}
				rules = append(rules, sourced)
			}
		}
	}
	return rules
}

type returned struct {
	Return bool `xml:"return"`
}

// authorizeIngress is checked against the group, and if it has tags, against the new rule and for tagging it.
func (s *Sim) authorizeIngress(r *request) (document, *Refusal) {
	group, refusal := s.in(r.scope()).securityGroup(r.form.Get("GroupId"))
	if refusal != nil {
		return nil, refusal
	}
	tags := r.form.pairs(ec2TagsOfRequest)
	refusal = r.caller.authorize(r.Action, group.asResource())
	if refusal == nil && len(tags) > 0 {
		rule := resource{arn: r.scope().arn(EC2, "security-group-rule/*"), requestTags: tags}
		tagging := rule
		tagging.createAction = r.Action.operation()
		refusal = cmp.Or(r.caller.authorize(r.Action, rule), r.caller.authorize(CreateTags, tagging))
	}
	if refusal != nil {
		return nil, refusal
	}
	rules := slices.Clone(group.rules)
	for _, rule := range r.form.permissions() {
		if refusal := s.validateRule(rule, rules); refusal != nil {
			return nil, refusal
		}
		rules = append(rules, TaggedRule{rule, newRuleID(), tags})
	}
	group.change(rules)
	return returned{true}, nil
}

func (s *Sim) validateRule(rule Rule, beside []TaggedRule) *Refusal {
	cidr, badCIDR := netip.ParsePrefix(string(rule.CIDR))
	peerExists, v4, v6 := false, 0, 0
	for _, region := range s.regions {
		peer, _ := region.securityGroup(rule.Peer)
		peerExists = peerExists || peer != nil
	}
	for _, other := range beside {
		if !other.Egress && (other.CIDR == "" || other.CIDR.prefix().Addr().Is4()) {
			v4++
		}
		if !other.Egress && (other.CIDR == "" || other.CIDR.prefix().Addr().Is6()) {
			v6++
		}
	}
	switch {
	case rule.Peer == "" && badCIDR != nil, rule.From < 0 || rule.To > 65535 || rule.To < rule.From:
		return badRequest(InvalidParameterValue, "Invalid value for a CIDR block or a port range")
	case rule.Peer != "" && !peerExists:
		return badRequest("InvalidGroup.NotFound", "The security group '%s' does not exist", rule.Peer)
	case slices.ContainsFunc(beside, func(other TaggedRule) bool { return other.Rule == rule }):
		return badRequest("InvalidPermission.Duplicate", "the specified rule already exists")
	case v4 >= rulesPerGroup && !cidr.Addr().Is6(), v6 >= rulesPerGroup && !cidr.Addr().Is4():
		return badRequest("RulesPerSecurityGroupLimitExceeded", "The maximum number of rules per security group has been reached.")
	}
	return nil
}

// revokeIngress takes only rule ids.
func (s *Sim) revokeIngress(r *request) (document, *Refusal) {
	group, refusal := s.in(r.scope()).securityGroup(r.form.Get("GroupId"))
	if refusal != nil {
		return nil, refusal
	}
	if refusal := r.caller.authorize(r.Action, group.asResource()); refusal != nil {
		return nil, refusal
	}
	ids := r.form.list("SecurityGroupRuleId")
	kept := slices.DeleteFunc(slices.Clone(group.rules), func(rule TaggedRule) bool { return !rule.Egress && slices.Contains(ids, rule.ID) })
	if len(ids) == 0 || len(group.rules)-len(kept) != len(ids) {
		return nil, badRequest("InvalidSecurityGroupRuleId.NotFound", "The security group rule ID '%v' does not exist", ids)
	}
	group.change(kept)
	return returned{true}, nil
}

type ec2Tag struct {
	Key   string `xml:"key"`
	Value string `xml:"value"`
}

func ec2Tags(tags map[string]string) (list []ec2Tag) {
	for key, value := range tags {
		list = append(list, ec2Tag{key, value})
	}
	return list
}

type securityGroupDescription struct {
	ID   string   `xml:"groupId"`
	Tags []ec2Tag `xml:"tagSet>item"`
}

// describeSecurityGroups leaves out the groups' rules.
func (s *Sim) describeSecurityGroups(r *request) (document, *Refusal) {
	var all []securityGroupDescription
	var badFilter *Refusal
	for _, vpc := range s.in(r.scope()).vpcs {
		for _, group := range vpc.securityGroups {
			var wanted bool
			wanted, badFilter = r.form.passes(map[string][]string{"group-id": {group.id}})
			if wanted && r.form.hasTagFilters(group.tags) {
				all = append(all, securityGroupDescription{group.id, ec2Tags(group.tags)})
			}
		}
	}
	items, next, refusal := ec2Page(s, r, all, func(d securityGroupDescription) string { return d.ID }, badFilter)
	return struct {
		Items     []securityGroupDescription `xml:"securityGroupInfo>item"`
		NextToken string                     `xml:"nextToken,omitempty"`
	}{items, next}, refusal
}

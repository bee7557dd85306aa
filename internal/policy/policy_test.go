package policy_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/tgbroker/tgbroker/internal/model"
	"github.com/tgbroker/tgbroker/internal/policy"
)

const arnPrefix = "arn:aws:elasticloadbalancing:*:222222222222:targetgroup/"

var (
	web     = model.Caller{Principal: "blue:system:serviceaccount:shop:web", Namespace: "shop", Source: netip.MustParseAddr("10.1.0.5")}
	lane    = model.Lane{Account: "222222222222", Region: "us-east-1"}
	shopWeb = model.GroupRef{Lane: lane, Name: "shop-web", ID: "0123456789abcdef"}
	pod     = model.Target{ID: "10.1.0.5", Port: 8080}
)

func cidrs(texts ...string) (prefixes []netip.Prefix) {
	for _, text := range texts {
		prefixes = append(prefixes, netip.MustParsePrefix(text))
	}
	return prefixes
}

func shopGrant() policy.Grant {
	return policy.Grant{
		Name: "shop", Callers: []policy.Pattern{"blue:system:serviceaccount:shop:*"}, Actions: []policy.Action{policy.Register},
		TargetGroups: []policy.Pattern{arnPrefix + "shop-*/*"}, CIDRs: cidrs("10.1.0.0/16"),
		Ports: []policy.PortRange{{From: 8080, To: 8080}, {From: 9000, To: 9100}},
	}
}

// request is a registration that shopGrant allows, for a case to change.
type request struct {
	policy.Grant
	issuerCIDRs map[string][]netip.Prefix
	caller      model.Caller
	group       model.GroupRef
	tags        model.Tags
	target      model.Target
}

func TestEachClauseBoundsTheGrant(t *testing.T) {
	const lambda = "arn:aws:lambda:us-east-1:222222222222:function:shop"
	type byIssuer = map[string][]netip.Prefix
	ownTeam, anyID := model.Tags{"team": "{namespace}"}, []policy.Pattern{"*"}
	for name, c := range map[string]struct {
		change func(*request)
		denial string
	}{
		"as granted":      {func(*request) {}, ""},
		"another caller":  {func(r *request) { r.caller.Principal = "green:system:serviceaccount:shop:web" }, "no grant gives"},
		"another action":  {func(r *request) { r.Actions = []policy.Action{policy.Evict, policy.List} }, `the action "register"`},
		"another group":   {func(r *request) { r.group.Name = "workshop-web" }, "covers that group"},
		"another account": {func(r *request) { r.group.Account = "333333333333" }, "covers that group"},
		"other partition": {func(r *request) { r.group.Region = "cn-north-1" }, "covers that group"},

		"last address":     {func(r *request) { r.target.ID = "10.1.255.255" }, ""},
		"next address":     {func(r *request) { r.target.ID = "10.2.0.0" }, "address 10.2.0.0"},
		"other family":     {func(r *request) { r.CIDRs, r.target.ID = cidrs("0.0.0.0/0"), "fd00::1" }, "address fd00::1"},
		"no cidrs":         {func(r *request) { r.CIDRs = nil }, "has no cidrs"},
		"issuer's cidrs":   {func(r *request) { r.CIDRs, r.issuerCIDRs = nil, byIssuer{"blue": cidrs("10.0.0.0/8")} }, ""},
		"issuer narrows":   {func(r *request) { r.issuerCIDRs = byIssuer{"blue": cidrs("10.1.9.0/24")} }, `issuer "blue"`},
		"issuer is wider":  {func(r *request) { r.issuerCIDRs, r.target.ID = byIssuer{"blue": cidrs("10.0.0.0/8")}, "10.2.0.0" }, "its cidrs"},
		"another issuer's": {func(r *request) { r.CIDRs, r.issuerCIDRs = nil, byIssuer{"green": cidrs("10.0.0.0/8")} }, "has no cidrs"},

		"end of range":    {func(r *request) { r.target.Port = 9100 }, ""},
		"past the range":  {func(r *request) { r.target.Port = 9101 }, "port 9101"},
		"below the range": {func(r *request) { r.target.Port = 8999 }, "port 8999"},
		"any port":        {func(r *request) { r.Ports, r.target.Port = nil, 22 }, ""},
		"unresolved port": {func(r *request) { r.target.Port = 0 }, ""},

		"instance by cidrs": {func(r *request) { r.target.ID = "i-0abc" }, "no targetIds"},
		"instance by id":    {func(r *request) { r.TargetIDs, r.target.ID = []policy.Pattern{"i-0a*"}, "i-0abc" }, ""},
		"instance's port":   {func(r *request) { r.TargetIDs, r.target = anyID, model.Target{ID: "i-0abc", Port: 22} }, "port 22"},
		"lambda":            {func(r *request) { r.TargetIDs, r.target = []policy.Pattern{lambda}, model.Target{ID: lambda} }, ""},
		"address by id":     {func(r *request) { r.TargetIDs, r.CIDRs = anyID, nil }, "has no cidrs"},

		"own address":     {func(r *request) { r.RequireSourceAddress = true }, ""},
		"a neighbour's":   {func(r *request) { r.RequireSourceAddress, r.target.ID = true, "10.1.0.6" }, "came from (10.1.0.5)"},
		"behind NAT":      {func(r *request) { r.RequireSourceAddress, r.caller.Source = true, netip.MustParseAddr("10.7.0.9") }, "VPC CNI"},
		"own but outside": {func(r *request) { r.RequireSourceAddress, r.CIDRs = true, cidrs("10.9.0.0/16") }, "its cidrs"},
		"no source, no address": {func(r *request) {
			r.RequireSourceAddress, r.TargetIDs, r.target.ID, r.caller.Source = true, anyID, "i-0abc", netip.Addr{}
		}, "came from"},

		"own team's tag":  {func(r *request) { r.TargetGroupTags, r.tags = ownTeam, model.Tags{"team": "shop", "x": "y"} }, ""},
		"another's tag":   {func(r *request) { r.TargetGroupTags, r.tags = ownTeam, model.Tags{"team": "bank"} }, "covers that group"},
		"literal braces":  {func(r *request) { r.TargetGroupTags, r.tags = ownTeam, ownTeam }, "covers that group"},
		"no namespace":    {func(r *request) { r.TargetGroupTags, r.tags, r.caller.Namespace = ownTeam, model.Tags{"team": ""}, "" }, "covers that group"},
		"absent vs empty": {func(r *request) { r.TargetGroupTags = model.Tags{"shared": ""} }, "covers that group"},
		"one tag of two":  {func(r *request) { r.TargetGroupTags, r.tags = model.Tags{"a": "1", "b": "2"}, model.Tags{"a": "1"} }, "covers that group"},
	} {
		t.Run(name, func(t *testing.T) {
			r := request{Grant: shopGrant(), caller: web, group: shopWeb, target: pod}
			c.change(&r)
			p := policy.Policy{Grants: []policy.Grant{r.Grant}, IssuerCIDRs: r.issuerCIDRs}
			names, err := p.Candidates(r.caller, policy.Register, r.group).ForGroup(r.group, r.tags).Check([]model.Target{r.target})
			if c.denial == "" {
				if err != nil || !slices.Equal(names, []policy.GrantName{"shop"}) {
					t.Errorf("got %v, %v", names, err)
				}
			} else if !model.HasReason(err, model.PolicyDenied) || !strings.Contains(err.Error(), c.denial) ||
				!strings.Contains(err.Error(), string(r.caller.Principal)) {
				t.Errorf("got %v, want a denial saying %q", err, c.denial)
			}
		})
	}
}

func TestNATIsNotBlamedForATargetThatIsNoAddress(t *testing.T) {
	grant := shopGrant()
	grant.RequireSourceAddress = true
	p := policy.Policy{Grants: []policy.Grant{grant}}
	_, err := p.Candidates(web, policy.Register, shopWeb).ForGroup(shopWeb, nil).Check([]model.Target{{ID: "i-0abc", Port: 8080}})
	if err == nil || strings.Contains(err.Error(), "NAT") || !strings.Contains(err.Error(), "i-0abc, which is not an address") {
		t.Errorf("got %v, want a denial that says that the target is not an address", err)
	}
}

func TestOneGrantMustCoverAWholeTarget(t *testing.T) {
	other := shopGrant()
	other.Name, other.CIDRs, other.Ports = "other", cidrs("10.2.0.0/16"), []policy.PortRange{{From: 22, To: 22}}
	scope := (&policy.Policy{Grants: []policy.Grant{shopGrant(), other}}).Candidates(web, policy.Register, shopWeb).ForGroup(shopWeb, nil)
	if names, err := scope.Check([]model.Target{{ID: "10.2.0.1", Port: 22}, pod}); !slices.Equal(names, []policy.GrantName{"other", "shop"}) {
		t.Errorf("got %v, %v", names, err)
	}
	if names, err := scope.Check([]model.Target{pod, {ID: pod.ID, Port: 22}}); names != nil || !model.HasReason(err, model.PolicyDenied) {
		t.Errorf("one grant's address with another's port: got %v, %v", names, err)
	}
}

func allows(scope policy.Scope, targets ...model.Target) bool {
	_, err := scope.Check(targets)
	return err == nil
}

func TestGrantOnOneARNDoesNotPassToItsNamesake(t *testing.T) {
	grant := shopGrant()
	grant.TargetGroups = []policy.Pattern{policy.Pattern(shopWeb.String())}
	recreated := shopWeb
	recreated.ID = "fedcba9876543210"
	scope := (&policy.Policy{Grants: []policy.Grant{grant}}).Candidates(web, policy.Register, shopWeb.WithoutID())
	if !allows(scope) || !allows(scope.ForGroup(shopWeb, nil)) {
		t.Error("the granted group is refused by name")
	}
	if allows(scope.ForGroup(recreated, nil)) || allows(scope.ForGroup(shopWeb.WithoutID(), nil)) {
		t.Error("the grant covers a namesake, or tells that the name is free")
	}
}

func TestConsiderLane(t *testing.T) {
	p := policy.Policy{Grants: []policy.Grant{shopGrant()}}
	for l, want := range map[model.Lane]bool{
		lane: true,
		{Account: lane.Account, Region: "eu-west-1"}:     true,
		{Account: lane.Account, Region: "us-gov-west-1"}: false,
		{Account: "333333333333", Region: lane.Region}:   false,
	} {
		if got := allows(p.CandidatesInLane(web, policy.Register, l)); got != want {
			t.Errorf("%s: got %v", l, got)
		}
	}
}

func TestTagsAreNeededOnlyWhenNoOtherGrantCovers(t *testing.T) {
	tagged := shopGrant()
	tagged.TargetGroupTags, tagged.Ports = model.Tags{"team": "shop"}, nil
	ssh := model.Target{ID: pod.ID, Port: 22}
	for _, c := range []struct {
		grants []policy.Grant
		target model.Target
		want   bool
	}{
		{[]policy.Grant{shopGrant()}, ssh, false},
		{[]policy.Grant{tagged}, pod, true},
		{[]policy.Grant{tagged, shopGrant()}, pod, false},
		{[]policy.Grant{tagged, shopGrant()}, ssh, true},
	} {
		scope := (&policy.Policy{Grants: c.grants}).Candidates(web, policy.Register, shopWeb)
		if got := scope.NeedsTags(shopWeb, []model.Target{c.target}); got != c.want {
			t.Errorf("%d grants, %s: got %v", len(c.grants), c.target, got)
		}
	}
}

package awssim

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
)

// Target is a target, as sent or as registered. Fields that are absent are zero.
type Target struct {
	ID           string
	Port         int
	Zone         Zone
	QUICServerID string
}

// String returns "id:port", with an IPv6 address in brackets, or the id if there is no port.
func (t Target) String() string {
	switch {
	case t.Port == 0:
		return t.ID
	case strings.HasPrefix(t.ID, "arn:"):
		return t.ID + ":" + strconv.Itoa(t.Port)
	}
	return net.JoinHostPort(t.ID, strconv.Itoa(t.Port))
}

// targetKey is a target's identity.
type targetKey struct {
	id   string
	port int
}

func (t Target) key() targetKey { return targetKey{t.ID, t.Port} }

func compareTargets(a, b Target) int {
	return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Port, b.Port))
}

// Group is a target group. Wherever its methods take a port, zero means the group's.
type Group struct {
	sim         *Sim
	home        *regional
	arn         string
	balancerARN string

	spec         GroupSpec // its identity, VPC, type, protocol and ports never change
	targets      map[targetKey]history
	forcedHealth map[targetKey]Health
	forcedForAll Health
	// balancer, if set, decides the health of registered targets.
	balancer *Balancer
}

// AddGroup creates a target group.
func (s *Sim) AddGroup(spec GroupSpec) *Group {
	s.lock()
	defer s.mu.Unlock()
	return s.addGroup(spec)
}

func (s *Sim) addGroup(spec GroupSpec) *Group {
	spec = spec.withDefaults()
	spec.mustBeValid()
	home := s.in(scope{spec.Account, spec.Region})
	require(home.groups[spec.Name] == nil, "group %s already exists in %s %s", spec.Name, spec.Account, spec.Region)
	if spec.VPC == nil {
		if home.defaultVPC == nil {
			home.defaultVPC = s.addVPC(VPCSpec{Account: spec.Account, Region: spec.Region})
		}
		spec.VPC = home.defaultVPC
	}
	group := &Group{
		sim:          s,
		home:         home,
		arn:          home.arn(ELB, "targetgroup/"+spec.Name+"/"+spec.ID),
		balancerARN:  home.arn(ELB, "loadbalancer/"+spec.balancerKind()+"/"+spec.Name+"/"+randomHex(16)),
		spec:         spec,
		targets:      map[targetKey]history{},
		forcedHealth: map[targetKey]Health{},
	}
	home.groups[spec.Name] = group
	return group
}

// ARN returns the group's ARN.
func (g *Group) ARN() string { return g.arn }

// Name returns the group's name.
func (g *Group) Name() string { return g.spec.Name }

// Account returns the account that owns the group.
func (g *Group) Account() AccountID { return g.home.account }

// Region returns the group's region.
func (g *Group) Region() Region { return g.home.region }

// VPC returns the group's VPC.
func (g *Group) VPC() *VPC { return g.spec.VPC }

// Delete deletes the group with its targets.
func (g *Group) Delete() {
	g.sim.lock()
	defer g.sim.mu.Unlock()
	g.delete()
}

func (g *Group) delete() {
	if g.home.groups[g.spec.Name] == g {
		delete(g.home.groups, g.spec.Name)
	}
	clear(g.targets)
}

// Recreate deletes the group and returns an empty one like it, with a new ARN.
func (g *Group) Recreate() *Group {
	g.sim.lock()
	defer g.sim.mu.Unlock()
	g.delete()
	spec := g.spec
	spec.ID = ""
	return g.sim.addGroup(spec)
}

// SetTags replaces the group's tags.
func (g *Group) SetTags(tags map[string]string) {
	g.sim.lock()
	defer g.sim.mu.Unlock()
	g.spec.Tags = maps.Clone(tags)
}

// SetInUse attaches the group to a load balancer, or detaches it.
func (g *Group) SetInUse(inUse bool) {
	g.sim.lock()
	defer g.sim.mu.Unlock()
	g.spec.NotInUse = !inUse
}

// SetQuota changes how many targets the group takes. Those it has stay.
func (g *Group) SetQuota(targets int) {
	g.sim.lock()
	defer g.sim.mu.Unlock()
	g.spec.Quota = targets
}

// Targets returns what is really registered, without read lag or draining
// targets, sorted by id and port. An IP inside the VPC has its subnet's zone
// even if none was sent; [Call.Targets] shows what was.
func (g *Group) Targets() []Target {
	g.sim.lock()
	defer g.sim.mu.Unlock()
	var targets []Target
	for _, h := range g.targets {
		if h.registered() {
			targets = append(targets, h.latest().target)
		}
	}
	slices.SortFunc(targets, compareTargets)
	return targets
}

// Registered returns [Group.Targets] as "id:port" strings.
func (g *Group) Registered() []string {
	var names []string
	for _, target := range g.Targets() {
		names = append(names, target.String())
	}
	return names
}

// Has reports whether a target is among [Group.Targets].
func (g *Group) Has(id string, port int) bool {
	g.sim.lock()
	defer g.sim.mu.Unlock()
	target, refusal := g.identify(Target{ID: id, Port: port})
	return refusal == nil && g.targets[target.key()].registered()
}

// Add registers targets by hand: no call is logged and no token spent. An
// address outside the VPC with no zone gets "all". It panics if AWS would refuse.
func (g *Group) Add(targets ...Target) {
	now := g.sim.lock()
	defer g.sim.mu.Unlock()
	targets = slices.Clone(targets)
	for i, target := range targets {
		if target.Zone == "" && g.isOutsideVPC(target.ID) {
			targets[i].Zone = AllZones
		}
	}
	refusal := g.register(targets, now)
	require(refusal == nil, "adding to %s: %v", g.spec.Name, refusal)
}

// Remove deregisters targets by hand, so that they start to drain.
func (g *Group) Remove(targets ...Target) {
	now := g.sim.lock()
	defer g.sim.mu.Unlock()
	refusal := g.deregister(targets, now)
	require(refusal == nil, "removing from %s: %v", g.spec.Name, refusal)
}

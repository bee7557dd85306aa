package sgrules

import (
	"cmp"
	"slices"

	"github.com/tgbroker/tgbroker/internal/model"
)

// flow is something that a load balancer sends to a target.
type flow struct {
	transport model.Transport
	port      model.Port
	// holders have live claims on the target.
	holders []model.Holder
}

// dependents is what one target group sends through the visited security group.
type dependents struct {
	flows []flow
	err   error
}

// needs reports whether a registered or draining target of the group, whoever
// added it, gets its traffic or its health checks through the rule.
func (v *visit) needs(group model.GroupRef, rule model.Ingress) (bool, error) {
	found, read := v.behind[group]
	if !read {
		found.flows, found.err = v.readFlows(group)
		v.behind[group] = found
	}
	if found.err != nil {
		return false, found.err
	}
	if _, err := v.find(rule); err != nil {
		return false, err
	}
	return slices.ContainsFunc(found.flows, func(f flow) bool { return rule.Opens(f.transport, f.port) && !v.hasOtherWay(group, f, rule) }), nil
}

// hasOtherWay reports whether the flow passes without the rule: by one that the
// target's own holder claims in its place, or by someone else's that admits as much.
func (v *visit) hasOtherWay(group model.GroupRef, f flow, rule model.Ingress) bool {
	return slices.ContainsFunc(v.rules, func(r model.Rule) bool {
		other := r.Ingress()
		if other == rule || other.Source == "" || !other.Opens(f.transport, f.port) {
			return false
		}
		return r.Mark == "" && other.Source.Includes(rule.Source) ||
			slices.ContainsFunc(v.record(model.Opening{SecurityGroup: v.group, Ingress: other}).Claims, func(claim model.RuleClaim) bool {
				return claim.Live() && claim.Group == group && slices.Contains(f.holders, claim.Holder())
			})
	})
}

func (v *visit) readFlows(group model.GroupRef) (flows []flow, err error) {
	// Claims first: by the time a released claim is gone, its target shows as draining.
	records := v.deps.Targets.Records(group)
	view, err := v.deps.Directory.Health(v.ctx, group, 0)
	if model.IsGroupGone(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	holders := map[model.Target][]model.Holder{}
	for target := range view.Targets {
		holders[target] = nil
	}
	for target, record := range records {
		for _, claim := range record.Claims {
			if claim.Live() {
				holders[target] = append(holders[target], claim.Holder())
			}
		}
	}
	if len(holders) == 0 {
		return nil, nil
	}
	facts, err := v.deps.Directory.Describe(v.ctx, group)
	if err != nil {
		return nil, err
	}
	interfaces, err := persist(v.ctx, false, func() ([]model.Interface, error) { return v.deps.EC2.InterfacesIn(v.ctx, v.group) })
	for target := range holders {
		if slices.ContainsFunc(interfaces, func(i model.Interface) bool { return i.Serves(target.ID) }) {
			flows = append(flows, flow{model.TCP, cmp.Or(facts.HealthCheckPort, target.Port), holders[target]})
			for _, transport := range facts.Protocol.Transports() {
				flows = append(flows, flow{transport, target.Port, holders[target]})
			}
		}
	}
	return flows, err
}

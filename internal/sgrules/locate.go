package sgrules

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tgbroker/tgbroker/internal/model"
)

const (
	maxLocations = 100_000
	// locationMemory bounds how long a change of an interface's security groups goes unseen.
	locationMemory = 5 * time.Minute
)

// search is where to look for a target's interface. An empty vpc means all of the lane's.
type search struct {
	lane model.Lane
	vpc  model.VPCID
	tag  model.TagSelector
}

type locationKey struct {
	search
	group model.GroupRef
	id    model.TargetID
	// claimed tells apart the pods that have had one address.
	claimed time.Time
}

type location struct {
	group model.SecurityGroupID
	at    time.Time
}

// Locate returns, in order, the security groups of the holder's targets in the
// group. A target that is on no interface is only a warning, as its pod may just have gone.
func (m *Manager) Locate(ctx context.Context, group model.Group, caller model.Caller, instance string) (found []model.SecurityGroup, warnings []string, err error) {
	if group.Type != model.TypeIP && group.Type != model.TypeInstance {
		return nil, nil, model.Errorf(model.InvalidRequest, "target group %s takes targets of type %q, and the broker opens ports only for addresses and instances", group.ARN, group.Type)
	}
	settings, places := m.settings.Load(), map[model.SecurityGroup]bool{}
	unknown := map[search][]locationKey{}
	for _, record := range m.deps.Targets.Own(group.ARN, caller.Holder(instance)) {
		if claim := record.Claims[0]; claim.Standing() && claim.State == model.ClaimHeld {
			key := locationKey{search{lane: group.ARN.Lane, vpc: group.VPC}, group.ARN, record.Target.ID, claim.Created}
			if cluster, named := settings.Clusters.OfHolder(caller, key.id); named {
				key.lane, key.vpc = model.Lane{Account: cluster.Account, Region: cmp.Or(cluster.Region, key.lane.Region)}, ""
			}
			key.tag = settings.of(key.lane).SecurityGroupTag
			if known, ok := m.located.Get(key); ok && time.Since(known.at) < locationMemory {
				places[model.SecurityGroup{Lane: key.lane, ID: known.group}] = true
			} else {
				unknown[key.search] = append(unknown[key.search], key)
			}
		}
	}
	for where, keys := range unknown {
		chosen, err := m.look(ctx, where, group.VPC, keys)
		if err != nil {
			return nil, nil, err
		}
		for _, key := range keys {
			if id := chosen[key.id]; id == "" {
				warnings = append(warnings, fmt.Sprintf("no network interface in %s %s has %s", where.lane, cmp.Or(string(where.vpc), "(any VPC)"), key.id))
			} else {
				places[model.SecurityGroup{Lane: where.lane, ID: id}] = true
				m.located.Add(key, location{id, time.Now()})
			}
		}
	}
	switch {
	case len(places) > 0:
		return slices.SortedFunc(maps.Keys(places), func(a, b model.SecurityGroup) int { return cmp.Compare(a.ID, b.ID) }), warnings, nil
	case len(warnings) > 0:
		return nil, nil, model.Errorf(model.SecurityGroupUnclear, "%s", warnings[0]).
			Fixed("If it belongs to a cluster in another account or VPC, set `account` and `region` on that cluster's issuer")
	default:
		return nil, nil, model.Errorf(model.SecurityGroupUnclear, "this holder has no registered target in %s, so there is no security group to open", group.ARN).
			Fixed("Register the targets first, with the same `instance`")
	}
}

// look finds the one security group of each target that is on an interface.
func (m *Manager) look(ctx context.Context, where search, groupVPC model.VPCID, keys []locationKey) (map[model.TargetID]model.SecurityGroupID, error) {
	var ids []model.TargetID
	for _, key := range keys {
		ids = append(ids, key.id)
	}
	interfaces, err := persist(ctx, false, func() ([]model.Interface, error) { return m.deps.EC2.Interfaces(ctx, where.lane, where.vpc, ids...) })
	if err != nil {
		return nil, err
	}
	chosen, tags := map[model.TargetID]model.SecurityGroupID{}, map[model.SecurityGroupID]model.Tags{}
	for _, id := range ids {
		found := slices.DeleteFunc(slices.Clone(interfaces), func(i model.Interface) bool { return !i.Serves(id) })
		if i := slices.IndexFunc(found, func(i model.Interface) bool { return i.VPC == groupVPC }); i >= 0 {
			found = found[i : i+1]
		}
		if len(found) > 1 {
			return nil, model.Errorf(model.SecurityGroupUnclear, "%s is on interfaces in several VPCs of %s, such as %s with %v and %s with %v",
				id, where.lane, found[0].VPC, found[0].SecurityGroups, found[1].VPC, found[1].SecurityGroups).Fixed("Open the port of the right one by hand")
		}
		if len(found) == 1 && len(found[0].SecurityGroups) > 0 {
			if chosen[id], err = m.pick(ctx, where, id, found[0], tags); err != nil {
				return nil, err
			}
		}
	}
	return chosen, nil
}

// pick chooses among an interface's security groups. It adds what it reads to tags.
func (m *Manager) pick(ctx context.Context, where search, id model.TargetID, on model.Interface, tags map[model.SecurityGroupID]model.Tags) (model.SecurityGroupID, error) {
	candidates := on.SecurityGroups
	if len(candidates) == 1 {
		return candidates[0], nil
	}
	doubt := model.Errorf(model.SecurityGroupUnclear, "%s is on interface %s in %s, which has the security groups %v", id, on.ID, where.lane, candidates)
	if where.tag.Key == "" {
		return "", doubt.Fixed("Set that account's ingress.securityGroupTag to a tag that only one of them has")
	}
	if slices.ContainsFunc(candidates, func(group model.SecurityGroupID) bool { return tags[group] == nil }) {
		read, err := m.tagsOf(ctx, where.lane, candidates...)
		if err != nil {
			return "", err
		}
		maps.Copy(tags, read)
	}
	tagged := slices.DeleteFunc(slices.Clone(candidates), func(group model.SecurityGroupID) bool { return !where.tag.Matches(tags[group]) })
	if len(tagged) != 1 {
		return "", doubt.Adding(fmt.Sprintf(", and %d of them have the tag %s", len(tagged), where.tag)).Fixed("Put that tag on exactly one")
	}
	return tagged[0], nil
}

func (m *Manager) tagsOf(ctx context.Context, lane model.Lane, groups ...model.SecurityGroupID) (map[model.SecurityGroupID]model.Tags, error) {
	return persist(ctx, false, func() (map[model.SecurityGroupID]model.Tags, error) {
		return m.deps.EC2.SecurityGroupTags(ctx, lane, groups)
	})
}

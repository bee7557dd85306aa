package diagnose

import (
	"net/netip"
	"slices"

	"github.com/tgbroker/tgbroker/internal/model"
)

// flow is traffic to one port of a target.
type flow struct {
	transport model.Transport
	port      model.Port
	// purpose is "traffic", "health checks" or both.
	purpose string
}

// gate is what one side's security groups let through, in one direction. Any
// one rule of any group is enough.
type gate struct {
	rules []model.Rule
	// lists has the prefix lists that could be read.
	lists map[model.PrefixListID][]netip.Prefix
	// listErr is why some other could not.
	listErr error
}

// opening is whom a gate admits for one flow.
type opening struct {
	peers  []model.SecurityGroupID
	ranges []netip.Prefix
	// blind is set if a rule for the flow names a prefix list that could not be read.
	blind error
}

func (g gate) opening(f flow) (o opening) {
	for _, rule := range g.rules {
		if !rule.Ingress().Opens(f.transport, f.port) {
			continue
		}
		switch ranges, read := g.lists[rule.PrefixList]; {
		case rule.Peer != "":
			o.peers = append(o.peers, rule.Peer)
		case rule.PrefixList == "":
			o.ranges = append(o.ranges, rule.CIDR)
		case read:
			o.ranges = append(o.ranges, ranges...)
		default:
			o.blind = g.listErr
		}
	}
	return o
}

func (o opening) admitsAny(groups []model.SecurityGroupID) bool {
	return slices.ContainsFunc(o.peers, func(peer model.SecurityGroupID) bool { return slices.Contains(groups, peer) })
}

func (o opening) touches(block netip.Prefix) bool {
	return slices.ContainsFunc(o.ranges, block.Overlaps)
}

// covers reports whether the ranges, together, hold the whole block.
func (o opening) covers(block netip.Prefix) bool {
	if slices.ContainsFunc(o.ranges, func(p netip.Prefix) bool { return p.Bits() <= block.Bits() && p.Contains(block.Addr()) }) {
		return true
	}
	if !o.touches(block) {
		return false
	}
	upper := block.Masked().Addr().AsSlice()
	upper[block.Bits()/8] |= 0x80 >> (block.Bits() % 8)
	upperAddr, _ := netip.AddrFromSlice(upper)
	return o.covers(netip.PrefixFrom(block.Masked().Addr(), block.Bits()+1)) && o.covers(netip.PrefixFrom(upperAddr, block.Bits()+1))
}

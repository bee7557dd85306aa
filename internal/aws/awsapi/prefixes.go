package awsapi

import (
	"context"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/tgbroker/tgbroker/internal/model"
)

// interfacesByPrefix returns interfaces among which are all that have one of the addresses
// within a delegated prefix. No filter finds those, so it lists the addresses' subnets.
// With an error, unsettled has the addresses for which its search is not over.
func (cl *Client) interfacesByPrefix(ctx context.Context, lane model.Lane, vpc model.VPCID, ids []model.TargetID) (found []model.Interface, unsettled []model.TargetID, err error) {
	subnets, err := cl.Subnets(ctx, lane, vpc)
	if model.HasReason(err, model.RolePermissionDenied) {
		return cl.interfacesWithoutSubnets(ctx, lane, vpc, ids) // The permission to list subnets is optional.
	}
	if err != nil {
		return nil, ids, err
	}
	for _, subnet := range subnets {
		within := addressesWithin(subnet, ids)
		if len(within) == 0 {
			continue
		}
		var more []model.Interface
		if err == nil {
			more, err = cl.findInSubnet(ctx, subnetKey{lane: lane, id: subnet.ID}, within)
		}
		if err != nil {
			unsettled = append(unsettled, unserved(within, more)...)
		}
		found = append(found, more...)
	}
	return found, unsettled, err
}

func (cl *Client) interfacesWithoutSubnets(ctx context.Context, lane model.Lane, vpc model.VPCID, ids []model.TargetID) (found []model.Interface, unsettled []model.TargetID, err error) {
	if vpc != "" {
		found, err = cl.findInSubnet(ctx, subnetKey{lane: lane, vpc: vpc}, ids)
		return found, unserved(ids, found), err
	}
	// Several VPCs may have an address, so this cannot stop at the first.
	found, err = cl.interfaces(ctx, lane, nil)
	if err != nil {
		return nil, ids, err
	}
	return found, nil, nil
}

func addressesWithin(subnet model.Subnet, ids []model.TargetID) (within []model.TargetID) {
	for _, id := range ids {
		addr, _ := id.Addr()
		if subnet.Contains(addr) {
			within = append(within, id)
		}
	}
	return within
}

// findInSubnet looks where the prefixes were last seen, then at the pages that an unfinished
// pass did not reach, and only then at the whole subnet. With an error it returns what it has found.
func (cl *Client) findInSubnet(ctx context.Context, subnet subnetKey, ids []model.TargetID) (found []model.Interface, err error) {
	search := cl.prefixes.beginSearch(subnet, ids)
	defer func() { cl.prefixes.endSearch(subnet, ids, found) }()
	for some := range slices.Chunk(cl.prefixes.likelyInterfaces(subnet, ids), maxFilterValues) {
		listed, err := cl.interfaces(ctx, subnet.lane, filter("network-interface-id", some...))
		if err != nil {
			return found, err
		}
		found = appendServing(found, listed, ids)
	}
	missing := cl.prefixes.notKnownAbsent(subnet, unserved(ids, found))
	if unfinished, ok := cl.prefixes.passToContinue(subnet); ok && len(missing) > 0 {
		more, err := cl.continuePass(ctx, subnet, missing, unfinished)
		found = append(found, more...)
		if err != nil {
			return found, err
		}
		missing = cl.prefixes.notKnownAbsent(subnet, unserved(missing, more))
	}
	if len(missing) == 0 {
		return found, nil
	}
	fresh := pass{begunBy: search}
	more, err := cl.readPass(ctx, subnet, missing, &fresh)
	if err != nil && fresh.next != nil {
		cl.prefixes.unfinished.Add(subnet, fresh)
	}
	return append(found, more...), err
}

// continuePass is readPass for a pass that was cut short. It records how far that has now come.
func (cl *Client) continuePass(ctx context.Context, subnet subnetKey, ids []model.TargetID, p pass) ([]model.Interface, error) {
	found, err := cl.readPass(ctx, subnet, ids, &p)
	switch {
	case model.HasReason(err, model.InvalidRequest): // EC2 no longer accepts the token.
		cl.prefixes.unfinished.Remove(subnet)
	case p.next == nil:
		cl.prefixes.unfinished.Remove(subnet)
		cl.prefixes.finished.Add(subnet, p)
	default:
		cl.prefixes.unfinished.Add(subnet, p)
	}
	return found, err
}

// readPass advances the pass until it has found all the addresses, or has read the last page.
func (cl *Client) readPass(ctx context.Context, subnet subnetKey, ids []model.TargetID, p *pass) (found []model.Interface, err error) {
	filters := append(filter("subnet-id", subnet.id), filter("vpc-id", subnet.vpc)...)
	err = cl.pages(ctx, subnet.lane, "DescribeNetworkInterfaces", func(ctx context.Context, c call, _ *string) (pageRead, error) {
		page, next, err := cl.interfacePage(ctx, c, filters, p.next)
		if err != nil {
			return pageRead{}, err
		}
		if aws.ToString(next) == "" {
			next = nil
		}
		p.next, p.lastRead = next, time.Now()
		cl.prefixes.remember(subnet, page)
		found = appendServing(found, page, ids)
		if len(unserved(ids, found)) == 0 {
			return pageRead{items: len(page)}, nil
		}
		return pageRead{items: len(page), next: next}, nil
	})
	return found, err
}

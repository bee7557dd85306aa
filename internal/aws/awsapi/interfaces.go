package awsapi

import (
	"context"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/tgbroker/tgbroker/internal/model"
)

// Interfaces returns the interfaces that have one of the addresses, or are the first
// of one of the instances. All ids are of one kind. An empty vpc means all of the lane's.
// With an error it may return some interfaces, which are the whole answer for the ids that they serve.
func (cl *Client) Interfaces(ctx context.Context, lane model.Lane, vpc model.VPCID, ids ...model.TargetID) ([]model.Interface, error) {
	addr, isIP := ids[0].Addr()
	name := "attachment.instance-id"
	if addr.Is4() {
		name = "addresses.private-ip-address"
	} else if addr.Is6() {
		name = "ipv6-addresses.ipv6-address"
	}
	var found []model.Interface
	for some := range slices.Chunk(ids, maxFilterValues) {
		listed, err := cl.interfaces(ctx, lane, append(filter(name, some...), filter("vpc-id", vpc)...))
		if err != nil {
			return nil, err
		}
		found = appendServing(found, listed, ids)
	}
	missing := unserved(ids, found)
	if !isIP || len(missing) == 0 {
		return found, nil
	}
	listed, unsettled, err := cl.interfacesByPrefix(ctx, lane, vpc, missing)
	found = appendServing(found, listed, missing)
	// Another VPC may have an unsettled address too, so one interface is not the whole answer for it.
	return slices.DeleteFunc(found, func(i model.Interface) bool { return slices.ContainsFunc(unsettled, i.Serves) }), err
}

// appendServing appends the candidates that serve one of the ids and are not there yet.
func appendServing(found, candidates []model.Interface, ids []model.TargetID) []model.Interface {
	for _, candidate := range candidates {
		if !slices.ContainsFunc(ids, candidate.Serves) {
			continue
		}
		if !slices.ContainsFunc(found, func(known model.Interface) bool { return known.ID == candidate.ID }) {
			found = append(found, candidate)
		}
	}
	return found
}

// unserved returns the ids that are on none of the interfaces.
func unserved(ids []model.TargetID, interfaces []model.Interface) (missing []model.TargetID) {
	for _, id := range ids {
		if !slices.ContainsFunc(interfaces, func(i model.Interface) bool { return i.Serves(id) }) {
			missing = append(missing, id)
		}
	}
	return missing
}

// InterfacesIn returns the interfaces that have the security group.
func (cl *Client) InterfacesIn(ctx context.Context, group model.SecurityGroup) ([]model.Interface, error) {
	return cl.interfaces(ctx, group.Lane, filter("group-id", group.ID))
}

// interfaces returns every interface that passes the filters.
func (cl *Client) interfaces(ctx context.Context, lane model.Lane, filters []types.Filter) (found []model.Interface, err error) {
	err = cl.pages(ctx, lane, "DescribeNetworkInterfaces", func(ctx context.Context, c call, token *string) (pageRead, error) {
		page, next, err := cl.interfacePage(ctx, c, filters, token)
		found = append(found, page...)
		return pageRead{items: len(page), next: next}, err
	})
	return found, err
}

func (cl *Client) interfacePage(ctx context.Context, c call, filters []types.Filter, token *string) (page []model.Interface, next *string, err error) {
	input := &ec2.DescribeNetworkInterfacesInput{
		Filters: filters, MaxResults: aws.Int32(ec2PageSize), NextToken: token,
		IncludeManagedResources: aws.Bool(true), // Otherwise EC2 hides the nodes of EKS Auto Mode.
	}
	output, err := cl.ec2.DescribeNetworkInterfaces(ctx, input, c.ec2Options)
	if err != nil {
		return nil, nil, err
	}
	for _, described := range output.NetworkInterfaces {
		page = append(page, interfaceOf(described))
	}
	return page, output.NextToken, nil
}

func interfaceOf(d types.NetworkInterface) model.Interface {
	i := model.Interface{
		ID: model.InterfaceID(aws.ToString(d.NetworkInterfaceId)), VPC: model.VPCID(aws.ToString(d.VpcId)),
		Zone: model.Zone(aws.ToString(d.AvailabilityZone)), Addresses: appendRange(nil, d.PrivateIpAddress),
	}
	for _, group := range d.Groups {
		i.SecurityGroups = append(i.SecurityGroups, model.SecurityGroupID(aws.ToString(group.GroupId)))
	}
	for _, a := range d.PrivateIpAddresses {
		i.Addresses = appendRange(i.Addresses, a.PrivateIpAddress)
	}
	for _, a := range d.Ipv6Addresses {
		i.Addresses = appendRange(i.Addresses, a.Ipv6Address)
	}
	for _, p := range d.Ipv4Prefixes {
		i.Addresses = appendRange(i.Addresses, p.Ipv4Prefix)
	}
	for _, p := range d.Ipv6Prefixes {
		i.Addresses = appendRange(i.Addresses, p.Ipv6Prefix)
	}
	if d.Attachment != nil && aws.ToInt32(d.Attachment.DeviceIndex) == 0 {
		i.PrimaryOf = model.TargetID(aws.ToString(d.Attachment.InstanceId))
	}
	return i
}

package groups

import (
	"context"
	"slices"

	"github.com/tgbroker/tgbroker/internal/model"
)

// Balancers asks AWS for the group's load balancers, with the ranges of those of their subnets that the account can see.
func (d *Directory) Balancers(ctx context.Context, group model.GroupFacts) ([]model.Balancer, error) {
	key, balancers := group.ARN.Lane, make([]model.Balancer, len(group.LoadBalancers))
	for i, arn := range group.LoadBalancers {
		err := d.lanes.Read(ctx, model.GroupRef{Lane: key}, func(ctx context.Context) (err error) {
			balancers[i], err = d.aws.Balancer(ctx, key, arn)
			return err
		})
		if err != nil {
			return nil, err
		}
		subnets, err := d.aws.Subnets(ctx, key, balancers[i].VPC)
		if err != nil {
			return nil, err
		}
		for j, used := range balancers[i].Subnets {
			if k := slices.IndexFunc(subnets, func(s model.Subnet) bool { return s.ID == used.ID }); k >= 0 {
				balancers[i].Subnets[j] = subnets[k]
			}
		}
	}
	return balancers, nil
}

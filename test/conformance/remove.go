package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	awsiam "github.com/aws/aws-sdk-go-v2/service/iam"
)

// kind is a kind of resource.
type kind string

const (
	kindBalancer      kind = "load balancer"
	kindRole          kind = "role"
	kindTargetGroup   kind = "target group"
	kindInterface     kind = "network interface"
	kindSecurityGroup kind = "security group"
	kindSubnet        kind = "subnet"
	kindVPC           kind = "VPC"
)

// removalOrder begins with what costs money or grants access, and has each kind before those that it depends on.
var removalOrder = []kind{kindBalancer, kindRole, kindTargetGroup, kindInterface, kindSecurityGroup, kindSubnet, kindVPC}

// settleTime is how long AWS may deny that a new resource exists.
const settleTime = 30 * time.Second

// resource is one that a run has created. Its id is what the call to delete it takes.
type resource struct {
	kind kind
	id   string
}

func (r resource) String() string { return string(r.kind) + " " + r.id }

// record notes a new resource, and returns its id.
func (s *suite) record(of kind, id *string) string {
	made := resource{of, aws.ToString(id)}
	s.created = append(s.created, made)
	s.out.printf("Created %s", made)
	return made.id
}

// removeAll removes what the run has recorded and what has its tag. The first
// covers a listing that lags, and the second a creation whose reply was lost.
func (s *suite) removeAll(ctx context.Context) error {
	s.out.printf("Removing the resources of run %s. A second Ctrl-C would leave them behind.", s.run)
	time.Sleep(time.Until(s.lastCreation.Add(min(settleTime, s.patience))))

	gone := map[resource]bool{}
	tagged, _ := s.findTagged(ctx) // If this fails and it matters, the listing below fails too.
	pending := slices.Concat(s.created, tagged)
	for {
		if err := s.removeInOrder(ctx, pending, gone); err != nil {
			return err
		}
		listed, err := s.findTagged(ctx)
		pending = slices.DeleteFunc(listed, func(r resource) bool { return gone[r] })
		if len(pending) == 0 {
			return err
		}
	}
}

// removeInOrder goes through the resources until all are gone. A deleted load
// balancer holds on to its subnets for minutes, so this has ten times the user's patience.
func (s *suite) removeInOrder(ctx context.Context, resources []resource, gone map[resource]bool) error {
	slices.SortFunc(resources, func(a, b resource) int {
		return cmp.Or(cmp.Compare(slices.Index(removalOrder, a.kind), slices.Index(removalOrder, b.kind)), cmp.Compare(a.id, b.id))
	})
	resources = slices.Compact(resources)
	deadline := time.Now().Add(10 * s.patience)
	for round := 0; ; round++ {
		failures := s.removeEach(ctx, resources, gone)
		if !slices.ContainsFunc(failures, removalMayPass) || time.Now().After(deadline) {
			return errors.Join(failures...)
		}
		if round%12 == 1 {
			s.out.printf("Still trying to remove %d resources. The first is %v", len(failures), failures[0])
		}
		time.Sleep(5 * s.pollInterval())
	}
}

func (s *suite) removeEach(ctx context.Context, resources []resource, gone map[resource]bool) (failures []error) {
	for _, r := range resources {
		if gone[r] {
			continue
		}
		if err := s.remove(ctx, r); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", r, err))
			continue
		}
		gone[r] = true
		s.out.printf("Removed %s", r)
	}
	return failures
}

// removalMayPass is false if the user's credentials or permissions are at fault.
func removalMayPass(err error) bool {
	return !slices.Contains([]string{"AccessDenied", "UnauthorizedOperation", "ExpiredToken", "RequestExpired", "InvalidClientTokenId", "AuthFailure"}, codeOf(err))
}

// remove succeeds if the resource has gone already. Listeners, targets and rules go with what holds them.
func (s *suite) remove(ctx context.Context, r resource) (err error) {
	switch r.kind {
	case kindBalancer:
		_, err = s.elb.DeleteLoadBalancer(ctx, &elbv2.DeleteLoadBalancerInput{LoadBalancerArn: &r.id})
	case kindRole:
		_, err = s.iam.DeleteRolePolicy(ctx, &awsiam.DeleteRolePolicyInput{RoleName: &r.id, PolicyName: aws.String(inlinePolicy)})
		if err == nil || isNotFound(err) {
			_, err = s.iam.DeleteRole(ctx, &awsiam.DeleteRoleInput{RoleName: &r.id})
		}
	case kindTargetGroup:
		_, err = s.elb.DeleteTargetGroup(ctx, &elbv2.DeleteTargetGroupInput{TargetGroupArn: &r.id})
	case kindInterface:
		_, err = s.ec2.DeleteNetworkInterface(ctx, &ec2.DeleteNetworkInterfaceInput{NetworkInterfaceId: &r.id})
	case kindSecurityGroup:
		_, err = s.ec2.DeleteSecurityGroup(ctx, &ec2.DeleteSecurityGroupInput{GroupId: &r.id})
	case kindSubnet:
		_, err = s.ec2.DeleteSubnet(ctx, &ec2.DeleteSubnetInput{SubnetId: &r.id})
	case kindVPC:
		_, err = s.ec2.DeleteVpc(ctx, &ec2.DeleteVpcInput{VpcId: &r.id})
	}
	if isNotFound(err) {
		return nil
	}
	return err
}

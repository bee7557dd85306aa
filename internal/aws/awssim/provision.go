package awssim

import (
	"maps"
	"slices"
)

// The calls that create and delete resources, and the listings that go with them.
const (
	DescribeAvailabilityZones Action = "ec2:DescribeAvailabilityZones"
	DescribeVPCs              Action = "ec2:DescribeVpcs"
	CreateVPC                 Action = "ec2:CreateVpc"
	DeleteVPC                 Action = "ec2:DeleteVpc"
	CreateSubnet              Action = "ec2:CreateSubnet"
	DeleteSubnet              Action = "ec2:DeleteSubnet"
	CreateSecurityGroup       Action = "ec2:CreateSecurityGroup"
	DeleteSecurityGroup       Action = "ec2:DeleteSecurityGroup"
	CreateNetworkInterface    Action = "ec2:CreateNetworkInterface"
	DeleteNetworkInterface    Action = "ec2:DeleteNetworkInterface"

	CreateTargetGroup           Action = "elasticloadbalancing:CreateTargetGroup"
	ModifyTargetGroupAttributes Action = "elasticloadbalancing:ModifyTargetGroupAttributes"
	DeleteTargetGroup           Action = "elasticloadbalancing:DeleteTargetGroup"
	CreateLoadBalancer          Action = "elasticloadbalancing:CreateLoadBalancer"
	CreateListener              Action = "elasticloadbalancing:CreateListener"
	DeleteLoadBalancer          Action = "elasticloadbalancing:DeleteLoadBalancer"

	CreateRole       Action = "iam:CreateRole"
	ListRoles        Action = "iam:ListRoles"
	ListRoleTags     Action = "iam:ListRoleTags"
	PutRolePolicy    Action = "iam:PutRolePolicy"
	DeleteRolePolicy Action = "iam:DeleteRolePolicy"
	DeleteRole       Action = "iam:DeleteRole"
)

// provisioners handle those calls. Each needs its action allowed on "*": the
// simulator has no resource-level permissions for them.
var provisioners = map[Action]func(*Sim, *request) (document, *Refusal){
	DescribeAvailabilityZones: (*Sim).describeAvailabilityZones,
	DescribeVPCs:              (*Sim).describeVPCs,
	CreateVPC:                 (*Sim).createVPC,
	DeleteVPC:                 (*Sim).deleteVPC,
	CreateSubnet:              (*Sim).createSubnet,
	DeleteSubnet:              (*Sim).deleteSubnet,
	CreateSecurityGroup:       (*Sim).createSecurityGroup,
	DeleteSecurityGroup:       (*Sim).deleteSecurityGroup,
	CreateNetworkInterface:    (*Sim).createNetworkInterface,
	DeleteNetworkInterface:    (*Sim).deleteNetworkInterface,

	CreateTargetGroup:           (*Sim).createTargetGroup,
	ModifyTargetGroupAttributes: (*Sim).modifyTargetGroupAttributes,
	DeleteTargetGroup:           (*Sim).deleteTargetGroup,
	CreateLoadBalancer:          (*Sim).createLoadBalancer,
	CreateListener:              (*Sim).createListener,
	DeleteLoadBalancer:          (*Sim).deleteLoadBalancer,

	CreateRole:       (*Sim).createRole,
	ListRoles:        (*Sim).listRoles,
	ListRoleTags:     (*Sim).listRoleTags,
	PutRolePolicy:    (*Sim).putRolePolicy,
	DeleteRolePolicy: (*Sim).deleteRolePolicy,
	DeleteRole:       (*Sim).deleteRole,
}

// handlerOf returns nil for an action that the simulator does not have.
func handlerOf(action Action) func(*Sim, *request) (document, *Refusal) {
	if provisioners[action] != nil {
		return (*Sim).provision
	}
	return handlers[action]
}

func (s *Sim) provision(r *request) (document, *Refusal) {
	if refusal := r.caller.authorize(r.Action, anyResource); refusal != nil {
		return nil, refusal
	}
	return provisioners[r.Action](s, r)
}

// pairs returns a list of keys and values, such as a call's tags.
func (f form) pairs(prefix string) map[string]string {
	pairs := map[string]string{}
	for _, member := range f.members(prefix, ".Key") {
		pairs[f.Get(member+".Key")] = f.Get(member + ".Value")
	}
	return pairs
}

func sortedTags(tags map[string]string) (list []tag) {
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		list = append(list, tag{key, tags[key]})
	}
	return list
}

// Resources returns the tags of every role, VPC, subnet, security group, network
// interface, target group and created load balancer, by its ARN or id.
func (s *Sim) Resources() map[string]map[string]string {
	s.lock()
	defer s.mu.Unlock()
	all := map[string]map[string]string{}
	for arn, role := range s.roles {
		all[arn] = maps.Clone(role.tags)
	}
	for _, region := range s.regions {
		for _, group := range region.groups {
			all[group.arn] = maps.Clone(group.spec.Tags)
		}
		for _, balancer := range region.balancers {
			all[balancer.arn] = maps.Clone(balancer.tags)
		}
		for _, vpc := range region.vpcs {
			all[vpc.id] = maps.Clone(vpc.tags)
			for _, n := range vpc.subnets {
				all[n.id] = maps.Clone(n.tags)
			}
			for _, group := range vpc.securityGroups {
				all[group.id] = maps.Clone(group.tags)
			}
			for _, n := range vpc.interfaces {
				all[n.id] = maps.Clone(n.tags)
			}
		}
	}
	return all
}

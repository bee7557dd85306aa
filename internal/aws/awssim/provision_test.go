package awssim_test

import (
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/iam"

	"github.com/tgbroker/tgbroker/internal/aws/awssim"
)

func TestANetworkIsDeletedOnlyFromTheInsideOut(t *testing.T) {
	simulate(t, awssim.Options{}, func(w world) {
		client, ctx, before := ec2.NewFromConfig(w.config), w.Context(), w.sim.Resources()
		vpc, err := client.CreateVpc(ctx, &ec2.CreateVpcInput{CidrBlock: new("10.9.0.0/16")})
		w.ok(err)
		subnet, err := client.CreateSubnet(ctx, &ec2.CreateSubnetInput{VpcId: vpc.Vpc.VpcId, CidrBlock: new("10.9.1.0/24"), AvailabilityZone: new("us-east-1a")})
		w.ok(err)
		group, err := client.CreateSecurityGroup(ctx, &ec2.CreateSecurityGroupInput{VpcId: vpc.Vpc.VpcId, GroupName: new("web"), Description: new("web")})
		w.ok(err)
		made, err := client.CreateNetworkInterface(ctx, &ec2.CreateNetworkInterfaceInput{SubnetId: subnet.Subnet.SubnetId, Groups: []string{*group.GroupId}, PrivateIpAddress: new("10.9.1.9")})
		w.ok(err)
		w.ends(errOf(client.CreateNetworkInterface(ctx, &ec2.CreateNetworkInterfaceInput{
			SubnetId: subnet.Subnet.SubnetId, Groups: []string{*group.GroupId}, PrivateIpAddress: new("10.9.1.10"),
			Ipv4Prefixes: []types.Ipv4PrefixSpecificationRequest{{Ipv4Prefix: new("10.9.1.16/28")}},
		})), "InvalidParameterCombination")
		deleteVPC := &ec2.DeleteVpcInput{VpcId: vpc.Vpc.VpcId}
		deleteSubnet := &ec2.DeleteSubnetInput{SubnetId: subnet.Subnet.SubnetId}
		deleteGroup := &ec2.DeleteSecurityGroupInput{GroupId: group.GroupId}

		w.ends(errOf(client.DeleteVpc(ctx, deleteVPC)), "DependencyViolation")
		w.ends(errOf(client.DeleteSubnet(ctx, deleteSubnet)), "DependencyViolation")
		w.ends(errOf(client.DeleteSecurityGroup(ctx, deleteGroup)), "DependencyViolation")

		w.ok(errOf(client.DeleteNetworkInterface(ctx, &ec2.DeleteNetworkInterfaceInput{NetworkInterfaceId: made.NetworkInterface.NetworkInterfaceId})))
		w.ok(errOf(client.DeleteSecurityGroup(ctx, deleteGroup)))
		w.ok(errOf(client.DeleteSubnet(ctx, deleteSubnet)))
		w.ok(errOf(client.DeleteVpc(ctx, deleteVPC)))
		w.ends(errOf(client.DeleteVpc(ctx, deleteVPC)), "InvalidVpcID.NotFound")
		equal(w, w.sim.Resources(), before)
	})
}

func TestAGroupIsDeletedOnlyWithPermissionAndOutOfUse(t *testing.T) {
	simulate(t, awssim.Options{}, func(w world) {
		input := &elb.DeleteTargetGroupInput{TargetGroupArn: new(w.group.ARN())}
		w.ends(errOf(w.elb().DeleteTargetGroup(w.Context(), input)), "ResourceInUse")
		w.group.SetInUse(false)
		reader := w.as(w.sim.AddUser(awssim.UserSpec{Name: "reader", Policy: awssim.Allow(awssim.DescribeTargetHealth)}).Keys())
		w.ends(errOf(reader.elb().DeleteTargetGroup(w.Context(), input)), awssim.AccessDenied)
		w.ok(errOf(w.elb().DeleteTargetGroup(w.Context(), input)))
		w.ends(w.read(), awssim.TargetGroupNotFound)
	})
}

func TestARoleIsDeletedOnlyAfterItsPolicy(t *testing.T) {
	simulate(t, awssim.Options{}, func(w world) {
		const trust = `{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"AWS": "arn:aws:iam::222222222222:root"}}]}`
		const policy = `{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "ec2:*", "Resource": "*"}]}`
		client, ctx, name := iam.NewFromConfig(w.config), w.Context(), new("worker")
		w.ok(errOf(client.CreateRole(ctx, &iam.CreateRoleInput{RoleName: name, AssumeRolePolicyDocument: new(trust)})))
		w.ok(errOf(client.PutRolePolicy(ctx, &iam.PutRolePolicyInput{RoleName: name, PolicyName: name, PolicyDocument: new(policy)})))
		w.ends(errOf(client.DeleteRole(ctx, &iam.DeleteRoleInput{RoleName: name})), "DeleteConflict")
		w.ok(errOf(client.DeleteRolePolicy(ctx, &iam.DeleteRolePolicyInput{RoleName: name, PolicyName: name})))
		w.ok(errOf(client.DeleteRole(ctx, &iam.DeleteRoleInput{RoleName: name})))
		w.ends(errOf(client.DeleteRole(ctx, &iam.DeleteRoleInput{RoleName: name})), "NoSuchEntity")
	})
}

//go:build e2e

package e2e

import (
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/tgbroker/tgbroker/test/rig"
)

func (m motoAccount) addSecurityGroup(name string) string {
	made, err := m.ec2.CreateSecurityGroup(m.t.Context(), &ec2.CreateSecurityGroupInput{GroupName: &name, Description: &name, VpcId: m.vpc})
	rig.Must(m.t, err)
	return *made.GroupId
}

func TestABlockedPortInMotoIsOpenedByThePrintedCommandAndTheAWSCLI(t *testing.T) {
	rig.Peer(t, "aws")
	site, ctx := startMoto(t), t.Context()
	// The CLI's dummy keys belong to moto's default account.
	const account = "123456789012"
	m := enterMoto(t, site, account, "us-east-1")
	group, balancerGroup, nodes := m.addGroup(), m.addSecurityGroup("balancer"), m.addSecurityGroup("nodes")
	var subnets []string
	for zone, block := range map[string]string{"us-east-1a": "10.0.16.0/24", "us-east-1b": "10.0.17.0/24"} {
		made, err := m.ec2.CreateSubnet(ctx, &ec2.CreateSubnetInput{VpcId: m.vpc, CidrBlock: &block, AvailabilityZone: &zone})
		rig.Must(t, err)
		if subnets = append(subnets, *made.Subnet.SubnetId); zone == "us-east-1a" {
			node, err := m.ec2.CreateNetworkInterface(ctx, &ec2.CreateNetworkInterfaceInput{SubnetId: made.Subnet.SubnetId, PrivateIpAddress: aws.String("10.0.16.4"), Groups: []string{nodes}})
			rig.Must(t, err)
			_, err = m.ec2.AssignPrivateIpAddresses(ctx, &ec2.AssignPrivateIpAddressesInput{NetworkInterfaceId: node.NetworkInterface.NetworkInterfaceId, PrivateIpAddresses: []string{"10.0.16.5"}})
			rig.Must(t, err)
		}
	}
	balancer, err := m.elb.CreateLoadBalancer(ctx, &elbv2.CreateLoadBalancerInput{Name: aws.String("front"), Subnets: subnets, SecurityGroups: []string{balancerGroup}})
	rig.Must(t, err)
	_, err = m.elb.CreateListener(ctx, &elbv2.CreateListenerInput{
		LoadBalancerArn: balancer.LoadBalancers[0].LoadBalancerArn, Protocol: "HTTP", Port: aws.Int32(80), DefaultActions: []types.Action{{Type: "forward", TargetGroupArn: &group}},
	})
	rig.Must(t, err)

	site.Start(rig.Config{Accounts: "\n  - {id: " + account + `, roleArn: "arn:aws:iam::` + account + `:role/tgbroker"}`})
	operator := site.Operator()
	operator.Register(group, "10.0.16.5").Want("REGISTERED")
	d := operator.Diagnose(group, "10.0.16.5").WantOnly("security_groups", "--group-id "+nodes, "--port 8080", "--source-group "+balancerGroup)
	rig.Output(t, append(site.Env, "AWS_PAGER="), "sh", "-ec", d.Check("security_groups").GetFix())
	operator.Diagnose(group, "10.0.16.5").WantGreen()
}

package blackbox

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tgbroker/tgbroker/internal/aws/awssim"
	"github.com/tgbroker/tgbroker/test/rig"
)

const (
	deadPod     = "10.0.5.5"
	onNoNetwork = "no network interface"
)

// crowded is a group whose VPC has two subnets, 10.0.0.0/17 and 10.0.128.0/17, and whose pod 10.0.1.5 is on a node.
type crowded struct {
	network
	pod *rig.Client
}

// startCrowded puts that many more interfaces in the first subnet.
func startCrowded(w *rig.World, interfaces int) *crowded {
	c := &crowded{network: network{World: w}}
	c.vpc = w.Sim.AddVPC(awssim.VPCSpec{Account: rig.Shop, Subnets: []awssim.Subnet{{IPv4: "10.0.0.0/17"}, {IPv4: "10.0.128.0/17"}}})
	c.balancer, c.nodes = c.vpc.AddSecurityGroup(), c.vpc.AddSecurityGroup()
	c.vpc.AddInterface(awssim.InterfaceSpec{Addresses: []string{"10.0.1.4", "10.0.1.5"}, Groups: []*awssim.SecurityGroup{c.nodes}})
	c.addInterfaces(interfaces, 10)
	c.group = w.Sim.AddGroup(awssim.GroupSpec{Name: "shop-crowded", VPC: c.vpc, Port: 8080, BalancerGroups: []*awssim.SecurityGroup{c.balancer}})
	w.Start(rig.Config{Grants: strings.Replace(rig.IngressGrant, "list,", "list, diagnose,", 1)})
	c.pod = w.Pod("a")
	return c
}

func (c *crowded) open() rig.Reply { return c.pod.Open(c.group.ARN(), rig.From(c.balancer.ID(), 8080)) }

func (c *crowded) diagnose(address string) string {
	return c.pod.Diagnose(c.group.ARN(), address).Check("security_groups").GetDetail()
}

// openUntilAbsent retries until a reply warns that the address is on no interface.
func (c *crowded) openUntilAbsent(address string, tries int) {
	c.T.Helper()
	for range tries {
		reply := c.open()
		if strings.Contains(fmt.Sprint(reply.Warnings), "has "+address) {
			reply.Want("REGISTERED")
			return
		}
		rig.Pass(10 * time.Second)
	}
	c.T.Fatalf("after %d calls, %s is not known to be absent", tries, address)
}

func TestADeadPodAmong20000InterfacesFailsNoOtherPod(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		c := startCrowded(w, 20_000)
		c.pod.Register(c.group.ARN(), "10.0.1.5", deadPod).Want("REGISTERED")
		c.open()
		wantOpen(w, c.nodes, "8080 "+c.balancer.ID())
		c.openUntilAbsent(deadPod, 1)
		rig.Equal(w.T, "reads of interfaces: two by address, and each page once", w.Count(awssim.DescribeNetworkInterfaces), 2+21)
	})
}

func TestDeadPodsInSlowSubnetsAreFoundAbsent(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		c := startCrowded(w, 90)
		c.addInterfaces(90, 130)
		w.Sim.Configure(func(o *awssim.Options) { o.MaxPageSize = 5 })
		w.Sim.Inject(awssim.Fault{Match: awssim.Filter{Action: awssim.DescribeNetworkInterfaces}, Latency: 2 * time.Second})
		c.pod.Register(c.group.ARN(), "10.0.1.5", deadPod, "10.0.200.5").Want("REGISTERED")
		c.openUntilAbsent("10.0.200.5", 20)
	})
}

func TestAnAddressGivenOutDuringALongSearchIsNotCalledAbsent(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		c := startCrowded(w, 110)
		w.Sim.Configure(func(o *awssim.Options) { o.MaxPageSize = 5 })
		// The new interfaces have random ids, so most are on pages that the search has passed.
		for i := range 5 {
			c.diagnose(deadPod)
			c.addPrefix(fmt.Sprint("10.0.2.", 10+i), awssim.CIDR(fmt.Sprintf("10.0.%d.16/28", 20+i)), c.nodes)
			address := fmt.Sprintf("10.0.%d.17", 20+i)
			first, second := c.diagnose(address), c.diagnose(address)
			rig.Equal(w.T, "it is called absent", strings.Contains(first+second, onNoNetwork), false)
			rig.Contains(w.T, second, c.nodes.ID())
			rig.Pass(10 * time.Minute)
		}
	})
}

func TestAnAbsentAddressThatIsGivenOutAgainIsFoundInAMinute(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		c := startCrowded(w, 110)
		w.Sim.Configure(func(o *awssim.Options) { o.MaxPageSize = 5 })
		c.diagnose(deadPod)
		rig.Contains(w.T, c.diagnose(deadPod), onNoNetwork)
		c.addPrefix("10.0.2.4", "10.0.5.0/28", c.nodes)
		rig.Pass(time.Minute)
		c.diagnose(deadPod)
		rig.Contains(w.T, c.diagnose(deadPod), c.nodes.ID())
	})
}

func TestALongSearchEndsForARoleThatMayNotListSubnets(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		w.ShopRole.SetPolicy(awssim.AllowAll().Without(awssim.DescribeSubnets))
		c := startCrowded(w, 110)
		w.Sim.Configure(func(o *awssim.Options) { o.MaxPageSize = 5 })
		c.pod.Register(c.group.ARN(), "10.0.1.5", deadPod).Want("REGISTERED")
		c.openUntilAbsent(deadPod, 2)
	})
}

func TestEmptyPagesDoNotUseUpAListing(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		c := startCrowded(w, 0)
		c.addPrefix("10.0.2.4", "10.0.3.16/28", c.nodes)
		w.Sim.Configure(func(o *awssim.Options) { o.EmptyPages = 25 })
		c.pod.Register(c.group.ARN(), "10.0.1.5", "10.0.3.17", deadPod).Want("REGISTERED")
		c.openUntilAbsent(deadPod, 2)
	})
}

//go:build kubelet

package kubelet

import (
	"net"
	"net/netip"
	"os"
	"testing"

	"github.com/tgbroker/tgbroker/test/rig"
)

// The files under guest/ have these addresses too. All but the API server's lie in the simulator's default VPC.
const (
	hostIP  = "10.0.2.2"
	nodeIP  = "10.0.2.15"
	podCIDR = "10.0.8.0/24"
	// apiServerIP is that of the Service "kubernetes". No kube-proxy runs, so the API server listens there itself.
	apiServerIP = "10.96.0.1"

	awsAddr = hostIP + ":4566"
	tap     = "tap0"
)

// ownNetwork has the host's end of the tap device, the node and its pods.
var ownNetwork = netip.MustParsePrefix("10.0.0.0/20")

func ip(t *testing.T, args ...string) { rig.Output(t, nil, "ip", args...) }

// makeNetwork refuses to touch any network namespace but a new one, which has no way out.
func makeNetwork(t *testing.T) {
	interfaces, err := net.Interfaces()
	rig.Must(t, err)
	if os.Getpid() != 1 {
		t.Fatal("these tests need namespaces of their own: run `make kubelet`")
	}
	for _, found := range interfaces {
		if found.Flags&net.FlagUp != 0 {
			t.Fatalf("%s is up, so this network namespace is not new: run `make kubelet`", found.Name)
		}
	}
	ip(t, "link", "set", "lo", "up")
	ip(t, "address", "add", apiServerIP+"/32", "dev", "lo")
	ip(t, "tuntap", "add", tap, "mode", "tap")
	ip(t, "address", "add", hostIP+"/24", "dev", tap)
	connectNode(t)
}

func connectNode(t *testing.T) {
	ip(t, "link", "set", tap, "up")
	ip(t, "route", "replace", podCIDR, "via", nodeIP)
}

// disconnectNode leaves the node and its pods running, but nobody hears them until connectNode or the end of the test.
func disconnectNode(t *testing.T) {
	ip(t, "link", "set", tap, "down")
	t.Cleanup(func() { connectNode(t) })
}

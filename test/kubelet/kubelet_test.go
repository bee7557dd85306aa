//go:build kubelet

// Package kubelet tests the images, the example and the charts on a real kubelet, which runs in QEMU.
// Run it with `make kubelet`. The emulated node is slow, so the tests check the order of events and not their times.
package kubelet

import (
	"flag"
	"fmt"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/tgbroker/tgbroker/internal/authn/authntest"
	"github.com/tgbroker/tgbroker/internal/aws/awssim"
	"github.com/tgbroker/tgbroker/test/rig"
)

var (
	packagesDir = flag.String("packages", "", "the folder that the script fetch has filled")
	imagesDir   = flag.String("images", "", "the folder with the OCI archives for the node")
	programsDir = flag.String("programs", "", "the folder with the broker that runs outside the node")
)

// world is a cluster of one node, and a simulated AWS that the node's pods can reach.
type world struct {
	rig.AWS
	cluster rig.Cluster
	// ca signs the certificate of each broker.
	ca *authntest.CA
}

// The parts share one node, as it takes long to start. Within a part, each step builds on those before it.
func TestOnARealKubelet(t *testing.T) {
	makeNetwork(t)
	w := &world{AWS: rig.NewAWS(awssim.Options{}), cluster: startControlPlane(t), ca: authntest.NewCA("brokers")}
	t.Cleanup(w.Sim.Close)
	serve(t, awsAddr, w.Sim)
	serveDNS(t, w.cluster)
	startNode(t, w.cluster)

	t.Run("charts", w.testCharts)
	t.Run("example", w.testExample)
}

// step runs one step of a part, unless an earlier one has failed.
func step(t *testing.T, name string, test func(t *testing.T)) {
	if !t.Run(name, test) {
		t.FailNow()
	}
}

// await polls seldom and waits long, to suit the emulated node.
func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(5 * time.Minute)
	for !done() {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(500 * time.Millisecond)
	}
}

func serve(t *testing.T, addr string, handler http.Handler) {
	listener, err := net.Listen("tcp", addr)
	rig.Must(t, err)
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }() // It ends with Close.
	t.Cleanup(func() { _ = server.Close() })
}

func image(program string) string { return fmt.Sprintf("localhost/%s:test", program) }

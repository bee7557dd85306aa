//go:build kubelet

package kubelet

import (
	"encoding/json"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
	discovery "k8s.io/api/discovery/v1"

	"github.com/tgbroker/tgbroker/test/rig"
)

// exampleBrokerName is the name by which deploy/examples/web.yaml calls the broker.
const exampleBrokerName = "broker.example"

// serveDNS stands in for the cluster's DNS. It knows the example's broker, and treats every Service as headless.
func serveDNS(t *testing.T, cluster rig.Cluster) {
	conn, err := net.ListenPacket("udp", hostIP+":53")
	rig.Must(t, err)
	var serving sync.WaitGroup
	serving.Go(func() { answerQueries(t, conn, cluster) })
	t.Cleanup(func() {
		_ = conn.Close()
		serving.Wait()
	})
}

func answerQueries(t *testing.T, conn net.PacketConn, cluster rig.Cluster) {
	packet := make([]byte, 1500)
	for {
		size, from, err := conn.ReadFrom(packet)
		if err != nil {
			return
		}
		var query dnsmessage.Message
		if err := query.Unpack(packet[:size]); err != nil || len(query.Questions) != 1 {
			continue
		}
		question := query.Questions[0]
		message := answer(query.ID, question, lookUp(t, cluster, question.Name.String()))
		reply, err := message.Pack()
		rig.Must(t, err)
		_, _ = conn.WriteTo(reply, from) // The node may be disconnected.
	}
}

func answer(id uint16, question dnsmessage.Question, addresses []netip.Addr) dnsmessage.Message {
	message := dnsmessage.Message{Header: dnsmessage.Header{ID: id, Response: true, Authoritative: true}, Questions: []dnsmessage.Question{question}}
	if len(addresses) == 0 {
		message.RCode = dnsmessage.RCodeNameError
	}
	if question.Type != dnsmessage.TypeA {
		return message
	}
	for _, address := range addresses {
		message.Answers = append(message.Answers, dnsmessage.Resource{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class},
			Body:   &dnsmessage.AResource{A: address.As4()},
		})
	}
	return message
}

func lookUp(t *testing.T, cluster rig.Cluster, name string) (addresses []netip.Addr) {
	if name == exampleBrokerName+"." {
		return []netip.Addr{netip.MustParseAddr(hostIP)}
	}
	inCluster, found := strings.CutSuffix(name, ".svc.cluster.local.")
	labels := strings.Split(inCluster, ".")
	if !found || len(labels) != 2 {
		return nil
	}
	var list discovery.EndpointSliceList
	path := "/apis/discovery.k8s.io/v1/namespaces/" + labels[1] + "/endpointslices?labelSelector=kubernetes.io/service-name=" + labels[0]
	rig.Must(t, json.Unmarshal([]byte(cluster.Get(path)), &list))
	for _, slice := range list.Items {
		for _, endpoint := range slice.Endpoints {
			if endpoint.Conditions.Ready != nil && *endpoint.Conditions.Ready {
				addresses = append(addresses, netip.MustParseAddr(endpoint.Addresses[0]))
			}
		}
	}
	return addresses
}

//go:build kubelet

package kubelet

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/tgbroker/tgbroker/test/rig"
)

const (
	// chartBrokerName is the broker's name inside the cluster, as its chart's notes give it.
	chartBrokerName = "tgbroker.tgbroker.svc"
	brokerPods      = "app.kubernetes.io/name=tgbroker"
	controllerPods  = "app.kubernetes.io/name=tgbroker-controller"

	// storeVolume is of the kind local, because the kubelet applies a pod's fsGroup to that and not to a hostPath.
	storeVolume = `{apiVersion: v1, kind: PersistentVolume, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], local: {path: /var/lib/store},
		nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [` + nodeName + `]}]}]}}}}`
	operatorGrant = `
    - {name: operator, callers: ["token:operator"], actions: [list], targetGroups: ["*"]}`
)

// charts is the broker and the controller, each installed from its chart on the node.
type charts struct{ *world }

func (w *world) testCharts(t *testing.T) {
	c := charts{w}
	system := w.in(t, "tgbroker")
	system.create()
	c.installBroker(t, system)
	c.installController(t, system)

	step(t, "doctor", c.testDoctor)
	step(t, "configuration reload", c.testReload)
	step(t, "bindings", w.testBindings)

	for _, pod := range system.pods("") {
		rig.Equal(t, "the restarts of "+pod.Name, pod.Status.ContainerStatuses[0].RestartCount, 0)
	}
	system.Helm("uninstall", "--namespace", system.Name, rig.ControllerRelease, "tgbroker")
	system.awaitPods("", 0)
}

func (c charts) installBroker(t *testing.T, system namespace) {
	dir, certificate := t.TempDir(), c.ca.Server(chartBrokerName)
	system.kubectl("create", "secret", "tls", "tls",
		"--cert", rig.WriteFile(t, dir, "tls.crt", certificate.CertPEM), "--key", rig.WriteFile(t, dir, "tls.key", certificate.KeyPEM))
	system.kubectl("create", "secret", "generic", "external-ids", "--from-literal=shop="+rig.ExternalID)
	system.Apply("/api/v1/persistentvolumes/store", storeVolume)
	c.deployBroker(t, system, "")
	system.awaitPods(brokerPods, 1)
}

// deployBroker installs or upgrades the chart. Nothing here plays IRSA, so the broker gets the simulator's keys as variables.
func (c charts) deployBroker(t *testing.T, system namespace, moreGrants string) {
	clusterCA, err := os.ReadFile(c.cluster.CAFile)
	rig.Must(t, err)
	keys := c.Identity.Keys()
	values := fmt.Sprintf(`
image: {repository: localhost/broker, tag: test}
aws: {region: us-east-1, roleArn: "arn:aws:iam::111111111111:role/tgbroker-server"}
env:
  - {name: AWS_ENDPOINT_URL, value: "http://%s"}
  - {name: AWS_ACCESS_KEY_ID, value: %q}
  - {name: AWS_SECRET_ACCESS_KEY, value: %q}
tls: {secretName: tls}
secrets: [external-ids]
files: {cluster-ca.crt: %q}
config:
  accounts:
    - {id: "222222222222", roleArn: "arn:aws:iam::222222222222:role/tgbroker", externalIdFile: shop}
  identities:
    oidc: [{name: blue, issuer: %q, audience: tgbroker, caFile: cluster-ca.crt}]
    tokens: [{name: operator, sha256: "%x"}]
  grants:
    - name: store
      callers: ["blue:system:serviceaccount:store:tgbroker"]
      actions: [register]
      cidrs: [%s]
      targetGroups: ["arn:aws:elasticloadbalancing:*:222222222222:targetgroup/store-*/*"]%s
`, awsAddr, keys.AccessKeyID, keys.SecretAccessKey, clusterCA, c.cluster.URL, sha256.Sum256([]byte(rig.OperatorToken)), podCIDR, moreGrants)
	system.Helm("upgrade", "--install", "tgbroker", rig.ProjectPath(t, "deploy/charts/tgbroker"), "--namespace", system.Name,
		"--values", rig.WriteFile(t, t.TempDir(), "values.yaml", values))
}

func (c charts) installController(t *testing.T, system namespace) {
	values := fmt.Sprintf(`
image: {repository: localhost/broker-controller, tag: test}
broker: {address: "%s:8443", ca: %q}
webhook: {enabled: true}
replicas: 1
`, chartBrokerName, c.ca.PEM())
	system.Helm("install", rig.ControllerRelease, rig.ProjectPath(t, rig.ControllerChart), "--namespace", system.Name,
		"--values", rig.WriteFile(t, t.TempDir(), "values.yaml", values))
	system.awaitPods(controllerPods, 1)
}

// testDoctor runs the command of the chart's notes.
func (c charts) testDoctor(t *testing.T) {
	report := c.in(t, "tgbroker").kubectl("exec", "deployment/tgbroker", "--", "/broker", "doctor", "--config", "/etc/tgbroker/broker.yaml")
	rig.Contains(t, report, "blue", rig.Shop)
}

func (c charts) testReload(t *testing.T) {
	system := c.in(t, "tgbroker")
	broker := system.awaitPods(brokerPods, 1)[0]
	dir := t.TempDir()
	args := []string{
		"list", rig.Name(c.Web), "--broker", broker.Status.PodIP + ":8443", "--server-name", chartBrokerName,
		"--ca-file", rig.WriteFile(t, dir, "ca.crt", c.ca.PEM()), "--token-file", rig.WriteFile(t, dir, "token", rig.OperatorToken),
	}
	cli := filepath.Join(*programsDir, "broker")
	refused := rig.Spawn(t, nil, cli, args...)
	refused.Wait()
	rig.Contains(t, refused.Stderr.String(), "POLICY_DENIED")

	c.deployBroker(t, system, operatorGrant)
	await(t, "the new grant is in effect", func() bool { return rig.Spawn(t, nil, cli, args...).Wait() == 0 })
	after := system.awaitPods(brokerPods, 1)[0]
	rig.Equal(t, "the broker's container", containerStatus(after, "broker").ContainerID, containerStatus(broker, "broker").ContainerID)
}

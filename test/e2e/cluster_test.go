//go:build e2e

package e2e

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/tgbroker/tgbroker/test/rig"
)

// cluster is a Kubernetes API server with no nodes, and the service account shop/web.
type cluster struct {
	t           *testing.T
	url, caFile string
}

func startCluster(t *testing.T) cluster {
	dir := t.TempDir()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	rig.Must(t, err)
	keyFile := rig.WriteFile(t, dir, "sa.key", pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}))
	clients, peers, addr := "http://"+rig.FreeAddr(t), "http://"+rig.FreeAddr(t), rig.FreeAddr(t)
	host, port := hostAndPort(t, addr)
	c := cluster{t: t, url: "https://" + addr, caFile: filepath.Join(dir, "apiserver.crt")}
	rig.Spawn(t, nil, peer(t, "etcd"), "--data-dir", filepath.Join(dir, "etcd"), "--listen-client-urls", clients, "--advertise-client-urls", clients,
		"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default="+peers).Quiet = true
	server := rig.Spawn(t, nil, peer(t, "kube-apiserver"), "--etcd-servers", clients, "--bind-address", host, "--advertise-address", host, "--secure-port", port,
		"--endpoint-reconciler-type", "none", "--cert-dir", dir, "--service-cluster-ip-range", "10.96.0.0/24", "--authorization-mode", "RBAC",
		"--token-auth-file", rig.WriteFile(t, dir, "tokens.csv", "admintoken,admin,1,system:masters\n"),
		"--service-account-issuer", c.url, "--service-account-key-file", keyFile, "--service-account-signing-key-file", keyFile,
	)
	server.Await("kube-apiserver is ready", func() bool { return c.succeeds("get", "--raw", "/readyz") })
	server.Quiet = true

	c.kubectl("create", "namespace", "shop")
	c.kubectl("-n", "shop", "create", "serviceaccount", "web")
	c.kubectl("create", "clusterrolebinding", "oidc", "--clusterrole", "system:service-account-issuer-discovery", "--group", "system:unauthenticated")
	rig.Eventually(t, "anyone may read the keys", func() bool {
		return c.succeeds("get", "--raw", "/openid/v1/jwks", "--as", "system:anonymous")
	})
	return c
}

func (c cluster) arguments(args []string) []string {
	return append([]string{"--kubeconfig", os.DevNull, "--cache-dir", filepath.Join(filepath.Dir(c.caFile), "cache"),
		"--server", c.url, "--certificate-authority", c.caFile, "--token", "admintoken"}, args...)
}

func (c cluster) succeeds(args ...string) bool {
	cmd := exec.Command(peer(c.t, "kubectl"), c.arguments(args)...)
	cmd.Env = rig.Environment()
	return cmd.Run() == nil
}

func (c cluster) kubectl(args ...string) string {
	c.t.Helper()
	return rig.Output(c.t, nil, peer(c.t, "kubectl"), c.arguments(args)...)
}

// podToken creates a pod, and returns a token bound to it.
func (c cluster) podToken(name, audience string) string {
	c.kubectl("-n", "shop", "run", name, "--image", "none", "--overrides", `{"spec":{"serviceAccountName":"web"}}`)
	return c.kubectl("-n", "shop", "create", "token", "web", "--audience", audience, "--bound-object-kind", "Pod", "--bound-object-name", name)
}

// issuer is the cluster as an entry of identities.oidc.
func (c cluster) issuer() string {
	return fmt.Sprintf("\n  - {name: blue, issuer: %q, audience: tgbroker, caFile: %q}", c.url, c.caFile)
}

// helm runs Helm against the cluster.
func (c cluster) helm(args ...string) string {
	c.t.Helper()
	return rig.Output(c.t, helmEnv(c.t), peer(c.t, "helm"), append(args, "--kube-apiserver", c.url, "--kube-ca-file", c.caFile, "--kube-token", "admintoken")...)
}

func helmEnv(t *testing.T) []string {
	return []string{"HOME=" + t.TempDir(), "KUBECONFIG=" + os.DevNull}
}

// restrictedNamespace makes a namespace that refuses any pod below the restricted level.
func (c cluster) restrictedNamespace(name string) {
	c.kubectl("create", "namespace", name)
	c.kubectl("label", "namespace", name, "pod-security.kubernetes.io/enforce=restricted")
}

// admitPodOf creates a pod from a Deployment's template, as its controller would.
func (c cluster) admitPodOf(namespace, deployment string) {
	c.t.Helper()
	spec := c.kubectl("-n", namespace, "get", "deployment", deployment, "-o", "jsonpath={.spec.template.spec}")
	pod := fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": %s}`, spec)
	c.kubectl("-n", namespace, "create", "--dry-run=server", "-f", rig.WriteFile(c.t, c.t.TempDir(), "pod.json", pod))
}

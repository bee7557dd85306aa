package rig

import (
	"cmp"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tgbroker/tgbroker/internal/authn/authntest"
)

// Peer returns the path of a third-party program. A missing one is a failure.
func Peer(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("%s is not on PATH; `make tools` installs it", name)
	}
	return path
}

// Cluster is a real Kubernetes API server, with no nodes and no controllers. It has the service account shop/web.
type Cluster struct {
	t           testing.TB
	URL, CAFile string
	http        *http.Client
}

// StartCluster needs etcd, kube-apiserver and kubectl on PATH.
func StartCluster(t testing.TB) Cluster { return StartClusterAt(t, FreeAddr(t)) }

// StartClusterAt is StartCluster on a given address, with any more flags for the API server.
func StartClusterAt(t testing.TB, addr string, flags ...string) Cluster {
	dir, ca := t.TempDir(), authntest.NewCA("cluster")
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	Must(t, err)
	keyFile := WriteFile(t, dir, "sa.key", pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}))
	clients, peers := "http://"+FreeAddr(t), "http://"+FreeAddr(t)
	host, port, _ := net.SplitHostPort(addr)
	serving := ca.Server(host)
	c := Cluster{t: t, URL: "https://" + addr, CAFile: WriteFile(t, dir, "ca.crt", ca.PEM()), http: &http.Client{
		Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: ca.Pool()}},
	}}
	Spawn(t, nil, Peer(t, "etcd"), "--data-dir", filepath.Join(dir, "etcd"), "--listen-client-urls", clients, "--advertise-client-urls", clients,
		"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default="+peers).Quiet = true
	flags = append(flags, "--etcd-servers", clients, "--bind-address", host, "--advertise-address", host, "--secure-port", port,
		"--tls-cert-file", WriteFile(t, dir, "tls.crt", serving.CertPEM), "--tls-private-key-file", WriteFile(t, dir, "tls.key", serving.KeyPEM),
		"--endpoint-reconciler-type", "none", "--service-cluster-ip-range", "10.96.0.0/24", "--authorization-mode", "RBAC",
		"--token-auth-file", WriteFile(t, dir, "tokens.csv", "admintoken,admin,1,system:masters\n"),
		"--service-account-issuer", c.URL, "--service-account-key-file", keyFile, "--service-account-signing-key-file", keyFile)
	server := Spawn(t, nil, Peer(t, "kube-apiserver"), flags...)
	server.Await("kube-apiserver is ready", func() bool { return c.Exists("/readyz") })
	server.Quiet = true

	c.Apply("/api/v1/namespaces/shop", "{apiVersion: v1, kind: Namespace}")
	c.Apply("/api/v1/namespaces/shop/serviceaccounts/web", "{apiVersion: v1, kind: ServiceAccount}")
	c.Kubectl("create", "clusterrolebinding", "oidc", "--clusterrole", "system:service-account-issuer-discovery", "--group", "system:unauthenticated")
	Eventually(t, "anyone may read the keys", func() bool { return c.Succeeds("get", "--raw", "/openid/v1/jwks", "--as", "system:anonymous") })
	return c
}

// For returns the cluster for use in a subtest.
func (c Cluster) For(t testing.TB) Cluster {
	c.t = t
	return c
}

// Kubeconfig returns the text of a kubeconfig that needs no other file. An empty token means the administrator's.
func (c Cluster) Kubeconfig(token string) string {
	ca, err := os.ReadFile(c.CAFile)
	Must(c.t, err)
	return fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: x
contexts: [{name: x, context: {cluster: x, user: x}}]
clusters: [{name: x, cluster: {server: %q, certificate-authority-data: %q}}]
users: [{name: x, user: {token: %q}}]
`, c.URL, base64.StdEncoding.EncodeToString(ca), cmp.Or(token, "admintoken"))
}

// request calls the API server as its administrator. The status is zero if there was no answer.
func (c Cluster) request(method, path, contentType, body string) (status int, reply string) {
	req, err := http.NewRequest(method, c.URL+path, strings.NewReader(body))
	Must(c.t, err)
	req.Header.Set("Authorization", "Bearer admintoken")
	req.Header.Set("Content-Type", contentType)
	resp, err := c.http.Do(req)
	if err != nil {
		return 0, err.Error()
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body) // What is cut short fails where it is read.
	return resp.StatusCode, string(text)
}

func (c Cluster) must(method, path, contentType, body string) string {
	c.t.Helper()
	status, reply := c.request(method, path, contentType, body)
	if status/100 != 2 {
		c.t.Fatalf("%s %s: %d %s", method, path, status, reply)
	}
	return reply
}

// Apply makes the object at the path what the YAML says, and returns it as JSON. The YAML is in flow style, and lacks the name.
func (c Cluster) Apply(at, object string) string {
	c.t.Helper()
	if !strings.Contains(object, "metadata: {") {
		object = "{metadata: {}, " + object[1:]
	}
	object = strings.Replace(object, "metadata: {", "metadata: {name: "+path.Base(strings.TrimSuffix(at, "/status"))+", ", 1)
	return c.must(http.MethodPatch, at+"?fieldManager=test&force=true", "application/apply-patch+yaml", object)
}

// Get returns the object as JSON.
func (c Cluster) Get(path string) string {
	c.t.Helper()
	return c.must(http.MethodGet, path, "", "")
}

// Delete does not wait for finalizers.
func (c Cluster) Delete(path string) {
	c.t.Helper()
	c.must(http.MethodDelete, path, "", "")
}

// Exists reports whether the path answers 200.
func (c Cluster) Exists(path string) bool {
	status, _ := c.request(http.MethodGet, path, "", "")
	return status == http.StatusOK
}

func (c Cluster) arguments(args []string) []string {
	return append([]string{"--kubeconfig", os.DevNull, "--cache-dir", filepath.Join(filepath.Dir(c.CAFile), "cache"),
		"--server", c.URL, "--certificate-authority", c.CAFile, "--token", "admintoken"}, args...)
}

// Succeeds runs kubectl, and reports whether that worked.
func (c Cluster) Succeeds(args ...string) bool {
	cmd := exec.Command(Peer(c.t, "kubectl"), c.arguments(args)...)
	cmd.Env = Environment()
	return cmd.Run() == nil
}

// Kubectl runs a command that must succeed.
func (c Cluster) Kubectl(args ...string) string {
	c.t.Helper()
	return Output(c.t, nil, Peer(c.t, "kubectl"), c.arguments(args)...)
}

// Shell runs a script in which kubectl is this cluster's administrator. Every command must succeed.
func (c Cluster) Shell(script string) {
	c.t.Helper()
	Output(c.t, nil, "bash", append([]string{"-ec", `flags=("$@"); kubectl() { "$0" "${flags[@]}" "$@"; }` + "\n" + script, Peer(c.t, "kubectl")}, c.arguments(nil)...)...)
}

// Helm runs a command that must succeed.
func (c Cluster) Helm(args ...string) string {
	c.t.Helper()
	return Output(c.t, HelmEnv(c.t), Peer(c.t, "helm"), append(args, "--kube-apiserver", c.URL, "--kube-ca-file", c.CAFile, "--kube-token", "admintoken")...)
}

// HelmEnv keeps Helm from the user's own settings.
func HelmEnv(t testing.TB) []string {
	return []string{"HOME=" + t.TempDir(), "KUBECONFIG=" + os.DevNull}
}

// PodToken creates a pod of shop/web, and returns a token bound to it.
func (c Cluster) PodToken(name, audience string) string {
	c.Kubectl("-n", "shop", "run", name, "--image", "none", "--overrides", `{"spec":{"serviceAccountName":"web"}}`)
	return c.Kubectl("-n", "shop", "create", "token", "web", "--audience", audience, "--bound-object-kind", "Pod", "--bound-object-name", name)
}

// Issuer is the cluster as an entry of identities.oidc, with any more keys.
func (c Cluster) Issuer(name string, more ...string) string {
	return fmt.Sprintf("\n  - {name: %s, issuer: %q, audience: tgbroker, caFile: %q, %s}", name, c.URL, c.CAFile, strings.Join(more, ", "))
}

// AddRestrictedNamespace makes a namespace that refuses any pod below the restricted level.
func (c Cluster) AddRestrictedNamespace(name string) {
	c.Apply("/api/v1/namespaces/"+name, "{apiVersion: v1, kind: Namespace, metadata: {labels: {pod-security.kubernetes.io/enforce: restricted}}}")
}

// AdmitPodOf creates a pod from a Deployment's template, as its controller would.
func (c Cluster) AdmitPodOf(namespace, deployment string) {
	c.t.Helper()
	spec := c.Kubectl("-n", namespace, "get", "deployment", deployment, "-o", "jsonpath={.spec.template.spec}")
	c.must(http.MethodPost, "/api/v1/namespaces/"+namespace+"/pods?dryRun=All", "application/json", `{"metadata": {"name": "trial"}, "spec": `+spec+`}`)
}

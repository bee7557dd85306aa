//go:build e2e

// Package e2e does the broker's job with programs that others wrote: grpcurl,
// moto and kube-apiserver. They must be on PATH; a missing one is a failure.
package e2e

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/tgbroker/tgbroker/internal/awssim"
	"github.com/tgbroker/tgbroker/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

func peer(t *testing.T, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("%s is not on PATH; `make tools` installs it", name)
	}
	return path
}

func hostAndPort(t *testing.T, addr string) (string, string) {
	host, port, err := net.SplitHostPort(addr)
	rig.Must(t, err)
	return host, port
}

// startMoto returns a site whose AWS is moto.
func startMoto(t *testing.T) *rig.Site {
	addr := rig.FreeAddr(t)
	host, port := hostAndPort(t, addr)
	rig.Spawn(t, nil, peer(t, "moto_server"), "-H", host, "-p", port).Await("moto answers", func() bool { return rig.Succeeds("http://" + addr + "/moto-api/data.json") })
	return rig.NewSite(t, "http://"+addr, awssim.Keys{AccessKeyID: "test", SecretAccessKey: "test"})
}

// motoAccount is one account and region of moto, seen through its own API.
type motoAccount struct {
	t   *testing.T
	elb *elbv2.Client
	ec2 *ec2.Client
	vpc *string
}

func enterMoto(t *testing.T, site *rig.Site, account, region string) motoAccount {
	cfg := aws.Config{Region: region, BaseEndpoint: &site.Endpoint, Credentials: credentials.NewStaticCredentialsProvider("test", "test", "")}
	cfg.Credentials = aws.NewCredentialsCache(stscreds.NewAssumeRoleProvider(sts.NewFromConfig(cfg), "arn:aws:iam::"+account+":role/test"))
	m := motoAccount{t: t, elb: elbv2.NewFromConfig(cfg), ec2: ec2.NewFromConfig(cfg)}
	vpc, err := m.ec2.CreateVpc(t.Context(), &ec2.CreateVpcInput{CidrBlock: aws.String("10.0.0.0/16")})
	rig.Must(t, err)
	m.vpc = vpc.Vpc.VpcId
	_, err = m.ec2.CreateSubnet(t.Context(), &ec2.CreateSubnetInput{VpcId: m.vpc, CidrBlock: aws.String("10.0.0.0/20")})
	rig.Must(t, err)
	return m
}

func (m motoAccount) addGroup() (arn string) {
	made, err := m.elb.CreateTargetGroup(m.t.Context(), &elbv2.CreateTargetGroupInput{Name: aws.String("shop-web"), VpcId: m.vpc, Port: aws.Int32(8080), Protocol: "HTTP", TargetType: "ip"})
	rig.Must(m.t, err)
	return *made.TargetGroups[0].TargetGroupArn
}

func (m motoAccount) targets(arn string) (targets []string) {
	health, err := m.elb.DescribeTargetHealth(context.Background(), &elbv2.DescribeTargetHealthInput{TargetGroupArn: &arn})
	rig.Must(m.t, err)
	for _, line := range health.TargetHealthDescriptions {
		targets = append(targets, fmt.Sprintf("%s:%d", *line.Target.Id, *line.Target.Port))
	}
	return targets
}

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
		"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default="+peers)
	rig.Spawn(t, nil, peer(t, "kube-apiserver"), "--etcd-servers", clients, "--bind-address", host, "--advertise-address", host, "--secure-port", port,
		"--endpoint-reconciler-type", "none", "--cert-dir", dir, "--service-cluster-ip-range", "10.96.0.0/24", "--authorization-mode", "RBAC",
		"--token-auth-file", rig.WriteFile(t, dir, "tokens.csv", "admintoken,admin,1,system:masters\n"),
		"--service-account-issuer", c.url, "--service-account-key-file", keyFile, "--service-account-signing-key-file", keyFile,
	).Await("kube-apiserver is ready", func() bool { return c.succeeds("get", "--raw", "/readyz") })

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

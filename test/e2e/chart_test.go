//go:build e2e

package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tgbroker/tgbroker/internal/awssim"
	"github.com/tgbroker/tgbroker/test/rig"
)

const brokerChart = "deploy/charts/tgbroker"

// chartExamples returns the flags for the README's first values, and for each later example on top of those before it.
func chartExamples(t *testing.T, chart string) (modes [][]string) {
	var flags []string
	for i, values := range rig.Blocks(rig.ProjectFile(t, chart+"/README.md"), "yaml") {
		flags = append(flags, "-f", rig.WriteFile(t, t.TempDir(), fmt.Sprint(i, ".yaml"), values))
		modes = append(modes, slices.Clip(flags))
	}
	return modes
}

// configVolume plays the kubelet's part for the chart's projected volume.
type configVolume struct {
	t *testing.T
	// secrets has the files that come from Secrets, and dir is the mount.
	secrets, dir string
}

func newConfigVolume(t *testing.T) configVolume {
	v := configVolume{t, t.TempDir(), t.TempDir()}
	rig.WriteExampleFiles(t, v.secrets)
	return v
}

// update writes the release's ConfigMap to a new folder, and swaps the one symlink through which every file is reached.
func (v configVolume) update(k8s cluster, namespace string, adapt *strings.Replacer) (configPath string) {
	var files map[string]string
	rig.Must(v.t, json.Unmarshal([]byte(k8s.kubectl("-n", namespace, "get", "configmap", "tgbroker", "-o", "jsonpath={.data}")), &files))
	version, err := os.MkdirTemp(v.dir, "..version")
	rig.Must(v.t, err)
	rig.Must(v.t, os.CopyFS(version, os.DirFS(v.secrets)))
	for name, text := range files {
		rig.WriteFile(v.t, version, name, adapt.Replace(text))
	}
	rig.Must(v.t, os.Symlink(filepath.Base(version), filepath.Join(v.dir, "..data_tmp")))
	rig.Must(v.t, os.Rename(filepath.Join(v.dir, "..data_tmp"), filepath.Join(v.dir, "..data")))
	entries, err := os.ReadDir(version)
	rig.Must(v.t, err)
	for _, entry := range entries {
		if err := os.Symlink(filepath.Join("..data", entry.Name()), filepath.Join(v.dir, entry.Name())); !os.IsExist(err) {
			rig.Must(v.t, err)
		}
	}
	return filepath.Join(v.dir, "broker.yaml")
}

func TestTheAPIServerAcceptsTheChartInEachModeAsRestricted(t *testing.T) {
	k8s, chart := startCluster(t), rig.ProjectPath(t, brokerChart)
	k8s.kubectl("apply", "-f", rig.ProjectPath(t, "test/e2e/testdata/crds.yaml"))
	k8s.kubectl("wait", "--for=condition=Established", "crd", "--all")
	modes := chartExamples(t, brokerChart)
	rig.Equal(t, "modes", len(modes), 2)
	for i, kinds := range []string{
		"ConfigMap Deployment NetworkPolicy PersistentVolumeClaim Service ServiceAccount",
		"Certificate ConfigMap ConfigMap Deployment NetworkPolicy PodDisruptionBudget PrometheusRule Service Service ServiceAccount ServiceMonitor",
	} {
		namespace := fmt.Sprint("mode-", i)
		k8s.restrictedNamespace(namespace)
		rig.Output(t, helmEnv(t), peer(t, "helm"), append([]string{"lint", "--strict", chart}, modes[i]...)...)
		k8s.helm(append([]string{"install", "tgbroker", chart, "-n", namespace}, modes[i]...)...)
		manifest := rig.WriteFile(t, t.TempDir(), "manifest.yaml", k8s.helm("get", "manifest", "tgbroker", "-n", namespace))
		accepted := k8s.kubectl("apply", "--server-side", "--force-conflicts", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f", manifest, "-o", "jsonpath={.items[*].kind}")
		rig.Equal(t, "the objects", slices.Sorted(strings.FieldsSeq(accepted)), strings.Fields(kinds))
		k8s.admitPodOf(namespace, "tgbroker")

		check := rig.Spawn(t, nil, rig.Binary(t, "broker"), "validate", "--config", newConfigVolume(t).update(k8s, namespace, strings.NewReplacer()))
		rig.Equal(t, "the exit code of validate", check.Wait(), 0)
		rig.Equal(t, "its warnings", check.Stderr.String(), "")
	}
	rig.Contains(t, k8s.kubectl("-n", "mode-0", "get", "serviceaccount", "tgbroker", "-o", "yaml"), "eks.amazonaws.com/role-arn")
	rig.Contains(t, k8s.kubectl("-n", "mode-1", "get", "service", "tgbroker-nlb", "-o", "yaml"), "scheme: internal", "healthcheck-path: /activez")
	rules := rig.WriteFile(t, t.TempDir(), "rules.json", k8s.kubectl("-n", "mode-1", "get", "prometheusrule", "tgbroker", "-o", "jsonpath={.spec}"))
	rig.Contains(t, rig.Output(t, nil, peer(t, "promtool"), "check", "rules", rules), fmt.Sprint(len(alertRules(t)), " rules"))
}

func TestAnUpgradeOfTheChartsConfigurationReloadsWithoutARestart(t *testing.T) {
	k8s, aws, volume := startCluster(t), rig.NewAWS(awssim.Options{}), newConfigVolume(t)
	site, addr := aws.Site(t), rig.FreeAddr(t)
	// The account's id is unquoted, as people write it.
	deploy := func(ports string, more ...string) (generation string) {
		config := fmt.Sprintf(`config:
  accounts: [{id: %s, roleArn: "arn:aws:iam::%[1]s:role/tgbroker", externalIdFile: external-id}]
  identities: {oidc: [], tokens: [{name: oncall, sha256: "%x"}]}
  grants: [{name: oncall, callers: ["token:oncall"], actions: [register], targetGroups: ["*"], cidrs: [10.0.0.0/8], ports: %s}]`, rig.Shop, sha256.Sum256([]byte(rig.OperatorToken)), ports)
		k8s.helm(slices.Concat([]string{"upgrade", "--install", "tgbroker", rig.ProjectPath(t, brokerChart), "-n", "shop"}, chartExamples(t, brokerChart)[0],
			[]string{"-f", rig.WriteFile(t, t.TempDir(), "config.yaml", config)}, more)...)
		volume.update(k8s, "shop", strings.NewReplacer(":8443", addr, ":9090", "127.0.0.1:0", "/var/lib/tgbroker", site.Dir))
		return k8s.kubectl("-n", "shop", "get", "deployment", "tgbroker", "-o", "jsonpath={.metadata.generation}")
	}
	rig.WriteFile(t, volume.secrets, "external-id", rig.ExternalID)
	first := deploy("[80]")
	args := k8s.kubectl("-n", "shop", "get", "deployment", "tgbroker", "-o", "jsonpath={.spec.template.spec.containers[0].args[*]}")
	broker := rig.Spawn(t, site.Env, rig.Binary(t, "broker"), strings.Fields(strings.NewReplacer("/etc/tgbroker", volume.dir, "$(POD_IP)", "10.0.0.7").Replace(args))...)
	broker.Await("it serves", func() bool { return strings.Contains(broker.Stderr.String(), "serving") })
	oncall := connectWithExampleCA(t, addr, volume.secrets, rig.OperatorToken)
	oncall.Register(aws.Web.ARN(), "10.0.1.5:80").Want("REGISTERED")
	oncall.Register(aws.Web.ARN(), "10.0.1.5:81").WantError("POLICY_DENIED")

	rig.Equal(t, "the Deployment's generation after a new grant", deploy("[80, 81]"), first)
	broker.Await("it has reloaded", func() bool { return strings.Contains(broker.Stderr.String(), "reloaded") })
	oncall.Register(aws.Web.ARN(), "10.0.1.5:81").Want("REGISTERED")
	rig.Equal(t, "a key that needs a restart replaces the pods", deploy("[80, 81]", "--set", "config.activeLease=9s") != first, true)
}

func TestTheChartRefusesValuesThatCannotWorkOrWouldLeakASecret(t *testing.T) {
	for values, says := range map[string]string{
		`replicas: 2`: "needs postgres.url",
		`replica: 2`:  "replica",
		`postgres: {url: "postgres://u:hunter2@db/x"}`:           "postgres.passwordSecret",
		`postgres: {url: "postgres://db/x?password=hunter2"}`:    "postgres.passwordSecret",
		`config: {accounts: [{id: "*", externalId: hunter2}]}`:   "externalIdFile",
		`config: {accounts: [{id: 001122334455}]}`:               "in quotes",
		`config: {plaintext: true}`:                              "remove config.plaintext",
		`files: {key.pem: "-----BEGIN PRIVATE KEY-----hunter2"}`: "private key",
		`aws: {podIdentity: true}`:                               "either aws.roleArn",
		`tls: {secretName: ""}`:                                  "either tls.secretName",
		`nlb: {enabled: true, sourceRanges: [10.0.0.0/8]}`:       "nlb.subnetCIDRs",
	} {
		helm := rig.Spawn(t, helmEnv(t), peer(t, "helm"), slices.Concat([]string{"template", rig.ProjectPath(t, brokerChart)}, chartExamples(t, brokerChart)[0],
			[]string{"-f", rig.WriteFile(t, t.TempDir(), "bad.yaml", values)})...)
		rig.Equal(t, "the exit code for "+values, helm.Wait(), 1)
		rig.Contains(t, helm.Stderr.String(), says)
		rig.Equal(t, "the secret is shown", strings.Contains(helm.Stderr.String(), "hunter2"), false)
	}
}

//go:build e2e

package e2e

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tgbroker/tgbroker/internal/aws/awssim"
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
	// secrets has the files from which Secrets are made, and dir is the mount.
	secrets, dir string
}

// exampleSecrets has the keys of the Secrets that the README makes, or that cert-manager would.
var exampleSecrets = map[string][]string{"tgbroker-tls": {"tls.crt", "tls.key"}, "tgbroker-accounts": {"external-id"}, "tgbroker-postgres": {"password"}}

func newConfigVolume(t *testing.T) configVolume {
	v := configVolume{t, t.TempDir(), t.TempDir()}
	rig.WriteExampleFiles(t, v.secrets)
	return v
}

// update writes the volume's sources to a new folder, and swaps the one symlink through which every file is reached.
func (v configVolume) update(k8s rig.Cluster, namespace string, adapt *strings.Replacer) (configPath string) {
	source := func(kind string) string {
		return k8s.Kubectl("-n", namespace, "get", "deployment", "tgbroker", "-o", `jsonpath={.spec.template.spec.volumes[?(@.name=="config")].projected.sources[*].`+kind+".name}")
	}
	var files map[string]string
	for name := range strings.FieldsSeq(source("configMap")) {
		rig.Must(v.t, json.Unmarshal([]byte(k8s.Kubectl("-n", namespace, "get", "configmap", name, "-o", "jsonpath={.data}")), &files))
	}
	version, err := os.MkdirTemp(v.dir, "..version")
	rig.Must(v.t, err)
	for secret := range strings.FieldsSeq(source("secret")) {
		for _, key := range exampleSecrets[secret] {
			renamed := k8s.Kubectl("-n", namespace, "get", "deployment", "tgbroker", "-o",
				fmt.Sprintf(`jsonpath={.spec.template.spec.volumes[*].projected.sources[?(@.secret.name==%q)].secret.items[?(@.key==%q)].path}`, secret, key))
			rig.Must(v.t, os.Link(filepath.Join(v.secrets, key), filepath.Join(version, cmp.Or(renamed, key))))
		}
	}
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
	k8s, chart := rig.StartCluster(t), rig.ProjectPath(t, brokerChart)
	k8s.Kubectl("apply", "-f", rig.ProjectPath(t, "test/e2e/testdata/crds.yaml"))
	k8s.Kubectl("wait", "--for=condition=Established", "crd", "--all")
	modes := chartExamples(t, brokerChart)
	rig.Equal(t, "modes", len(modes), 2)
	for i, kinds := range []string{
		"ConfigMap Deployment NetworkPolicy PersistentVolumeClaim Service ServiceAccount",
		"Certificate ConfigMap ConfigMap Deployment NetworkPolicy PodDisruptionBudget PrometheusRule Service Service ServiceAccount ServiceMonitor",
	} {
		namespace := fmt.Sprint("mode-", i)
		k8s.AddRestrictedNamespace(namespace)
		rig.Output(t, rig.HelmEnv(t), rig.Peer(t, "helm"), append([]string{"lint", "--strict", chart}, modes[i]...)...)
		k8s.Helm(append([]string{"install", "tgbroker", chart, "-n", namespace}, modes[i]...)...)
		manifest := rig.WriteFile(t, t.TempDir(), "manifest.yaml", k8s.Helm("get", "manifest", "tgbroker", "-n", namespace))
		accepted := k8s.Kubectl("apply", "--server-side", "--force-conflicts", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f", manifest, "-o", "jsonpath={.items[*].kind}")
		rig.Equal(t, "the objects", slices.Sorted(strings.FieldsSeq(accepted)), strings.Fields(kinds))
		k8s.AdmitPodOf(namespace, "tgbroker")

		check := rig.Spawn(t, nil, rig.Binary(t, "broker"), "validate", "--config", newConfigVolume(t).update(k8s, namespace, strings.NewReplacer()))
		rig.Equal(t, "the exit code of validate", check.Wait(), 0)
		rig.Equal(t, "its warnings", check.Stderr.String(), "")
	}
	rig.Contains(t, k8s.Kubectl("-n", "mode-0", "get", "serviceaccount", "tgbroker", "-o", "yaml"), "eks.amazonaws.com/role-arn")
	rig.Contains(t, k8s.Kubectl("-n", "mode-1", "get", "service", "tgbroker-nlb", "-o", "yaml"), "scheme: internal", "healthcheck-path: /activez", "publishNotReadyAddresses: true")
	rig.Equal(t, "the wait for the NLB, and the source of GOMEMLIMIT", k8s.Kubectl("-n", "mode-1", "get", "deployment", "tgbroker", "-o",
		`jsonpath={.spec.minReadySeconds} {..env[?(@.name=="GOMEMLIMIT")].valueFrom.resourceFieldRef.resource}`), "300 limits.memory")
	rig.Contains(t, k8s.Kubectl("-n", "mode-1", "get", "configmap", "tgbroker", "-o", "jsonpath={.data}"), "storePasswordFile")
	rig.Equal(t, "the network policy", k8s.Kubectl("-n", "mode-1", "get", "networkpolicy", "tgbroker", "-o",
		"jsonpath={.spec.ingress[*].ports[*].port}; {.spec.ingress[1].from[1].ipBlock.cidr}; {.spec.egress[*].ports[*].port}"), "8443 9090; 10.10.0.0/22; 53 53 443 5432 80")
	rig.Contains(t, k8s.Kubectl("-n", "mode-1", "get", "prometheusrule", "tgbroker", "-o", "jsonpath={.spec.groups[0].rules[0].expr}"), `absent(tgbroker_active{job="tgbroker", namespace="mode-1"})`)
	k8s.Helm(append([]string{"upgrade", "tgbroker", chart, "-n", "mode-0", "--set", "importing=true"}, modes[0]...)...)
	rig.Equal(t, "what runs during an import", k8s.Kubectl("-n", "mode-0", "get", "deployments,pods", "-o", "jsonpath={.items[*].spec.containers[0].args[1]} {.items[*].kind}"), "import Pod")
	rules := rig.WriteFile(t, t.TempDir(), "rules.json", k8s.Kubectl("-n", "mode-1", "get", "prometheusrule", "tgbroker", "-o", "jsonpath={.spec}"))
	rig.Contains(t, rig.Output(t, nil, rig.Peer(t, "promtool"), "check", "rules", rules), fmt.Sprint(len(alertRules(t)), " rules"))
}

func TestAnUpgradeOfTheChartsConfigurationReloadsWithoutARestart(t *testing.T) {
	k8s, aws, volume := rig.StartCluster(t), rig.NewAWS(awssim.Options{}), newConfigVolume(t)
	site, addr, admin := aws.Site(t), rig.FreeAddr(t), rig.FreeAddr(t)
	container := func(path string) string {
		return k8s.Kubectl("-n", "shop", "get", "deployment", "tgbroker", "-o", "jsonpath={.spec.template.spec.containers[0]"+path+"}")
	}
	mount := func(name string) string { return container(`.volumeMounts[?(@.name=="` + name + `")].mountPath`) }
	// The account's id is unquoted, as people write it.
	deploy := func(ports string, more ...string) (generation string) {
		config := fmt.Sprintf(`config:
  accounts: [{id: %s, roleArn: "arn:aws:iam::%[1]s:role/tgbroker", externalIdFile: external-id}]
  identities: {oidc: [], tokens: [{name: oncall, sha256: "%x"}]}
  grants: [{name: oncall, callers: ["token:oncall"], actions: [register], targetGroups: ["*"], cidrs: [10.0.0.0/8], ports: %s}]`, rig.Shop, sha256.Sum256([]byte(rig.OperatorToken)), ports)
		k8s.Helm(slices.Concat([]string{"upgrade", "--install", "tgbroker", rig.ProjectPath(t, brokerChart), "-n", "shop"}, chartExamples(t, brokerChart)[0],
			[]string{"-f", rig.WriteFile(t, t.TempDir(), "config.yaml", config)}, more)...)
		volume.update(k8s, "shop", strings.NewReplacer(":8443", addr, ":9090", admin, mount("store"), site.Dir))
		return k8s.Kubectl("-n", "shop", "get", "deployment", "tgbroker", "-o", "jsonpath={.metadata.generation}")
	}
	rig.WriteFile(t, volume.secrets, "external-id", rig.ExternalID)
	first := deploy("[80]")
	args := container(".args[*]")
	broker := rig.Spawn(t, site.Env, rig.Binary(t, "broker"), strings.Fields(strings.NewReplacer(mount("config"), volume.dir, "$(POD_IP)", "10.0.0.7").Replace(args))...)
	broker.Await("it serves", func() bool { return strings.Contains(broker.Stderr.String(), "serving") })
	for _, probe := range []string{"startup", "readiness", "liveness"} {
		rig.Equal(t, "its "+probe+" probe passes", rig.Succeeds("http://"+admin+container("."+probe+"Probe.httpGet.path")), true)
	}
	oncall := connectWithExampleCA(t, addr, volume.secrets, rig.OperatorToken)
	oncall.Register(aws.Web.ARN(), "10.0.1.5:80").Want("REGISTERED")
	oncall.Register(aws.Web.ARN(), "10.0.1.5:81").WantError("POLICY_DENIED")

	rig.Equal(t, "the Deployment's generation after a new grant", deploy("[80, 81]"), first)
	broker.Await("it has reloaded", func() bool { return strings.Contains(broker.Stderr.String(), "reloaded") })
	oncall.Register(aws.Web.ARN(), "10.0.1.5:81").Want("REGISTERED")

	team := func(port int) string {
		return rig.WriteFile(t, t.TempDir(), "team.yaml", fmt.Sprintf(`grants: [{name: g%d, callers: ["token:oncall"], actions: [register], targetGroups: ["*/*/shop-web"], cidrs: [10.0.0.0/8], ports: [%[1]d]}]`, port))
	}
	include := []string{"--set", "config.include={team-*.yaml}", "--set-file", `files.team-a\.yaml=` + team(82)}
	rig.Equal(t, "the generation after an included file", deploy("[80, 81]", include...), first)
	rig.AwaitText(t, broker.Stderr.String, `"added":["grant g82"]`)
	k8s.Kubectl("-n", "shop", "create", "configmap", "teams", "--from-file", "team-b.yaml="+team(83))
	first = deploy("[80, 81]", append(include, "--set", "configMaps={teams}")...)
	rig.AwaitText(t, broker.Stderr.String, `"added":["grant g83"]`)
	oncall.Register(aws.Web.ARN(), "10.0.1.5:82", "10.0.1.5:83").Want("REGISTERED")
	rig.Equal(t, "a key that needs a restart replaces the pods", deploy("[80, 81]", "--set", "configMaps={teams}", "--set", "config.activeLease=9s") != first, true)
}

func TestTheChartRefusesValuesThatCannotWorkOrWouldLeakASecret(t *testing.T) {
	for values, says := range map[string]string{
		`replicas: 2`: "needs postgres.url",
		`replica: 2`:  "replica",
		`postgres: {url: "postgres://u:hunter2@db/x"}`:            "postgres.passwordSecret",
		`postgres: {url: "postgres://db/x?password=hunter2"}`:     "postgres.passwordSecret",
		`config: {accounts: [{id: "*", externalId: hunter2}]}`:    "externalIdFile",
		`config: {accounts: [{id: 001122334455}]}`:                "in quotes",
		`image: {tag: 0123456}`:                                   "want string",
		`config: {grants: [{targetGroupTags: {managed: yes}}]}`:   "want string",
		`config: {identities: {oidc: [{account: 012345670123}]}}`: "in quotes",
		`files: {a.yaml: "accounts: [{externalId: hunter2}]"}`:    "externalIdFile",
		`config: {include: [teams/*.yaml]}`:                       "one folder",
		`config: null`:                                            "config",
		`config: {plaintext: true}`:                               "remove config.plaintext",
		`files: {key.pem: "-----BEGIN PRIVATE KEY-----hunter2"}`:  "private key",
		`aws: {podIdentity: true}`:                                "either aws.roleArn",
		`tls: {secretName: ""}`:                                   "either tls.secretName",
		`nlb: {enabled: true, sourceRanges: [10.0.0.0/8]}`:        "nlb.subnetCIDRs",
	} {
		helm := rig.Spawn(t, rig.HelmEnv(t), rig.Peer(t, "helm"), slices.Concat([]string{"template", rig.ProjectPath(t, brokerChart)}, chartExamples(t, brokerChart)[0],
			[]string{"-f", rig.WriteFile(t, t.TempDir(), "bad.yaml", values)})...)
		rig.Equal(t, "the exit code for "+values, helm.Wait(), 1)
		rig.Contains(t, helm.Stderr.String(), says)
		rig.Equal(t, "the secret is shown", strings.Contains(helm.Stderr.String(), "hunter2"), false)
	}
}

func TestAVariableInTheValuesReplacesTheChartsOwn(t *testing.T) {
	for _, name := range []string{"GOMEMLIMIT", "AWS_REGION", "AWS_EC2_METADATA_DISABLED", "PGSSLROOTCERT"} {
		manifest := rig.Output(t, rig.HelmEnv(t), rig.Peer(t, "helm"), slices.Concat(
			[]string{"template", "tgbroker", rig.ProjectPath(t, brokerChart), "--show-only", "templates/deployment.yaml"}, chartExamples(t, brokerChart)[1],
			[]string{"--set", "postgres.caFile=rds.pem", "--set", "files.rds\\.pem=x", "--set", "env[0].name=" + name, "--set", "env[0].value=theirs"})...)
		rig.Equal(t, "entries for "+name, strings.Count(manifest, name), 1)
		rig.Contains(t, manifest, `{"name":"`+name+`","value":"theirs"}`)
	}
}

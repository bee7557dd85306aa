//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tgbroker/tgbroker/test/rig"
)

// oneOrMore is a policy's value, which may be a string or a list.
type oneOrMore []string

func (o *oneOrMore) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		text = slices.Concat([]byte("["), text, []byte("]"))
	}
	return json.Unmarshal(text, (*[]string)(o))
}

// allowances returns a line for each action on each resource, however the policy groups them.
func allowances(t *testing.T, policy string) (lines []string) {
	t.Helper()
	var document struct {
		Statement []struct {
			Effect           string
			Action, Resource oneOrMore
			Principal        map[string]oneOrMore
			Condition        map[string]map[string]oneOrMore
		}
	}
	rig.Must(t, json.Unmarshal([]byte(policy), &document))
	for _, s := range document.Statement {
		if s.Resource == nil {
			s.Resource = oneOrMore{""}
		}
		for _, action := range s.Action {
			for _, resource := range s.Resource {
				lines = append(lines, fmt.Sprintln(s.Effect, action, resource, s.Principal, s.Condition))
			}
		}
	}
	if len(lines) == 0 {
		t.Fatalf("this policy allows nothing: %s", policy)
	}
	slices.Sort(lines)
	return slices.Compact(lines)
}

const (
	serverRole = "arn:aws:iam::111111111111:role/tgbroker-server"
	memberRole = "arn:aws:iam::222222222222:role/tgbroker"
	shopGroups = "arn:aws:elasticloadbalancing:*:222222222222:targetgroup/shop-*/*"
	blueARN    = "arn:aws:eks:us-east-1:111111111111:cluster/blue"
)

// roleCase says the same thing to `broker iam`, to the modules and to the templates.
type roleCase struct {
	name, account, grant string
	flags                []string
	// The modules' variables, and the templates' parameters.
	memberVars, brokerVars     string
	memberParams, brokerParams []string
}

var roleCases = []roleCase{{
	name: "least", grant: "actions: [register]",
	memberVars:   "diagnose = false",
	brokerVars:   `oidc_provider_arn = "arn:aws:iam::123456789012:oidc-provider/oidc.example/id/BLUE"`,
	memberParams: []string{"Diagnose=false"}, brokerParams: []string{"OidcIssuer=oidc.example/id/BLUE"},
}, {
	name: "most", account: "externalId: example", grant: "actions: [register, list, evict, diagnose]", flags: []string{"--pod-identity"},
	memberVars:   "external_id = \"example\"\npod_identity = true",
	brokerVars:   fmt.Sprintf("pod_identity_cluster_arn = %q", blueARN),
	memberParams: []string{"ExternalId=example", "PodIdentity=true"}, brokerParams: []string{"PodIdentityClusterArn=" + blueARN},
}}

func (c roleCase) printed(t *testing.T, policy string) []string {
	config := rig.WriteFile(t, t.TempDir(), "broker.yaml", fmt.Sprintf(`{plaintext: true, identities: {}, accounts: [{id: "222222222222", roleArn: %q, %s}],
grants: [{name: shop, callers: ["*"], targetGroups: [%q], cidrs: [10.0.0.0/8], %s}]}`, memberRole, c.account, shopGroups, c.grant))
	return allowances(t, rig.Output(t, nil, rig.Binary(t, "broker"), append([]string{"iam", "--config", config, "--policy", policy, "--broker-arn", serverRole, "--show-external-ids"}, c.flags...)...))
}

// applyModules has OpenTofu create each case's roles in moto.
func applyModules(t *testing.T, site *rig.Site) {
	dir, tofu := t.TempDir(), peer(t, "tofu")
	root := "provider \"aws\" {}\n"
	for _, c := range roleCases {
		root += fmt.Sprintf("module \"member_%s\" {\nsource = %q\nname = \"tofu-member-%[1]s\"\nbroker_role_arn = %[3]q\ntarget_group_arns = [%q]\n%s\n}\n",
			c.name, rig.ProjectPath(t, "deploy/terraform/member-role"), serverRole, shopGroups, c.memberVars)
		root += fmt.Sprintf("module \"broker_%s\" {\nsource = %q\nname = \"tofu-broker-%[1]s\"\nmember_role_arns = [%[3]q]\n%s\n}\n",
			c.name, rig.ProjectPath(t, "deploy/terraform/broker-role"), memberRole, c.brokerVars)
	}
	rig.WriteFile(t, dir, "main.tf", root)
	// The provider comes from `make tools`, and from no registry. It is filed under Terraform's.
	plugins, mirror := rig.ProjectPath(t, ".tools/ship/plugins/registry.terraform.io"), t.TempDir()
	if _, err := os.Stat(plugins); err != nil {
		t.Fatal("the AWS provider is missing; `make tools` installs it")
	}
	rig.Must(t, os.Symlink(plugins, filepath.Join(mirror, "registry.opentofu.org")))
	env := append(site.Env, "TF_CLI_CONFIG_FILE="+rig.WriteFile(t, dir, "empty.tfrc", ""))
	rig.Output(t, env, tofu, "fmt", "-check", "-diff", "-recursive", rig.ProjectPath(t, "deploy/terraform"))
	rig.Output(t, env, tofu, "-chdir="+dir, "init", "-plugin-dir", mirror)
	rig.Output(t, env, tofu, "-chdir="+dir, "validate")
	rig.Output(t, env, tofu, "-chdir="+dir, "apply", "-auto-approve")
}

func TestTheModulesAndTemplatesCreateThePoliciesThatBrokerIAMPrints(t *testing.T) {
	site := startMoto(t)
	aws := func(args ...string) string {
		return rig.Output(t, append(site.Env, "AWS_PAGER="), peer(t, "aws"), args...)
	}
	applyModules(t, site)
	createStack := func(role, name string, parameters ...string) {
		args := []string{"cloudformation", "create-stack", "--stack-name", role + name, "--capabilities", "CAPABILITY_NAMED_IAM",
			"--template-body", "file://" + rig.ProjectPath(t, "deploy/cloudformation/"+role+"-role.yaml"), "--parameters"}
		for _, parameter := range append(parameters, "RoleName=stack-"+role+"-"+name) {
			key, value, _ := strings.Cut(parameter, "=")
			args = append(args, "ParameterKey="+key+",ParameterValue="+value)
		}
		aws(args...)
	}
	for _, c := range roleCases {
		createStack("member", c.name, append(c.memberParams, "BrokerRoleArn="+serverRole, "TargetGroupArns="+shopGroups)...)
		createStack("broker", c.name, append(c.brokerParams, "MemberRoleArns="+memberRole)...)
	}

	var made struct {
		RoleDetailList []struct {
			RoleName                 string
			AssumeRolePolicyDocument json.RawMessage
			RolePolicyList           []struct{ PolicyDocument json.RawMessage }
		}
	}
	rig.Must(t, json.Unmarshal([]byte(aws("iam", "get-account-authorization-details", "--filter", "Role")), &made))
	trust, permissions := map[string][]string{}, map[string][]string{}
	for _, role := range made.RoleDetailList {
		trust[role.RoleName] = allowances(t, string(role.AssumeRolePolicyDocument))
		for _, policy := range role.RolePolicyList {
			permissions[role.RoleName] = append(permissions[role.RoleName], allowances(t, string(policy.PolicyDocument))...)
		}
		slices.Sort(permissions[role.RoleName])
	}
	for _, c := range roleCases {
		for _, maker := range []string{"tofu", "stack"} {
			member, broker := maker+"-member-"+c.name, maker+"-broker-"+c.name
			rig.Equal(t, "the trust of "+member, trust[member], c.printed(t, "trust"))
			rig.Equal(t, "the permissions of "+member, permissions[member], c.printed(t, "permissions"))
			rig.Equal(t, "the permissions of "+broker, permissions[broker], c.printed(t, "broker"))
		}
		rig.Equal(t, "the trust of the broker's role", trust["stack-broker-"+c.name], trust["tofu-broker-"+c.name])
	}
}

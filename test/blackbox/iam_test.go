package blackbox

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/tgbroker/tgbroker/internal/app"
	"github.com/tgbroker/tgbroker/internal/authn/authntest"
	"github.com/tgbroker/tgbroker/internal/aws/awssim"
	"github.com/tgbroker/tgbroker/internal/cli"
	"github.com/tgbroker/tgbroker/internal/diagnose"
	"github.com/tgbroker/tgbroker/test/rig"
)

// runIAM runs `broker iam` on the World's configuration.
func runIAM(w *rig.World, args ...string) (output string, exitCode int) {
	var out rig.Text
	args = append([]string{"broker", "iam", "--config", w.Options().ConfigPath}, args...)
	exitCode = cli.Run(context.Background(), cli.Process{Args: args, Getenv: func(string) string { return "" }, Stdout: &out, Stderr: &out})
	return out.String(), exitCode
}

// printIAM is runIAM for a command that must succeed.
func printIAM(w *rig.World, args ...string) string {
	w.T.Helper()
	output, exitCode := runIAM(w, args...)
	if exitCode != 0 {
		w.T.Fatal(output)
	}
	return output
}

func printedPolicy(w *rig.World, args ...string) awssim.Policy {
	w.T.Helper()
	policy, err := awssim.ParsePolicy(printIAM(w, args...))
	rig.Must(w.T, err)
	return policy
}

func TestThePrintedPoliciesAllowTheMainPathAndNoMore(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		n := newNetwork(w)
		n.onNode(w.Sim.AddVPC(awssim.VPCSpec{Account: rig.Other, Subnets: []awssim.Subnet{{IPv4: "10.50.0.0/16"}}}), at("10.50.1.5"), awssim.Rule{From: 80, CIDR: "10.0.0.0/16"})
		group := func(account awssim.AccountID, name, team string) *awssim.Group {
			return w.Sim.AddGroup(awssim.GroupSpec{Account: account, Name: name, Tags: map[string]string{"team": team}})
		}
		tagged, untagged, admin, own := group(rig.Shop, "team-a", "shop"), group(rig.Shop, "team-b", "billing"), group(rig.Shop, "admin", "shop"), group(rig.Home, "shop-own", "")
		inCluster := group(rig.Other, "shop-web", "shop")
		server := w.Sim.AddUser(awssim.UserSpec{Account: rig.Home, Name: "server", IsRole: true, TransitiveTags: []string{"eks-cluster-name"}})
		w.UseIdentity(server, "us-east-1")
		config := rig.Config{
			Accounts: `
  - {id: 111111111111, useBrokerIdentity: true}
  - {id: "*", roleArn: "arn:aws:iam::{account}:role/tgbroker", externalId: ` + rig.ExternalID + `}`,
			Issuers: strings.Replace(rig.DefaultIssuers, "name: blue,", "name: blue, account: "+rig.Other+",", 1),
			Grants: `
  - name: shop
    callers: ["blue:system:serviceaccount:shop:*"]
    actions: [register, list, evict, diagnose]
    targetGroups: ["arn:aws:elasticloadbalancing:*:222222222222:targetgroup/shop-*/*", "arn:aws:elasticloadbalancing:*:111111111111:targetgroup/shop-*/*"]
    cidrs: [10.0.0.0/8]
  - name: teams
    callers: ["blue:system:serviceaccount:shop:*"]
    actions: [register]
    targetGroups: ["arn:aws:elasticloadbalancing:us-east-1:222222222222:targetgroup/team-*/*"]
    targetGroupTags: {team: "{namespace}"}
    cidrs: [10.0.0.0/8]`}
		w.Configure(config)
		rig.Equal(w.T, "the external id is printed unasked", strings.Contains(printIAM(w)+printIAM(w, "-o", "json"), rig.ExternalID), false)
		rig.Equal(w.T, "-o json is JSON", json.Valid([]byte(printIAM(w, "-o", "json"))), true)
		server.SetPolicy(printedPolicy(w, "--policy", "broker", "--pod-identity"))
		for account, role := range map[string]*awssim.Role{rig.Shop: w.ShopRole, rig.Other: w.OtherRole} {
			role.SetPolicy(printedPolicy(w, "--account", account, "--policy", "permissions"))
			rig.Must(w.T, role.SetTrustPolicy(printIAM(w, "--account", account, "--policy", "trust", "--pod-identity", "--show-external-ids", "--broker-arn", server.ARN())))
		}

		w.Start(config)
		pod := w.Pod("a")
		for _, g := range []*awssim.Group{n.group, own, tagged} {
			pod.Register(rig.Name(g), "10.0.1.5", "10.50.1.5").Want("REGISTERED")
			pod.Deregister(g.ARN(), "10.0.1.5").Want("DEREGISTERED")
		}
		pod.Evict(n.group.ARN(), "10.50.1.5").Want("DEREGISTERED")
		pod.Restore(n.group.ARN(), "10.50.1.5").Want("REGISTERED")
		pod.Diagnose(n.group.ARN(), "10.50.1.5").WantGreen()
		own.Remove(awssim.Target{ID: "10.50.1.5"})
		rig.Pass(2 * time.Minute)
		rig.Equal(w.T, "healed", pod.List(own.ARN())["10.50.1.5:80"].GetState(), "healthy")
		rig.Equal(w.T, "denied calls", w.Sim.Count(awssim.Filter{Code: awssim.AccessDenied})+w.Sim.Count(awssim.Filter{Code: awssim.UnauthorizedOperation}), 0)
		tagged.Delete()
		pod.Deregister(tagged.ARN(), "10.50.1.5").Want("DEREGISTERED")

		// With the broker's own guard down, IAM still holds.
		config.Grants = rig.OperatorGrant
		w.Reload(config)
		for _, g := range []*awssim.Group{admin, untagged, inCluster, group(rig.Home, "admin", "")} {
			w.Operator().Register(g.ARN(), "10.0.1.5").WantError("ROLE_PERMISSION_DENIED")
			rig.Holds(w.T, g)
		}
	})
}

func TestAPolicyThatIsTooLargeForIAMIsPrintedInParts(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		var groups []*awssim.Group
		var patterns []string
		for i := range 200 {
			groups = append(groups, w.Sim.AddGroup(awssim.GroupSpec{Account: rig.Shop, Name: fmt.Sprint("service-", i)}))
			patterns = append(patterns, rig.Name(groups[i]))
		}
		config := rig.Config{Grants: `
  - {name: shop, callers: ["blue:system:serviceaccount:shop:*"], actions: [register], cidrs: [10.0.0.0/8], targetGroups: [` + strings.Join(patterns, ", ") + `]}`}
		w.Configure(config)
		whole := []string{"--account", rig.Shop, "--policy", "permissions"}
		refusal, code := runIAM(w, whole...)
		rig.Equal(w.T, "the exit code", code, 1)
		rig.Contains(w.T, refusal, "10240", "3 managed policies", "--part")
		rig.Contains(w.T, printIAM(w), "warning", "3 managed policies", "--account "+rig.Shop+" --policy permissions")

		var attached awssim.Policy
		for _, part := range []string{"1", "2", "3"} {
			text, notice := printPart(w, part, whole...)
			rig.AtMost(w.T, "the size of part "+part, len(strings.Join(strings.Fields(text), "")), 6144)
			rig.Equal(w.T, "the notice", notice, "part "+part+" of 3\n")
			policy, err := awssim.ParsePolicy(text)
			rig.Must(w.T, err)
			attached = append(attached, policy...)
		}
		refusal, _ = runIAM(w, append(whole, "--part", "4")...)
		rig.Contains(w.T, refusal, "only 3")

		w.ShopRole.SetPolicy(attached)
		w.Start(config)
		for _, g := range groups {
			w.Pod("a").Register(g.ARN(), "10.0.1.5").Want("REGISTERED")
		}
	})
}

func TestTheDoctorChecksEverythingInParallelAndChangesNothing(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		server := authntest.NewCA("ca").Server("broker.example", authntest.Valid(time.Now().Add(-90*24*time.Hour), time.Now().Add(time.Hour)))
		rig.WriteFile(w.T, w.Dir, "tls.crt", server.CertPEM)
		rig.WriteFile(w.T, w.Dir, "tls.key", server.KeyPEM)
		accounts := rig.DefaultAccounts
		for i := range 5 {
			id := fmt.Sprint("90000000000", i)
			accounts += fmt.Sprintf("\n  - {id: %s, roleArn: \"arn:aws:iam::%[1]s:role/tgbroker\"}", id)
			w.Sim.Inject(awssim.Fault{Match: awssim.Filter{Account: awssim.AccountID(id)}, Effect: awssim.Hang})
		}
		w.Configure(rig.Config{Accounts: accounts, TLS: "{certFile: tls.crt, keyFile: tls.key}"})
		w.Green.Set(authntest.Silent)
		w.AddGroups(rig.Other, 1)
		w.OtherRole.SetPolicy(awssim.AllowAll().Without(awssim.DescribeTargetHealth))
		before, err := os.ReadDir(w.Dir)
		rig.Must(w.T, err)

		verdicts := map[string]diagnose.Name{}
		examine := func() (text string) {
			var order []string
			findings, err := app.Doctor(context.Background(), w.Options(), func(f app.Finding, _, _ int) { order = append(order, f.Subject) })
			rig.Must(w.T, err)
			rig.Equal(w.T, "progress reports", len(order), len(findings))
			for _, f := range findings {
				verdicts[f.Subject] = diagnose.FirstFailure(f.Checks)
			}
			return fmt.Sprint(findings)
		}
		rig.AtMost(w.T, "the time for six silent subjects", rig.Timed(func() {
			rig.Contains(w.T, examine(), "expires soon", "can be created", "elasticloadbalancing:DescribeTargetHealth")
		}), 5*time.Second)
		for subject, failed := range map[string]diagnose.Name{
			"account " + rig.Shop + "/us-east-1": "", "account " + rig.Other + "/us-east-1": "permissions", "account 900000000004/us-east-1": "sts_reachable",
			"issuer blue": "", "issuer green": "issuer", "tls": "", "store": "",
		} {
			got, examined := verdicts[subject]
			rig.Equal(w.T, subject, fmt.Sprint(got, examined), fmt.Sprint(failed, true))
		}
		after, err := os.ReadDir(w.Dir)
		rig.Must(w.T, err)
		rig.Equal(w.T, "files and writes", []int{len(after), w.Writes()}, []int{len(before), 0})

		rig.WriteFile(w.T, w.Dir, "broker.db", "not a database")
		rig.Pass(2 * time.Hour)
		examine()
		rig.Equal(w.T, "a damaged store and an expired certificate", []diagnose.Name{verdicts["store"], verdicts["tls"]}, []diagnose.Name{"store", "certificate"})
	})
}

package blackbox

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/tgbroker/tgbroker/internal/cli"
	"github.com/tgbroker/tgbroker/test/rig"
)

// printPart runs `broker iam --part`, which must succeed.
func printPart(w *rig.World, part string, args ...string) (policy, notice string) {
	w.T.Helper()
	var stdout, stderr rig.Text
	args = append([]string{"broker", "iam", "--config", w.Options().ConfigPath, "--part", part}, args...)
	if cli.Run(context.Background(), cli.Process{Args: args, Getenv: func(string) string { return "" }, Stdout: &stdout, Stderr: &stderr}) != 0 {
		w.T.Fatal(stderr.String())
	}
	return stdout.String(), stderr.String()
}

// grantOf returns a grant with one group pattern for each number below count.
func grantOf(format string, count int) string {
	var patterns []string
	for i := range count {
		patterns = append(patterns, `"`+fmt.Sprintf(format, i)+`"`)
	}
	return `
  - {name: shop, callers: ["blue:system:serviceaccount:shop:*"], actions: [register], cidrs: [10.0.0.0/8], targetGroups: [` + strings.Join(patterns, ", ") + `]}`
}

const anyAccount = `
  - {id: "*", roleArn: "arn:aws:iam::{account}:role/tgbroker"}`

func TestTheRoleForEveryAccountIsMeasuredWithARealID(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		sizeAndParts := regexp.MustCompile(`has \d+ characters|as \d+ managed policies`)
		w.Configure(rig.Config{Accounts: anyAccount, Grants: grantOf("*/*/service-%d", 170)})
		filledIn, _ := runIAM(w, "--account", rig.Shop, "--policy", "permissions")
		rig.Contains(w.T, filledIn, "3 managed policies")
		rig.Equal(w.T, "the warning", sizeAndParts.FindAllString(printIAM(w), -1), sizeAndParts.FindAllString(filledIn, -1))
		for _, part := range []string{"1", "2"} {
			text, _ := printPart(w, part, "--policy", "permissions")
			text = strings.ReplaceAll(text, "{account}", rig.Shop)
			rig.AtMost(w.T, "the size of part "+part, len(strings.Join(strings.Fields(text), "")), 6144)
		}
	})
}

func TestTheAdviceOnALargePolicyFitsItsCause(t *testing.T) {
	rig.Run(t, func(w *rig.World) {
		var accounts string
		for i := range 150 {
			accounts += fmt.Sprintf("\n  - {id: 900000000%03d, roleArn: \"arn:aws:iam::900000000%03[1]d:role/tgbroker\"}", i)
		}
		w.Configure(rig.Config{Accounts: accounts, Grants: grantOf("*/*/service-%d", 1)})
		advice := printIAM(w, "--policy", "broker")
		rig.Contains(w.T, advice, `id "*"`, "2 managed policies")
		rig.Equal(w.T, "it names patterns or the quota", strings.Contains(advice, "wider patterns") || strings.Contains(advice, "quota"), false)

		// A grant that names an account in full keeps its role in the policy.
		w.Configure(rig.Config{Accounts: anyAccount, Grants: grantOf("900000000%03d/*/web", 150)})
		rig.Contains(w.T, printIAM(w, "--policy", "broker"), "* for the account in the grants")
		w.Configure(rig.Config{Accounts: anyAccount, Grants: grantOf("*/*/service-%d", 1)})
		rig.Equal(w.T, "a warning after the advice is taken", strings.Contains(printIAM(w), "warning"), false)

		w.Configure(rig.Config{Accounts: anyAccount, Grants: grantOf("*/*/service-%d", 900)})
		rig.Contains(w.T, printIAM(w), "wider patterns", "default quota of 10")
	})
}

package process

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/tgbroker/tgbroker/internal/authn/authntest"
	"github.com/tgbroker/tgbroker/internal/awssim"
	"github.com/tgbroker/tgbroker/test/rig"
)

func projectFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(rig.ProjectPath(t, path))
	rig.Must(t, err)
	return string(text)
}

// blocks returns a page's code blocks in that language.
func blocks(page, language string) (found []string) {
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(page, -1) {
		found = append(found, match[1])
	}
	return found
}

func TestTheREADMEGetsToARegisteredTarget(t *testing.T) {
	t.Parallel()
	addr, broker := rig.FreeAddr(t), rig.Binary(t, "broker")
	dev := rig.Spawn(t, nil, broker, "dev", "--listen", addr)
	dev.Await("it serves", func() bool { return strings.Contains(dev.Stdout.String(), "audit log follows") })
	script := strings.ReplaceAll(blocks(projectFile(t, "README.md"), "sh")[1], "bin/broker", broker)
	rig.Contains(t, rig.Output(t, []string{"TGBROKER_BROKER=" + addr}, "sh", "-ec", script), "10.0.1.5:8080  REGISTERED")
}

func readPolicy(t *testing.T, text string) awssim.Policy {
	policy, err := awssim.ParsePolicy(text)
	rig.Must(t, err)
	return policy
}

func TestTheFirstAccountPagesPoliciesAndConfigurationAreEnough(t *testing.T) {
	t.Parallel()
	page := projectFile(t, "docs/first-account.md")
	policies := blocks(page, "json")
	for i, name := range []string{"broker-policy", "trust-policy", "role-policy"} {
		rig.Equal(t, name, projectFile(t, "deploy/iam/"+name+".json"), policies[i])
	}
	aws := rig.NewAWS(awssim.Options{})
	aws.Identity.SetPolicy(readPolicy(t, policies[0]))
	aws.ShopRole.SetPolicy(readPolicy(t, policies[2]))
	aws.ShopRole.SetExternalID(regexp.MustCompile(`"sts:ExternalId": "(.*?)"`).FindStringSubmatch(policies[1])[1])
	site, broker := aws.Site(t), rig.Binary(t, "broker")

	minted := rig.Spawn(t, nil, broker, "token", "new", "oncall")
	rig.Equal(t, "the exit code of token new", minted.Wait(), 0)
	digest := regexp.MustCompile(`[0-9a-f]{64}`)
	addr := rig.FreeAddr(t)
	config := digest.ReplaceAllString(blocks(page, "yaml")[0], digest.FindString(minted.Stderr.String())) + "listen: " + addr + "\nadminListen: 127.0.0.1:0\n"
	server := rig.Spawn(t, site.Env, broker, "serve", "--config", rig.WriteFile(t, site.Dir, "first.yaml", config))
	server.Await("it serves", func() bool { return strings.Contains(server.Stderr.String(), "serving") })
	oncall := rig.Connect(t, addr, rig.Fixed(strings.TrimSpace(minted.Stdout.String())))
	oncall.Register(rig.Name(aws.Web), "10.0.1.5", "10.50.1.5").Want("REGISTERED")
	rig.Equal(t, "targets listed", len(oncall.List(rig.Name(aws.Web))), 2)
	oncall.Deregister(rig.Name(aws.Web), "10.0.1.5", "10.50.1.5").Want("DEREGISTERED")
	rig.Equal(t, "denied calls", aws.Sim.Count(awssim.Filter{Code: awssim.AccessDenied})+aws.Sim.Count(awssim.Filter{Code: awssim.UnauthorizedOperation}), 0)
}

func TestTheExampleConfigurationIsValid(t *testing.T) {
	t.Parallel()
	dir, server := t.TempDir(), authntest.NewCA("example").Server("broker.example")
	rig.WriteFile(t, dir, "tls.crt", server.CertPEM)
	rig.WriteFile(t, dir, "tls.key", server.KeyPEM)
	rig.WriteFile(t, dir, "external-id", "example\n")
	check := rig.Spawn(t, nil, rig.Binary(t, "broker"), "validate", "--config", rig.WriteFile(t, dir, "broker.yaml", projectFile(t, "deploy/broker.yaml")))
	rig.Equal(t, "the exit code", check.Wait(), 0)
	rig.Equal(t, "warnings", check.Stderr.String(), "")
}

func TestEveryReasonHasATroubleshootingEntry(t *testing.T) {
	t.Parallel()
	reasons := regexp.MustCompile(`Reason = "(\w+)"`).FindAllStringSubmatch(projectFile(t, "internal/model/error.go"), -1)
	rig.AtMost(t, "the reasons that there are at least", 18, len(reasons))
	page := projectFile(t, "docs/troubleshooting.md")
	for _, reason := range reasons {
		rig.Equal(t, reason[1]+" has an entry", strings.Contains(page, "\n| `"+reason[1]+"` |"), true)
	}
}

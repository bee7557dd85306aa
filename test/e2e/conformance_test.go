//go:build e2e

package e2e

import (
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tgbroker/tgbroker/internal/aws/awssim"
	"github.com/tgbroker/tgbroker/test/rig"
)

func startConformance(t *testing.T, endpoint string, keys awssim.Keys, args ...string) *rig.Process {
	env := []string{"AWS_ENDPOINT_URL=" + endpoint, "AWS_ACCESS_KEY_ID=" + keys.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + keys.SecretAccessKey}
	return rig.Spawn(t, env, rig.Program(t, "test/conformance"), append(args, "--region", "us-east-1", "--yes", "--patience", "1s")...)
}

// firstGroups returns what the pattern's first group matches, each time that it does.
func firstGroups(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func TestTheConformanceSuiteFindsExactlyMotosKnownDifferences(t *testing.T) {
	t.Parallel()
	keys := awssim.Keys{AccessKeyID: "dummy-key-id", SecretAccessKey: "dummy-secret-key"}
	suite := startConformance(t, startMoto(t).Endpoint, keys, "--account", "123456789012", "--load-balancer")
	code, output := suite.Wait(), suite.Stdout.String()
	t.Log(output) // A failure then shows what each check saw.
	rig.Equal(t, "the exit code", code, 1)
	rig.Contains(t, output, "Nothing of run")

	_, known, _ := strings.Cut(rig.ProjectFile(t, "docs/conformance.md"), "## Against moto")
	for _, outcome := range []string{"differed", "not checked"} {
		var listed []string
		for _, cell := range firstGroups(`(?m)^\| (.*) \| `+outcome+` \|`, known) {
			listed = append(listed, firstGroups("`([a-z0-9-]+)`", cell)...)
		}
		seen := firstGroups(`(?m)^`+outcome+` +([a-z0-9-]+):`, output)
		rig.Equal(t, outcome+", against the manual's list", slices.Sorted(slices.Values(seen)), slices.Sorted(slices.Values(listed)))
	}
}

func TestTheConformanceSuiteRemovesItsResourcesAfterASignal(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		sim := awssim.New(awssim.Options{})
		server := httptest.NewServer(sim)
		t.Cleanup(server.Close)
		t.Cleanup(sim.Close)
		sim.Inject(awssim.Fault{Match: awssim.Filter{Action: awssim.RegisterTargets}, Effect: awssim.Hang})

		suite := startConformance(t, server.URL, sim.AddUser(awssim.UserSpec{}).Keys(), "--account", string(awssim.DefaultAccount))
		suite.Await("it is in its first check", func() bool { return sim.Count(awssim.Filter{Action: awssim.RegisterTargets}) > 0 })
		rig.Equal(t, "the resources before "+signal.String(), len(sim.Resources()), 16)
		suite.Signal(signal)
		rig.Equal(t, "the exit code after "+signal.String(), suite.Wait(), 3)
		rig.Equal(t, "the resources after "+signal.String(), len(sim.Resources()), 0)
	}
}

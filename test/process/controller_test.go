package process

import (
	"strings"
	"testing"

	"github.com/tgbroker/tgbroker/test/rig"
)

func TestTheControllerLinksNoAWSSDKAndRefusesABadCommandLine(t *testing.T) {
	t.Parallel()
	controller := rig.Binary(t, "broker-controller")
	modules := rig.Output(t, nil, "go", "version", "-m", controller)
	rig.Contains(t, modules, "sigs.k8s.io/controller-runtime")
	rig.Equal(t, "it links the AWS SDK", strings.Contains(modules, "github.com/aws/"), false)
	for args, says := range map[string]string{
		"--selector a==b==c":      "--selector",
		"--ttl 1s":                "5s to 24h",
		"--audience=":             "--audience is empty",
		"--token-file token":      "its own namespace",
		"--default-account 123":   "12 digits",
		"--webhook-listen :9443":  "go together",
		"--broker broker.example": "HOST:PORT",
		"run":                     "unexpected argument",
	} {
		p := rig.Spawn(t, nil, controller, append(strings.Fields(args), "--kubeconfig", "missing")...)
		rig.Equal(t, "the exit code of "+args, p.Wait(), 2)
		rig.Contains(t, p.Stderr.String(), says)
	}
}

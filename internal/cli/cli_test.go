package cli

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/tgbroker/tgbroker/internal/buildinfo"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	tgbrokerv1 "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

func TestUsageErrorsAreShortAndCallNothing(t *testing.T) {
	b := startBroker(t, always(&tgbrokerv1.WhoAmIResponse{}, nil))
	for line, want := range map[string]string{
		"regster":                              "did you mean register?",
		"token old":                            `unknown command "old"`,
		"token new a:b":                        "is not a name",
		"register":                             "missing GROUP and ID[:PORT]",
		"register G 10.0.0.1 nonsense":         `"nonsense" is not a target`,
		"register G 10.0.0.1 --evict":          "unknown flag: --evict",
		"list G H":                             `unexpected argument "H"`,
		"list G -o yaml":                       "want one of table, json",
		"whoami --timeout 0":                   "--timeout must be more than zero",
		"whoami --broker 127.0.0.1":            "is not HOST:PORT",
		"whoami --broker https://" + b.address: "is not HOST:PORT",
		"whoami --cert-file c":                 "go together",
		"whoami --plaintext --ca-file c":       "--plaintext turns TLS off, but --ca-file needs it",
		"serve":                                "missing --config",
		"--plaintext serve --config c":         "unknown flag: --plaintext",
		"serve --config c --log-level loud":    "want one of debug, info, warn, error",
		"validate broker.yaml":                 "missing --config",
		"completion csh":                       "unknown shell",
	} {
		got := b.run(t, strings.Fields(line)...)
		got.wantExit(t, exitUsage, want)
		if got.stdout != "" || strings.Count(got.stderr, "\n") != 2 {
			t.Errorf("%s: want two lines on stderr alone, got %+v", line, got)
		}
	}
	if request, _ := b.lastCall(); request != nil {
		t.Errorf("the broker got %v", request)
	}
}

func TestFlagsBeatVariablesOnEitherSideOfTheCommand(t *testing.T) {
	b := startBroker(t, always(&tgbrokerv1.WhoAmIResponse{}, nil))
	other := startBroker(t, always(nil, refusal(t, "INTERNAL", "wrong broker").Err()))
	env := environment{
		"TGBROKER_BROKER": other.address, "TGBROKER_CA_FILE": "absent", "TGBROKER_PLAINTEXT": "false",
		"TGBROKER_TOKEN_FILE": writeFile(t, "from-variable\n"),
	}
	flags := []string{"--plaintext", "--broker", b.address}
	for want, args := range map[string][]string{
		"Bearer from-variable": append([]string{"whoami"}, flags...),
		"Bearer from-flag":     append([]string{"--token-file", writeFile(t, "from-flag\r\n")}, append(flags, "whoami")...),
		"":                     append([]string{"--token-file=", "whoami"}, flags...),
	} {
		env.run(t, args...).wantExit(t, exitOK, "")
		if _, got := b.lastCall(); got != want {
			t.Errorf("%v sent %q, want %q", args, got, want)
		}
	}
	b.run(t, "whoami", "--server-name", "broker.test").wantExit(t, exitFailed, "does not speak TLS")
}

func TestBadVariablesAreNamed(t *testing.T) {
	b := startBroker(t, always(&tgbrokerv1.WhoAmIResponse{}, nil))
	for name, value := range map[string]string{"TGBROKER_PLAINTEXT": "maybe", "TGBROKER_BROKER": "no-port", "TGBROKER_CA_FILE": "ca"} {
		env := b.env()
		maps.Copy(env, environment{name: value})
		env.run(t, "whoami").wantExit(t, exitUsage, name)
	}
}

func TestEveryCommandHasExamples(t *testing.T) {
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		if !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s has no example of itself", cmd.CommandPath())
		}
		for _, child := range cmd.Commands() {
			check(child)
		}
	}
	check(newRoot(Process{Args: []string{"broker"}}, &printer{stdout: io.Discard}))
}

func digestOf(token string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(token))) }

func TestTokenNewPrintsTheTokenAloneAndAnEntryToPaste(t *testing.T) {
	for _, name := range []string{"oncall", "a@b.example", "007", "true", "null", "2026-01-01"} {
		got := environment{}.run(t, "token", "new", name)
		var entries []map[string]any
		must(t, yaml.Unmarshal([]byte(got.stderr), &entries))
		want := map[string]any{"name": name, "sha256": digestOf(strings.TrimSuffix(got.stdout, "\n"))}
		if len(entries) != 1 || !maps.Equal(entries[0], want) {
			t.Errorf("got %v, want %v", entries, want)
		}
	}
	var printed map[string]string
	must(t, json.Unmarshal([]byte(environment{}.run(t, "token", "new", "ci", "-o", "json").stdout), &printed))
	if printed["name"] != "ci" || printed["sha256"] != digestOf(printed["token"]) {
		t.Errorf("got %v", printed)
	}
}

func TestVersion(t *testing.T) {
	for _, arg := range []string{"version", "--version"} {
		environment{}.run(t, arg).want(t, ending{stdout: "broker " + buildinfo.Version() + "\n"})
	}
}

func TestFirstSignalStopsAndSecondAborts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		signals := make(chan os.Signal)
		var responses string
		go escalate(signals, func() { responses += "stop" }, func() { responses += ", abort" })
		for _, want := range []string{"stop", "stop, abort"} {
			signals <- syscall.SIGTERM
			synctest.Wait()
			if responses != want {
				t.Errorf("got %q, want %q", responses, want)
			}
		}
	})
}

package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"

	"github.com/tgbroker/tgbroker/internal/aws/awssim"
	"github.com/tgbroker/tgbroker/test/rig"
)

const (
	account      = awssim.DefaultAccount
	organization = "o-a1b2c3d4e5"
	// These are addresses on a network in memory.
	awsAddr, issuerAddr = "127.0.0.1:4566", "127.0.0.1:4567"
)

var (
	goAhead    = []string{"--account", string(account), "--region", string(awssim.DefaultRegion), "--yes"}
	everyOptIn = []string{"--load-balancer", "--throttle", "--wait-for-expiry", "--organization", organization}
)

// sandbox is a simulated account, on a clock that the test drives.
type sandbox struct {
	*testing.T
	sim     *awssim.Sim
	network *rig.Network
	keys    awssim.Keys
	checks  []check
	// intercept, if set, stands between the program and the simulator.
	intercept func(call url.Values, forward func() reply) reply
	out       rig.Text
}

type reply struct {
	status int
	body   string
}

func inSandbox(t *testing.T, test func(*sandbox)) {
	synctest.Test(t, func(t *testing.T) {
		b := &sandbox{T: t, sim: awssim.New(awssim.Options{}), network: rig.NewNetwork(), checks: allChecks}
		t.Cleanup(b.sim.Close)
		b.keys = b.sim.AddUser(awssim.UserSpec{Name: "tester"}).Keys()
		b.sim.SetOrganization(account, organization)
		b.serve(awsAddr, b)
		test(b)
	})
}

func (b *sandbox) serve(addr string, handler http.Handler) {
	listener, err := b.network.Listen("tcp", addr)
	rig.Must(b, err)
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	b.Cleanup(func() { server.Close() })
}

func (b *sandbox) enableFederation() *awssim.Federation {
	federation := b.sim.EnableFederation(account, "http://"+issuerAddr)
	b.serve(issuerAddr, federation)
	return federation
}

func (b *sandbox) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if b.intercept == nil {
		b.sim.ServeHTTP(w, r)
		return
	}
	body, _ := io.ReadAll(r.Body)
	call, _ := url.ParseQuery(string(body))
	call.Set("Token", r.Header.Get("X-Amz-Security-Token"))
	answer := b.intercept(call, func() reply {
		r.Body = io.NopCloser(bytes.NewReader(body))
		recorder := httptest.NewRecorder()
		b.sim.ServeHTTP(recorder, r)
		return reply{recorder.Code, recorder.Body.String()}
	})
	w.WriteHeader(answer.status)
	fmt.Fprint(w, answer.body)
}

func (b *sandbox) runUntil(ctx context.Context, args ...string) exitCode {
	cfg := aws.Config{
		BaseEndpoint: aws.String("http://" + awsAddr),
		Credentials:  credentials.NewStaticCredentialsProvider(b.keys.AccessKeyID, b.keys.SecretAccessKey, b.keys.SessionToken),
	}
	return run(ctx, args, environment{
		stdout: &b.out, dial: b.network.Dial, checks: b.checks,
		loadConfig: func(context.Context) (aws.Config, error) { return cfg, nil },
	})
}

// run runs the program with --account, --region and --yes, and checks its exit code.
func (b *sandbox) run(want exitCode, more ...string) {
	b.Helper()
	b.wantExit(b.runUntil(b.Context(), slices.Concat(goAhead, more)...), want)
}

func (b *sandbox) wantExit(got, want exitCode) {
	b.Helper()
	if got != want {
		b.Fatalf("the exit code is %d, want %d. The output:\n%s", got, want, b.out.String())
	}
}

// only narrows the run to the checks with these names.
func (b *sandbox) only(names ...string) {
	b.checks = slices.DeleteFunc(slices.Clone(allChecks), func(c check) bool { return !slices.Contains(names, c.name) })
	rig.Equal(b, "checks with those names", len(b.checks), len(names))
}

// named returns the names of the checks with that outcome.
func (b *sandbox) named(with outcome) (names []string) {
	for _, line := range regexp.MustCompile(`(?m)^`+string(with)+` +([a-z0-9-]+):`).FindAllStringSubmatch(b.out.String(), -1) {
		names = append(names, line[1])
	}
	return names
}

func (b *sandbox) runID() string {
	return regexp.MustCompile(`run ([0-9a-f]{12})`).FindStringSubmatch(b.out.String())[1]
}

func (b *sandbox) resources() []string { return slices.Sorted(maps.Keys(b.sim.Resources())) }

func (b *sandbox) wantNothingLeft() {
	b.Helper()
	rig.Equal(b, "the resources that are left", b.resources(), nil)
	rig.Contains(b, b.out.String(), "Nothing of run "+b.runID()+" is left in us-east-1.")
}

func (b *sandbox) refuse(action awssim.Action, times int, code awssim.Code) *awssim.Injection {
	return b.sim.Inject(awssim.Fault{Match: awssim.Filter{Action: action}, Times: times, Refuse: awssim.Refusal{Code: code, Message: "Refused by the test"}})
}

// reword changes a text wherever the simulator's replies have it.
func (b *sandbox) reword(from, to string) {
	b.intercept = func(_ url.Values, forward func() reply) reply {
		answer := forward()
		answer.body = strings.ReplaceAll(answer.body, from, to)
		return answer
	}
}

func success(action string) reply {
	return reply{http.StatusOK, fmt.Sprintf("<%[1]sResponse><%[1]sResult/></%[1]sResponse>", action)}
}

func refusal(code, message string) reply {
	return reply{http.StatusBadRequest, fmt.Sprintf("<ErrorResponse><Error><Code>%s</Code><Message>%s</Message></Error></ErrorResponse>", code, message)}
}

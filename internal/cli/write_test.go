package cli

import (
	"context"
	"strings"
	"testing"

	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	tgbrokerv1 "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

func result(id string, outcome tgbrokerv1.Outcome) *tgbrokerv1.Result {
	return &tgbrokerv1.Result{Target: &tgbrokerv1.Target{Id: id, Port: 80}, Outcome: outcome}
}

func wantJSON(t *testing.T, printed string, want proto.Message) {
	t.Helper()
	got := want.ProtoReflect().New().Interface()
	must(t, protojson.Unmarshal([]byte(printed), got))
	if !proto.Equal(got, want) {
		t.Errorf("printed %s, want %v", printed, want)
	}
}

func TestWriteFlagsReachTheBroker(t *testing.T) {
	one := []*tgbrokerv1.Target{{Id: "10.0.0.1"}}
	for line, want := range map[string]proto.Message{
		"register G 10.0.0.1 [::1]:81 --zone all --quic-server-id 0x1 --instance a --note n --dry-run": &tgbrokerv1.RegisterRequest{
			TargetGroup: "G", Instance: "a", Note: "n", ValidateOnly: true, Targets: []*tgbrokerv1.Target{
				{Id: "10.0.0.1", AvailabilityZone: "all", QuicServerId: "0x1"},
				{Id: "::1", Port: 81, AvailabilityZone: "all", QuicServerId: "0x1"},
			},
		},
		"deregister G 10.0.0.1 --evict --instance a --note n --validate-only": &tgbrokerv1.DeregisterRequest{
			TargetGroup: "G", Targets: one, Evict: true, Instance: "a", Note: "n", ValidateOnly: true,
		},
		"deregister --keep-registered G 10.0.0.1": &tgbrokerv1.DeregisterRequest{TargetGroup: "G", Targets: one, KeepRegistered: true},
		"restore G 10.0.0.1 --instance a --note n --dry-run": &tgbrokerv1.RestoreRequest{
			TargetGroup: "G", Targets: one, Instance: "a", Note: "n", ValidateOnly: true,
		},
	} {
		b := startBroker(t, always(&tgbrokerv1.RegisterResponse{}, nil))
		b.run(t, strings.Fields(line)...).wantExit(t, exitOK, "")
		if got, _ := b.lastCall(); !proto.Equal(got, want) {
			t.Errorf("%s\nsent %v\nwant %v", line, got, want)
		}
	}
}

func TestOneFailedTargetFailsTheCommandButAllArePrinted(t *testing.T) {
	failed := result("::1", tgbrokerv1.Outcome_OUTCOME_FAILED)
	failed.Error = refusal(t, "TARGET_REFUSED", "no").Proto()
	response := &tgbrokerv1.RegisterResponse{
		Results:  []*tgbrokerv1.Result{result("10.0.0.1", tgbrokerv1.Outcome_OUTCOME_REGISTERED), failed},
		Warnings: []string{"mind the gap"},
	}
	b := startBroker(t, always(response, nil))
	const stderr = "warning: mind the gap\nbroker: 1 of 2 targets failed\n"
	b.run(t, "register", shop, "10.0.0.1", "::1").want(t, ending{exitFailed, `TARGET       OUTCOME     DETAIL
10.0.0.1:80  REGISTERED
[::1]:80     FAILED      TARGET_REFUSED: no (request r-1)
`, stderr})

	got := b.run(t, "register", shop, "10.0.0.1", "::1", "-o", "json")
	got.wantExit(t, exitFailed, stderr)
	wantJSON(t, got.stdout, response)
}

func TestATargetThatStaysIsSaidToBeStillRegistered(t *testing.T) {
	for _, outcome := range []tgbrokerv1.Outcome{tgbrokerv1.Outcome_OUTCOME_UNMANAGED, tgbrokerv1.Outcome_OUTCOME_STILL_CLAIMED} {
		b := startBroker(t, always(&tgbrokerv1.DeregisterResponse{Results: []*tgbrokerv1.Result{result("10.0.0.1", outcome)}}, nil))
		if got := b.run(t, "deregister", shop, "10.0.0.1"); got.code != exitOK || !strings.Contains(got.stdout, "still registered") {
			t.Errorf("%v: got %+v", outcome, got)
		}
		b.run(t, "deregister", shop, "10.0.0.1", "-o", "json").wantExit(t, exitOK, "10.0.0.1:80 is still registered")
	}
}

func TestAFailedCallShowsReasonAndRequestIDOnce(t *testing.T) {
	const line = "broker: POLICY_DENIED: not yours (request r-1)\n"
	for _, message := range []string{"not yours", "POLICY_DENIED: not yours (request r-1)"} {
		st := refusal(t, "POLICY_DENIED", message)
		b := startBroker(t, always(nil, st.Err()))
		b.run(t, "register", shop, "10.0.0.1").want(t, ending{exitFailed, "", line})

		got := b.run(t, "-o", "json", "register", shop, "10.0.0.1")
		got.wantExit(t, exitFailed, line)
		wantJSON(t, got.stdout, st.Proto())
	}
}

func TestAnUnknownErrorDetailDoesNotHideTheStatus(t *testing.T) {
	st := &spb.Status{Code: 9, Message: "later", Details: []*anypb.Any{{TypeUrl: "type.googleapis.com/new.Detail", Value: []byte{8, 1}}}}
	got := startBroker(t, always(nil, status.ErrorProto(st))).run(t, "whoami", "-o", "json")
	if !strings.Contains(got.stdout, `"message": "later"`) || !strings.Contains(got.stdout, "new.Detail") {
		t.Errorf("got %+v", got)
	}
}

func TestTimeoutReachesTheBrokerAndIsExplained(t *testing.T) {
	b := startBroker(t, func(ctx context.Context, _ proto.Message) (proto.Message, error) {
		if _, ok := ctx.Deadline(); !ok {
			t.Error("the call has no deadline")
		}
		return nil, context.DeadlineExceeded
	})
	b.run(t, "register", shop, "10.0.0.1", "--timeout", "1m").wantExit(t, exitFailed, "within --timeout 1m0s. A write may or may not")
}

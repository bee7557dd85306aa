package cli

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	tgbrokerv1 "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

const shop = "222222222222/us-east-1/shop"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fakeBroker gives every RPC to one function, and remembers the last.
type fakeBroker struct {
	address string

	mu            sync.Mutex
	request       proto.Message
	authorization []string
}

type answerFunc func(ctx context.Context, request proto.Message) (proto.Message, error)

func always(response proto.Message, err error) answerFunc {
	return func(context.Context, proto.Message) (proto.Message, error) { return response, err }
}

func startBroker(t *testing.T, answer answerFunc) *fakeBroker {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	b := &fakeBroker{address: listener.Addr().String()}
	server := grpc.NewServer(grpc.UnaryInterceptor(
		func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, _ grpc.UnaryHandler) (any, error) {
			b.mu.Lock()
			b.request, b.authorization = request.(proto.Message), metadata.ValueFromIncomingContext(ctx, "authorization")
			b.mu.Unlock()
			return answer(ctx, request.(proto.Message))
		}))
	tgbrokerv1.RegisterBrokerServiceServer(server, tgbrokerv1.UnimplementedBrokerServiceServer{})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return b
}

func (b *fakeBroker) lastCall() (request proto.Message, authorization string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.request, strings.Join(b.authorization, ",")
}

func (b *fakeBroker) env() environment {
	return environment{"TGBROKER_BROKER": b.address, "TGBROKER_PLAINTEXT": "true"}
}

func (b *fakeBroker) run(t *testing.T, args ...string) ending { return b.env().run(t, args...) }

type environment map[string]string

type ending struct {
	code           int
	stdout, stderr string
}

func (e environment) run(t *testing.T, args ...string) ending {
	var stdout, stderr strings.Builder
	code := Run(t.Context(), Process{
		Args:   append([]string{"broker"}, args...),
		Getenv: func(name string) string { return e[name] },
		Stdout: &stdout, Stderr: &stderr,
	})
	return ending{code, stdout.String(), stderr.String()}
}

func (got ending) want(t *testing.T, want ending) {
	t.Helper()
	if got != want {
		t.Errorf("got exit %d\nstdout:\n%s\nstderr:\n%s\nwant exit %d\nstdout:\n%s\nstderr:\n%s",
			got.code, got.stdout, got.stderr, want.code, want.stdout, want.stderr)
	}
}

func (got ending) wantExit(t *testing.T, code int, inStderr string) {
	t.Helper()
	if got.code != code || !strings.Contains(got.stderr, inStderr) {
		t.Errorf("got exit %d and %q, want exit %d and %q", got.code, got.stderr, code, inStderr)
	}
}

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func refusal(t *testing.T, reason, message string) *status.Status {
	t.Helper()
	st, err := status.New(codes.PermissionDenied, message).WithDetails(
		&errdetails.ErrorInfo{Reason: reason, Domain: "tgbroker"}, &errdetails.RequestInfo{RequestId: "r-1"})
	must(t, err)
	return st
}

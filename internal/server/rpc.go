package server

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"path"
	"runtime/debug"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/tgbroker/tgbroker/internal/audit"
	"github.com/tgbroker/tgbroker/internal/authn"
	"github.com/tgbroker/tgbroker/internal/lane"
	"github.com/tgbroker/tgbroker/internal/model"
	"github.com/tgbroker/tgbroker/internal/service"
	"github.com/tgbroker/tgbroker/internal/tracing"
)

// requestIDHeader carries the request id of every reply but a successful Renew's, which is in no
// audit line. HTTP/2 remembers the last 64 ids of each connection, at a cost of 10 KiB for each pod.
const requestIDHeader = "x-request-id"

type rpcKind int

const (
	unaryRPC rpcKind = iota
	streamRPC
)

// rpc is one call of the API, from beginRPC to end.
type rpc struct {
	*endpoint
	kind  rpcKind
	wire  grpc.ServerStream
	began time.Time
	span  trace.Span
	creds authn.Credentials

	// admit fills in these, as far as it gets.
	call service.Call
	// conn is set if a client certificate says who is calling.
	conn *certifiedConn
	term *activeTerm
	// admitted is true if the limiter has counted the call.
	admitted bool
	// refused is true if the call counts among its connection's refusals.
	refused bool

	// received is the request between receive and decode, and request after that.
	received *encoded
	request  proto.Message
	// omitted counts the entries that decode has left out of a list that was too long.
	omitted int
}

// beginRPC gives the call its id and its span. The caller must defer end.
func (e *endpoint) beginRPC(ctx context.Context, wire grpc.ServerStream, kind rpcKind) (context.Context, *rpc) {
	creds, from := credentialsOf(ctx)
	r := &rpc{endpoint: e, kind: kind, wire: wire, began: time.Now(), creds: creds}
	r.call.Audit = audit.Line{RequestID: model.NewRequestID(), Action: e.action, Peer: from}
	ctx, r.span = e.server.startSpan(ctx, e.method, r.call.Audit.RequestID)
	if e.action != audit.Renew {
		r.sendRequestID()
	}
	return ctx, r
}

func (r *rpc) sendRequestID() {
	_ = r.wire.SetHeader(metadata.MD{requestIDHeader: {string(r.call.Audit.RequestID)}}) // It fails only if the caller has gone.
}

// admit verifies the caller, and checks that this replica is active and that the caller is within its limits.
func (r *rpc) admit(ctx context.Context) error {
	s := r.server
	if r.action == "" {
		return model.Errorf(model.Internal, "%s has no access rule, so nobody may call it", r.method)
	}
	r.conn = certifyingConn(ctx, r.creds)
	if r.conn != nil {
		r.conn.closeAtExpiry(r.creds.Certificates)
	}
	caller, err := s.deps.Verifier.Verify(ctx, r.creds)
	if err != nil {
		return err
	}
	r.call.Caller = caller
	r.call.Audit.Principal = caller.Principal
	r.call.Audit.Pod = caller.Pod.Name
	r.call.Audit.PodUID = caller.Pod.UID

	r.term, err = s.gate.enter(r.kind)
	if err != nil {
		return notServed{err}
	}
	if err := s.limiter.admit(caller, r.action, r.kind); err != nil {
		return err
	}
	r.admitted = true
	return nil
}

// refuse returns the refusal, once it has tried to read what the call asked for. That goes
// into the audit line and, if the caller is only over a limit, shows that a holder still calls.
func (r *rpc) refuse(ctx context.Context, refusal error) error {
	if _, unaudited := errors.AsType[notServed](refusal); unaudited {
		return refusal
	}
	r.refused = true
	r.server.refusals.count(r.wire.Context(), 1)
	request, err := r.newRequest()
	if err != nil || r.receive(ctx, refusedRequestTimeout) != nil {
		return refusal
	}
	err = r.decode(request) // If it fails, it has still filled in what it can for the audit line.
	if err == nil && r.term != nil {
		noteRefusedRenewal(r.term.service, r.call, request)
	}
	return refusal
}

// receive reads the request, for decode.
func (r *rpc) receive(ctx context.Context, timeout time.Duration) error {
	key := senderKey{caller: r.call.Caller.Holder(""), source: r.creds.Source, admitted: r.admitted}
	sender, err := r.server.senders.join(key)
	if err != nil {
		return err
	}
	defer sender.leave()
	r.received, err = sender.receive(ctx, r.wire, timeout)
	switch {
	case err == nil:
		return nil
	case model.HasReason(err, model.RateLimited):
		return err
	case status.Code(err) == codes.ResourceExhausted:
		return model.Errorf(model.InvalidRequest, "gRPC refused the request: %s", status.Convert(err).Message())
	default:
		return notServed{model.Errorf(model.InvalidRequest, "the call ended without a request: %v", err)}
	}
}

// decode fills in the request, if it is within the limits.
func (r *rpc) decode(into any) (err error) {
	r.request = into.(proto.Message)
	r.omitted, err = r.received.decode(r.request)
	r.received = nil
	describeRequest(&r.call.Audit, r.request)
	return err
}

// end gives back what admit took, and replaces *result with the call's status. Whatever
// went wrong, a panic too, becomes that status, an audit line and a metric. It must be deferred.
func (r *rpc) end(result *error) {
	err := *result
	if cause := recover(); cause != nil {
		r.server.deps.Log.Error("panic in an RPC", "method", r.method, "request_id", r.call.Audit.RequestID, "panic", cause, "stack", string(debug.Stack()))
		err = model.Errorf(model.Internal, "the broker hit a bug; its log has the details under this request's id")
	}
	if r.admitted {
		r.server.limiter.leave(r.call.Caller, r.kind)
	}
	if r.term != nil {
		r.term.leave(r.kind)
	}
	if r.conn != nil {
		r.conn.closeIfRefused(err)
	}
	_, unserved := errors.AsType[notServed](err)
	if r.term != nil && err != nil && !unserved && !model.HasReason(err, model.Internal) {
		r.term.service.NoteFailure(r.call, model.AsError(err).Reason)
	}
	if err != nil && r.action == audit.Renew {
		r.sendRequestID()
	}
	tracing.End(r.span, err)
	*result = r.report(err)
	if r.refused {
		r.server.refusals.count(r.wire.Context(), -1)
	}
}

// report counts, logs and audits the finished call, and returns its status.
func (r *rpc) report(err error) error {
	deps, line := r.server.deps, r.call.Audit
	method, took := path.Base(r.method), time.Since(r.began)
	if err == nil {
		deps.Observer.RPC(method, codes.OK, "", took)
		deps.Log.Debug("call served", "method", method, "request_id", line.RequestID, "principal", line.Principal, "took", took)
		return nil
	}
	cause := model.AsError(err)
	_, unserved := errors.AsType[notServed](err)
	_, audited := errors.AsType[everyTargetFailed](err)
	if !audited && !unserved {
		line.Targets = describeTargets(r.request, r.omitted, line.Principal != "")
		deps.Audit.Refusal(line, cause)
	}
	st := toStatus(cause, line.RequestID)
	deps.Observer.RPC(method, st.Code(), cause.Reason, took)
	level := slog.LevelInfo
	if unserved || cause.Reason == model.RateLimited { // These come in floods.
		level = slog.LevelDebug
	}
	deps.Log.Log(context.Background(), level, "call failed",
		"method", method, "request_id", line.RequestID, "principal", line.Principal, "reason", cause.Reason, "error", cause.Message)
	return st.Err()
}

type rpcKey struct{}

// attachTo returns the context for the handler of an admitted call.
func (r *rpc) attachTo(ctx context.Context) context.Context {
	return context.WithValue(lane.WithCaller(ctx, r.call.Caller), rpcKey{}, r)
}

func rpcOf(ctx context.Context) *rpc { return ctx.Value(rpcKey{}).(*rpc) }

func callOf(ctx context.Context) service.Call { return rpcOf(ctx).call }

func serviceOf(ctx context.Context) *service.Service { return rpcOf(ctx).term.service }

// startSpan continues the caller's trace, if it sent one.
func (s *Server) startSpan(ctx context.Context, method string, id model.RequestID) (context.Context, trace.Span) {
	if s.deps.Tracer == nil {
		return ctx, trace.SpanFromContext(ctx)
	}
	sent := propagation.MapCarrier{}
	for _, key := range (propagation.TraceContext{}).Fields() {
		sent[key] = strings.Join(metadata.ValueFromIncomingContext(ctx, key), ",")
	}
	return s.deps.Tracer.Start(propagation.TraceContext{}.Extract(ctx, sent), strings.TrimPrefix(method, "/"), trace.WithSpanKind(trace.SpanKindServer),
		trace.WithAttributes(attribute.String("rpc.system", "grpc"), attribute.String("tgbroker.request_id", string(id))))
}

// credentialsOf returns the call's credentials, and its peer's address.
func credentialsOf(ctx context.Context) (creds authn.Credentials, from string) {
	creds.Authorization = metadata.ValueFromIncomingContext(ctx, "authorization")
	p, ok := peer.FromContext(ctx)
	if !ok {
		return creds, ""
	}
	if info, ok := p.AuthInfo.(certifiedInfo); ok {
		creds.Certificates = info.State.PeerCertificates
	}
	if addr, err := netip.ParseAddrPort(p.Addr.String()); err == nil {
		creds.Source = addr.Addr().Unmap().WithZone("")
	}
	return creds, p.Addr.String()
}

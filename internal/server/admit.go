package server

import (
	"context"
	"errors"
	"net/netip"
	"path"
	"runtime/debug"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"

	"github.com/tgbroker/tgbroker/internal/audit"
	"github.com/tgbroker/tgbroker/internal/authn"
	"github.com/tgbroker/tgbroker/internal/model"
	"github.com/tgbroker/tgbroker/internal/service"
	pb "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

const (
	maxRequestBytes = 1 << 20
	// defaultPatience is the deadline of a caller that sets none.
	defaultPatience = time.Minute
	// The broker gives up this much before its caller would, to say why.
	minMargin, maxMargin = 20 * time.Millisecond, 500 * time.Millisecond

	// requestIDHeader carries the request id of every reply.
	requestIDHeader = "x-request-id"
)

// actions has every RPC that is served. One that is missing here is refused.
var actions = map[string]audit.Action{
	pb.BrokerService_Register_FullMethodName:         audit.Register,
	pb.BrokerService_Deregister_FullMethodName:       audit.Deregister,
	pb.BrokerService_Restore_FullMethodName:          audit.Restore,
	pb.BrokerService_List_FullMethodName:             audit.List,
	pb.BrokerService_ListTargetGroups_FullMethodName: audit.ListTargetGroups,
	pb.BrokerService_ListClaims_FullMethodName:       audit.ListClaims,
	pb.BrokerService_Diagnose_FullMethodName:         audit.Diagnose,
	pb.BrokerService_Renew_FullMethodName:            audit.Renew,
	pb.BrokerService_Watch_FullMethodName:            audit.Watch,
	pb.BrokerService_WhoAmI_FullMethodName:           audit.WhoAmI,
}

// costOf is how many requests a call counts as. Diagnose makes a dozen AWS calls of its own.
func costOf(action audit.Action) int {
	if action == audit.Diagnose {
		return 20
	}
	return 1
}

// isPublic reports whether the method needs no credentials.
func isPublic(method string) bool {
	return strings.HasPrefix(method, "/grpc.health.v1.") || strings.HasPrefix(method, "/grpc.reflection.")
}

type callKey struct{}

// callOf returns the verified call that a handler is serving.
func callOf(ctx context.Context) service.Call { return ctx.Value(callKey{}).(service.Call) }

func (s *Server) interceptUnary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) {
	if isPublic(info.FullMethod) {
		return handler(ctx, req)
	}
	s.running.add(1)
	defer s.running.add(-1)
	ctx, cancel := context.WithTimeout(ctx, patience(ctx))
	defer cancel()
	defer context.AfterFunc(s.cutOff, cancel)()
	err = s.serve(ctx, info.FullMethod, req.(proto.Message), func(ctx context.Context) (err error) {
		reply, err = handler(ctx, req)
		return err
	})
	return reply, err
}

func patience(ctx context.Context) time.Duration {
	deadline, ok := ctx.Deadline()
	if !ok {
		return defaultPatience
	}
	left := time.Until(deadline)
	return left - min(max(left/10, minMargin), maxMargin, left/2)
}

// serve runs the handler for a verified caller. Whatever goes wrong becomes a
// status, an audit line and a metric.
func (s *Server) serve(ctx context.Context, method string, req proto.Message, handle func(context.Context) error) (err error) {
	began := time.Now()
	creds, from := presented(ctx)
	call := service.Call{Audit: audit.Line{RequestID: model.NewRequestID(), Action: actions[method], Peer: from}}
	describeRequest(&call.Audit, req)
	_ = grpc.SetHeader(ctx, metadata.Pairs(requestIDHeader, string(call.Audit.RequestID))) // It fails only if the caller has gone.
	defer func() {
		if cause := recover(); cause != nil {
			s.deps.Log.Error("panic in an RPC", "method", method, "request_id", call.Audit.RequestID, "panic", cause, "stack", string(debug.Stack()))
			err = model.Errorf(model.Internal, "the broker hit a bug; its log has the details under this request's id")
		}
		err = s.conclude(path.Base(method), call, req, err, time.Since(began))
	}()

	if call.Audit.Action == "" {
		return model.Errorf(model.Internal, "%s has no access rule, so nobody may call it", method)
	}
	if call.Caller, err = s.deps.Verifier.Verify(ctx, creds); err != nil {
		return err
	}
	call.Audit.Principal, call.Audit.Pod, call.Audit.PodUID = call.Caller.Principal, call.Caller.Pod.Name, call.Caller.Pod.UID
	if err := s.limiter.admit(call.Caller, costOf(call.Audit.Action)); err != nil {
		return err
	}
	if size := proto.Size(req); size > maxRequestBytes {
		return model.Errorf(model.InvalidRequest, "the request is %d bytes, and the limit is %d (1 MiB): split it", size, maxRequestBytes)
	}
	return handle(context.WithValue(ctx, callKey{}, call))
}

// conclude accounts for a finished call, and returns its status.
func (s *Server) conclude(method string, call service.Call, req proto.Message, err error, took time.Duration) error {
	id := call.Audit.RequestID
	if err == nil {
		s.deps.Observer.RPC(method, codes.OK, "", took)
		s.deps.Log.Debug("call served", "method", method, "request_id", id, "principal", call.Caller.Principal, "took", took)
		return nil
	}
	cause := model.AsError(err)
	// A stream that ends because the broker stops was not refused.
	if _, recorded := errors.AsType[everyTargetFailed](err); !recorded && !errors.Is(err, errStopping) {
		call.Audit.Targets = describeTargets(req, call.Caller.Principal != "")
		s.deps.Audit.Refusal(call.Audit, cause)
	}
	if call.Caller.Principal != "" && cause.Reason != model.Internal {
		s.deps.Service.NoteFailure(call, cause.Reason)
	}
	st := toStatus(cause, id)
	s.deps.Observer.RPC(method, st.Code(), cause.Reason, took)
	s.deps.Log.Info("call failed", "method", method, "request_id", id, "principal", call.Caller.Principal, "reason", cause.Reason, "error", cause.Message)
	return st.Err()
}

// presented returns the call's credentials, and its peer's address.
func presented(ctx context.Context) (creds authn.Credentials, from string) {
	creds.Authorization = metadata.ValueFromIncomingContext(ctx, "authorization")
	p, ok := peer.FromContext(ctx)
	if !ok {
		return creds, ""
	}
	if info, ok := p.AuthInfo.(credentials.TLSInfo); ok {
		creds.Certificates = info.State.PeerCertificates
	}
	if addr, err := netip.ParseAddrPort(p.Addr.String()); err == nil {
		creds.Source = addr.Addr().Unmap().WithZone("")
	}
	return creds, p.Addr.String()
}

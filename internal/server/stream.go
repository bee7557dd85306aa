package server

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/tgbroker/tgbroker/internal/model"
	pb "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

var errStopping = model.Errorf(model.NotActive, "this broker is stopping; call again")

// interceptStream admits a stream as a unary call is admitted. It reads the
// request first, so that a refusal's audit line can say what was asked.
func (s *Server) interceptStream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if isPublic(info.FullMethod) {
		return handler(srv, stream)
	}
	req := &pb.WatchRequest{} // The API's only stream.
	if err := stream.RecvMsg(req); err != nil {
		return err
	}
	admitting, admitted := context.WithTimeout(stream.Context(), patience(stream.Context()))
	defer admitted()
	return s.serve(admitting, info.FullMethod, req, func(ctx context.Context) error {
		call := callOf(ctx)
		admitted()
		closeStream, err := s.limiter.openStream(call.Caller)
		if err != nil {
			return err
		}
		defer closeStream()
		ctx, cancel := context.WithCancel(context.WithValue(stream.Context(), callKey{}, call))
		defer cancel()
		defer context.AfterFunc(s.stopping, cancel)()
		if err = handler(srv, admittedStream{stream, ctx, req}); s.stopping.Err() != nil {
			return errStopping
		}
		return err
	})
}

// admittedStream gives a handler its verified call, and the request that has been read already.
type admittedStream struct {
	grpc.ServerStream
	ctx     context.Context
	request proto.Message
}

func (s admittedStream) Context() context.Context { return s.ctx }

func (s admittedStream) RecvMsg(into any) error {
	proto.Merge(into.(proto.Message), s.request)
	return nil
}

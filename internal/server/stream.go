package server

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	pb "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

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
	admitting, done := context.WithTimeout(stream.Context(), patience(stream.Context()))
	defer done()
	return s.serve(admitting, info.FullMethod, req, true, func(ctx context.Context) error {
		done()
		ending := admittedIn(ctx).tenure.ending
		// The stream's span is left out, or a group's shared poll would join it for good.
		ctx, cancel := context.WithCancel(context.WithValue(stream.Context(), admittedKey{}, admittedIn(ctx)))
		defer cancel()
		defer context.AfterFunc(ending, cancel)()
		err := handler(srv, admittedStream{stream, ctx, req})
		if ending.Err() != nil {
			return notServed{context.Cause(ending)}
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

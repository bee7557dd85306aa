package server

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tgbroker/tgbroker/internal/audit"
	"github.com/tgbroker/tgbroker/internal/authn"
	"github.com/tgbroker/tgbroker/internal/model"
	pb "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

// OpenDoor verifies everyone and observes nothing.
type OpenDoor struct{}

func (OpenDoor) Verify(context.Context, authn.Credentials) (model.Caller, error) {
	return model.Caller{Principal: "token:any"}, nil
}
func (OpenDoor) RPC(string, codes.Code, model.Reason, time.Duration) {}

func TestAnRPCWithoutAnAccessRuleIsRefused(t *testing.T) {
	log := slog.New(slog.DiscardHandler)
	s := New(Deps{Verifier: OpenDoor{}, Observer: OpenDoor{}, Audit: audit.New(t.Output(), nil, log), Log: log}, Limits{RequestsPerSecond: 1, RequestBurst: 1})
	err := s.serve(t.Context(), "/tgbroker.v1.BrokerService/New", &pb.WhoAmIRequest{}, false, func(context.Context) error {
		t.Error("the handler ran")
		return nil
	})
	if err == nil {
		t.Error("the call succeeded")
	}
}

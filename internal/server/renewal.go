package server

import (
	"google.golang.org/protobuf/proto"

	"github.com/tgbroker/tgbroker/internal/service"
	pb "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

// noteRefusedRenewal is given the request of a verified caller that is over a limit. If that
// would have renewed leases, their holder still calls, and so its healthy targets must stay.
func noteRefusedRenewal(svc *service.Service, call service.Call, request proto.Message) {
	switch req := request.(type) {
	case *pb.RenewRequest:
		if group, err := parseGroup(req.GetTargetGroup()); err == nil {
			svc.NoteRenewal(call, service.Write{Group: group, Instance: req.GetInstance()})
		}
	case *pb.SyncRequest:
		if w, err := parseSync(req); err == nil {
			svc.NoteRenewal(call, w)
		}
	case *pb.RegisterRequest:
		if w, err := parseWrite(req); err == nil {
			svc.NoteRegistration(call, w)
		}
	}
}

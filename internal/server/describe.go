package server

import (
	"fmt"
	"net"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/tgbroker/tgbroker/internal/audit"
	"github.com/tgbroker/tgbroker/internal/model"
	pb "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

const (
	maxAuditedText = 300
	// Anyone can be refused, so strangers get little room in the audit log.
	maxAuditedTargetsOfStranger = 10
)

// describeRequest copies into the line what the request says of itself, unchecked but clipped.
func describeRequest(line *audit.Line, req proto.Message) {
	if r, ok := req.(interface{ GetTargetGroup() string }); ok {
		line.TargetGroup = model.Clip(r.GetTargetGroup(), maxAuditedText)
	}
	if r, ok := req.(holderRequest); ok {
		line.Instance, line.Note, line.DryRun = model.Clip(r.GetInstance(), maxInstanceBytes), model.Clip(r.GetNote(), maxNoteBytes), r.GetValidateOnly()
	}
	switch r := req.(type) {
	case *pb.DeregisterRequest:
		if r.GetEvict() {
			line.Action = audit.Evict
		}
	case *pb.RenewRequest:
		line.Instance, line.Note = model.Clip(r.GetInstance(), maxInstanceBytes), model.Clip(r.GetNote(), maxNoteBytes)
	case *pb.ListTargetGroupsRequest:
		line.TargetGroup = model.Clip(r.GetAccount()+"/"+r.GetRegion()+"/*", maxAuditedText)
	}
}

// describeTargets returns the targets of a refused request as the caller wrote them.
func describeTargets(req proto.Message, verified bool) (texts []string) {
	r, ok := req.(interface{ GetTargets() []*pb.Target })
	if !ok {
		return nil
	}
	limit := maxAuditedTargetsOfStranger
	if verified {
		limit = maxTargets
	}
	for i, target := range r.GetTargets() {
		if i == limit {
			return append(texts, fmt.Sprintf("and %d more", len(r.GetTargets())-limit))
		}
		text := model.Clip(target.GetId(), maxAuditedText)
		if target.GetPort() != 0 {
			text = net.JoinHostPort(text, strconv.Itoa(int(target.GetPort())))
		}
		texts = append(texts, text)
	}
	return texts
}

package service

import (
	"context"
	"time"

	"github.com/tgbroker/tgbroker/internal/authz"
	"github.com/tgbroker/tgbroker/internal/model"
)

// Renewal is what a holder has in a group.
type Renewal struct {
	Targets []TargetStatus
	// NoHealthyTarget is true if the last read showed none in the whole group.
	NoHealthyTarget bool
	HealthyGrace    time.Duration
}

// NoteRenewal records that the holder of w has asked to keep all its claims in the group, whatever the answer will be.
func (s *Service) NoteRenewal(call Call, w Write) {
	if !w.DryRun {
		s.targets.NoteRenewal(w.Group, call.Caller.Holder(w.Instance))
	}
}

// NoteRegistration is like NoteRenewal, for w.Targets alone.
func (s *Service) NoteRegistration(call Call, w Write) {
	if !w.DryRun {
		s.targets.NoteRegistration(w.Group, call.Caller.Holder(w.Instance), w.Targets)
	}
}

// Renew extends the holder's leases that a grant still covers, and returns all
// its targets in the group. It works from what the broker already knows, so it
// goes on through an outage of AWS or of the store.
func (s *Service) Renew(ctx context.Context, call Call, ref model.GroupRef, instance string) (Renewal, error) {
	holder := call.Caller.Holder(instance)
	s.targets.NoteRenewal(ref, holder)
	renewer, err := s.authorizer.AuthorizeRenewer(call.Caller, ref)
	if err != nil {
		return Renewal{}, err
	}
	for _, group := range s.targets.StoredGroups(ref) {
		own := s.targets.Own(group.ARN, holder)
		if len(own) == 0 {
			continue
		}
		if !s.directory.Deleted(group.ARN) {
			return s.renew(ctx, renewer, group.ARN, own)
		}
		if !ref.ByName() {
			return Renewal{}, model.GroupNotFound(ref)
		}
	}
	if s.directory.Deleted(ref) && renewer.MayLearnOfDeletion(ref) {
		return Renewal{}, model.GroupNotFound(ref)
	}
	return Renewal{}, nil
}

// renew is given records that each have the holder's claim alone.
func (s *Service) renew(ctx context.Context, renewer authz.Renewer, group model.GroupRef, own []model.Record) (Renewal, error) {
	coverage := renewer.Coverage(ctx, group)
	held := make([]model.Target, len(own))
	var covered []model.Record
	for i, record := range own {
		held[i] = record.Target
		if !coverage.Denies(record.Target, record.Claims[0]) {
			covered = append(covered, record)
		}
	}
	if len(covered) == 0 {
		if err := renewer.Denial(ctx, group, own[0].Target, own[0].Claims[0]); err != nil {
			return Renewal{}, err
		}
	}
	s.targets.Renew(group, covered)

	view := s.directory.LastViewOf(group, held)
	hasBeenRead := !view.ReadAt.IsZero()
	statuses := make([]TargetStatus, len(own))
	for i, record := range own {
		statuses[i] = statusOf(group, record.Target, view, record, coverage, s.drains)
		if !hasBeenRead && !view.Has(record.Target) {
			statuses[i].Health = model.Health{}
		}
	}
	return Renewal{Targets: statuses, NoHealthyTarget: hasBeenRead && !view.AnyHealthy, HealthyGrace: s.targets.HealthyGrace()}, nil
}

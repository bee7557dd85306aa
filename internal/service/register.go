package service

import (
	"context"

	"github.com/tgbroker/tgbroker/internal/model"
	"github.com/tgbroker/tgbroker/internal/policy"
)

// Register claims the targets for the caller and registers them.
func (s *Service) Register(ctx context.Context, call Call, w Write) (Reply, error) {
	s.NoteRegistration(call, w)
	rs := newResultSet(call, w)
	err := s.register(ctx, rs)
	if rs.nameWasStale(err) {
		rs = newResultSet(call, w)
		err = s.register(ctx, rs)
	}
	if err != nil {
		return Reply{}, err
	}
	return s.auditAndReply(rs), nil
}

func (s *Service) register(ctx context.Context, rs *resultSet) error {
	decision, err := s.authorizer.Authorize(ctx, rs.authzRequest(policy.Register))
	if err != nil {
		return err
	}
	rs.setDecision(decision)
	selected, err := rs.selectRegistrable(decision.Group)
	if err != nil {
		return err
	}
	return s.registerSelected(ctx, rs, decision.Group, selected)
}

func (s *Service) registerSelected(ctx context.Context, rs *resultSet, group model.Group, selected selection) error {
	if len(selected) == 0 {
		return nil
	}
	results, err := s.targets.Register(ctx, rs.targetsRequest(group, selected))
	if err != nil {
		return err
	}
	rs.setResults(selected, results)
	return nil
}

// selectRegistrable fails the targets that the group could never hold, and returns those that have not failed.
func (rs *resultSet) selectRegistrable(group model.Group) (selection, error) {
	selected := selection{}
	firstIndex := map[model.Target]int{}
	for i := range rs.Targets {
		spec := rs.resolved(group, i)
		first, repeated := firstIndex[spec.Target]
		if !repeated {
			firstIndex[spec.Target] = i
		}
		if repeated && (rs.Targets[first].Placement != spec.Placement || rs.Targets[first].ZoneID != spec.ZoneID) {
			return nil, model.Errorf(model.InvalidRequest,
				"targets[%d] and targets[%d] are both %s, but differ in availability_zone, zone_id or quic_server_id: keep one", first, i, spec.Target)
		}
		if rs.results[i].Err != nil {
			continue
		}
		if err := group.AdmitsPlacement(spec); err != nil {
			rs.results[i] = model.FailedResult(spec, err)
			continue
		}
		selected[i] = spec
	}
	return selected, nil
}

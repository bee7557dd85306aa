package service

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/tgbroker/tgbroker/internal/model"
	"github.com/tgbroker/tgbroker/internal/policy"
)

// tagWindow is how many groups are judged at once, so that their tags are read
// in bulk and yet a small page does not pay for a whole account.
const tagWindow = 100

// ListTargetGroups returns a page of the lane's groups that the caller may list, by name.
func (s *Service) ListTargetGroups(ctx context.Context, call Call, lane model.Lane, page Page[string]) (visible []model.GroupFacts, more bool, err error) {
	scope := s.access.policy.Load().ConsiderLane(call.Caller, policy.List, lane)
	if _, err := scope.Check(nil); err != nil {
		return nil, false, err
	}
	if err := s.access.accounts.Check(lane); err != nil {
		return nil, false, err
	}
	all, err := s.directory.All(ctx, lane)
	if err != nil {
		return nil, false, err
	}
	all = slices.DeleteFunc(slices.Clone(all), func(g model.GroupFacts) bool { return page.After != nil && g.ARN.Name <= *page.After })
	slices.SortFunc(all, func(a, b model.GroupFacts) int { return cmp.Compare(a.ARN.Name, b.ARN.Name) })
	for window := range slices.Chunk(all, tagWindow) {
		allowed, err := s.listable(ctx, scope, window)
		if err != nil {
			return nil, false, err
		}
		if visible = append(visible, allowed...); len(visible) > page.Size {
			return visible[:page.Size], true, nil
		}
	}
	return visible, false, nil
}

func (s *Service) listable(ctx context.Context, scope policy.Scope, candidates []model.GroupFacts) (allowed []model.GroupFacts, err error) {
	tags := make([]model.Tags, len(candidates))
	var reads errgroup.Group
	for i, group := range candidates {
		if scope.NeedsTags(group.ARN, nil) {
			reads.Go(func() (err error) {
				if tags[i], err = s.directory.Tags(ctx, group.ARN); model.IsGroupGone(err) {
					return nil
				}
				return err
			})
		}
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	for i, group := range candidates {
		if scope.On(group.ARN, tags[i]).Allows() {
			allowed = append(allowed, group)
		}
	}
	return allowed, nil
}

// GetTargetGroup returns the group to a caller who may register in it or list it.
func (s *Service) GetTargetGroup(ctx context.Context, call Call, ref model.GroupRef) (model.Group, error) {
	l, err := s.access.decide(ctx, question{caller: call.Caller, action: policy.Register, group: ref})
	if model.HasReason(err, model.PolicyDenied) {
		if listable, listErr := s.access.decide(ctx, question{caller: call.Caller, action: policy.List, group: ref}); !model.HasReason(listErr, model.PolicyDenied) {
			l, err = listable, listErr
		}
	}
	return l.group, err
}

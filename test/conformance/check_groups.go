package main

import (
	"context"
	"errors"
	"strings"

	"github.com/tgbroker/tgbroker/internal/model"
)

func (s *suite) checkGroupID(context.Context) result {
	current := s.groups[replacedGroup]
	if len(current.ID) != model.GroupIDLength || strings.Trim(current.ID, "0123456789abcdef") != "" {
		return differed("The ARN is %s.", current)
	}
	if current == s.deletedGroup {
		return differed("The new group has the old one's ARN.")
	}
	return held()
}

// awaitGroupGone waits for the broker to conclude from the call that the group does not exist.
func (s *suite) awaitGroupGone(ctx context.Context, call func() error) error {
	return s.await(ctx, func() error {
		err := call()
		switch {
		case err == nil:
			return errors.New("it succeeded")
		case model.IsGroupGone(err):
			return nil
		}
		return err
	})
}

func (s *suite) checkDeletedGroup(ctx context.Context) result {
	gone, someone := s.deletedGroup, target("10.213.1.30", "")
	calls := []struct {
		name string
		make func() error
	}{
		{"DescribeTargetGroups", func() error { return errorOf(s.broker.Group(ctx, gone)) }},
		{"DescribeTargetHealth", func() error { return errorOf(s.broker.Health(ctx, gone)) }},
		{"DescribeTags", func() error { return errorOf(s.broker.Tags(ctx, []model.GroupRef{gone})) }},
		{"RegisterTargets", func() error { return s.writeAs(ctx, s.broker, gone, model.Add, someone) }},
		{"DeregisterTargets", func() error { return s.writeAs(ctx, s.broker, gone, model.Remove, someone) }},
	}
	for _, call := range calls {
		if err := s.awaitGroupGone(ctx, call.make); err != nil {
			return unexpected(call.name, err)
		}
	}
	return held()
}

func errorOf[T any](_ T, err error) error { return err }

// The broker also asks for the tags of a group with this id, to tell a missing group from a missing permission.
func (s *suite) checkUnknownGroup(ctx context.Context) result {
	unknown := model.GroupRef{Lane: s.lane, Name: s.run.name("unknown"), ID: strings.Repeat("0", model.GroupIDLength)}
	_, err := s.broker.Tags(ctx, []model.GroupRef{s.groups[mainGroup], unknown})
	if !model.IsGroupGone(err) {
		return unexpected("The read", err)
	}
	return held()
}

// checkForeignGroup only reads, and the ARN has the run's own name and id, so it can be nobody's.
func (s *suite) checkForeignGroup(ctx context.Context) result {
	foreign := s.groups[mainGroup]
	foreign.Account = "000000000000"
	_, err := s.broker.Health(ctx, foreign)
	if !model.HasReason(err, model.TargetGroupNotFound) || model.IsGroupGone(err) {
		return unexpectedForRole("Reading its targets", err)
	}
	return held()
}

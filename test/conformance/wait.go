package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/aws/smithy-go"

	"github.com/tgbroker/tgbroker/internal/backoff"
)

// pollInterval is a second, unless the user's patience is very short.
func (o options) pollInterval() time.Duration { return min(time.Second, o.patience/10) }

// await repeats the attempt until it succeeds or the user's patience ends, and returns its last error.
func (s *suite) await(ctx context.Context, attempt func() error) error {
	return s.repeat(ctx, s.patience, anyError, attempt)
}

// repeat makes the attempt again, for that long at most, while it fails with an error that may pass.
func (s *suite) repeat(ctx context.Context, limit time.Duration, mayPass func(error) bool, attempt func() error) error {
	deadline := time.Now().Add(limit)
	for {
		err := attempt()
		if err == nil || !mayPass(err) || time.Now().After(deadline) {
			return err
		}
		if !backoff.Sleep(ctx, s.pollInterval()) {
			return ctx.Err()
		}
	}
}

func anyError(error) bool { return true }

// codeOf returns AWS's error code in an error of the SDK, or nothing.
func codeOf(err error) string {
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		return refusal.ErrorCode()
	}
	return ""
}

// isNotFound reports whether AWS said that it has no such resource.
func isNotFound(err error) bool {
	return strings.HasSuffix(codeOf(err), "NotFound") || codeOf(err) == "NoSuchEntity"
}

// isNotKnownYet reports whether a call may have failed because a resource that it names is too new.
func isNotKnownYet(err error) bool {
	switch codeOf(err) {
	case "InvalidSubnet", "InvalidSecurityGroup":
		return true
	case "ValidationError", "InvalidConfigurationRequest":
		return strings.Contains(err.Error(), "not found") || strings.Contains(err.Error(), "not exist") || strings.Contains(err.Error(), "not valid")
	default:
		return isNotFound(err)
	}
}

// create makes one call of the set-up, and repeats it while AWS does not know yet of what it refers to.
// A signal does not cut a call short, so the id of what it has created is not lost.
func create[Input, Output, Options any](ctx context.Context, s *suite, call func(context.Context, *Input, ...func(*Options)) (*Output, error), input *Input) (*Output, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	var output *Output
	err := s.repeat(ctx, s.patience, isNotKnownYet, func() (err error) {
		output, err = call(context.WithoutCancel(ctx), input)
		s.lastCreation = time.Now()
		return err
	})
	return output, err
}

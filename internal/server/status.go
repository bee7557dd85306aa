package server

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tgbroker/tgbroker/internal/model"
)

const errorDomain = "tgbroker"

func codeOf(reason model.Reason) codes.Code {
	switch reason {
	case model.InvalidRequest, model.TargetRefused, model.RuleRefused:
		return codes.InvalidArgument
	case model.CallerUnverified:
		return codes.Unauthenticated
	case model.PolicyDenied:
		return codes.PermissionDenied
	case model.AccountNotConfigured, model.AssumeRoleDenied, model.RolePermissionDenied, model.ClaimEvicted, model.SecurityGroupUnclear:
		return codes.FailedPrecondition
	case model.TargetGroupNotFound:
		return codes.NotFound
	case model.TargetQuotaExceeded, model.RuleQuotaExceeded, model.RateLimited:
		return codes.ResourceExhausted
	case model.STSUnreachable, model.ELBUnreachable, model.IssuerUnreachable,
		model.BrokerCredentialsMissing, model.StoreUnavailable, model.NotActive, model.OutcomeUnknown:
		return codes.Unavailable
	case model.Internal:
	}
	return codes.Internal
}

// toStatus puts the reason and the request id in the message too, since that is
// all that many clients show.
func toStatus(err *model.Error, id model.RequestID) *status.Status {
	st := status.New(codeOf(err.Reason), fmt.Sprintf("%s: %s (request %s)", err.Reason, strings.ToValidUTF8(err.Message, ""), id))
	info := &errdetails.ErrorInfo{Reason: string(err.Reason), Domain: errorDomain, Metadata: map[string]string{"request_id": string(id)}}
	if err.AWSRequestID != "" {
		info.Metadata["aws_request_id"] = string(err.AWSRequestID)
	}
	details := []protoadapt.MessageV1{info, &errdetails.RequestInfo{RequestId: string(id)}}
	if err.RetryAfter > 0 {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(err.RetryAfter)})
	}
	if detailed, err := st.WithDetails(details...); err == nil {
		return detailed
	}
	return st
}

// everyTargetFailed is the failure of a call whose results are on record already.
type everyTargetFailed struct{ cause *model.Error }

func (e everyTargetFailed) Error() string { return e.cause.Message }

func (e everyTargetFailed) Unwrap() error { return e.cause }

func failIfAllFailed(results []model.Result) error {
	return failIfAll("target", results, func(r model.Result) (fmt.Stringer, *model.Error) { return r.Target.Target, r.Err })
}

// failIfAll picks the first failure that is worth a retry, else the first, if every result is one.
func failIfAll[Result any](noun string, results []Result, read func(Result) (subject fmt.Stringer, failure *model.Error)) error {
	failures := each(results, func(r Result) *model.Error {
		_, failure := read(r)
		return failure
	})
	if len(failures) == 0 || slices.Contains(failures, nil) {
		return nil
	}
	subject, failure := read(results[max(0, slices.IndexFunc(failures, func(e *model.Error) bool { return e.Reason.Retryable() }))])
	cause := *failure
	if len(results) == 1 {
		cause.Message = fmt.Sprintf("the 1 %s failed; %s: %s", noun, subject, cause.Message)
	} else {
		cause.Message = fmt.Sprintf("all %d %ss failed; %s: %s", len(results), noun, subject, cause.Message)
	}
	return everyTargetFailed{&cause}
}

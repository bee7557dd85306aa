package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/tgbroker/tgbroker/internal/model"
)

// check tries one assumption. It uses addresses and ports of its own, so that it depends on no other check.
type check struct {
	name       string
	assumption string
	run        func(*suite, context.Context) result
}

type outcome string

const (
	outcomeHeld     outcome = "held"
	outcomeDiffered outcome = "differed"
	// outcomeObserved is for a question to which the broker can take any answer.
	outcomeObserved   outcome = "observed"
	outcomeNotChecked outcome = "not checked"
)

type result struct {
	outcome outcome
	// detail is what was seen, or why nothing was. It may be empty if the assumption held.
	detail string
	// broke marks a check that an error kept from being made.
	broke bool
}

func held() result { return result{outcome: outcomeHeld} }

func heldWith(format string, args ...any) result {
	return result{outcome: outcomeHeld, detail: fmt.Sprintf(format, args...)}
}

func differed(format string, args ...any) result {
	return result{outcome: outcomeDiffered, detail: fmt.Sprintf(format, args...)}
}

func observed(format string, args ...any) result {
	return result{outcome: outcomeObserved, detail: fmt.Sprintf(format, args...)}
}

func notChecked(why string) result { return result{outcome: outcomeNotChecked, detail: why} }

// broken is for a failure in a step that only prepares for the check.
func broken(err error) result {
	return result{outcome: outcomeNotChecked, detail: "An error got in the way: " + err.Error(), broke: true}
}

// unexpected is for a call of the user's that did not end as assumed. err may be nil.
func unexpected(call string, err error) result {
	if isDenial(err) {
		return broken(err) // The user's permissions say nothing of AWS.
	}
	return unexpectedForRole(call, err)
}

// unexpectedForRole is like unexpected, for a call whose permissions are part of the assumption.
func unexpectedForRole(call string, err error) result {
	switch {
	case err == nil:
		return differed("%s succeeded.", call)
	case isPassingFault(err) || isRefusalOfCredentials(err) || errors.Is(err, context.Canceled):
		return broken(err)
	}
	if classified, ok := errors.AsType[*model.Error](err); ok {
		return differed("%s failed, which the broker reads as %s: %s", call, classified.Reason, classified.Cause())
	}
	return differed("%s: %v", call, err)
}

// isPassingFault reports whether the broker takes the error for throttling, a fault of AWS's or one of the network.
func isPassingFault(err error) bool {
	return model.HasReason(err, model.RateLimited) || model.HasReason(err, model.ELBUnreachable) || model.HasReason(err, model.STSUnreachable)
}

func isDenial(err error) bool { return model.HasReason(err, model.RolePermissionDenied) }

func isRefusalOfCredentials(err error) bool {
	return model.HasReason(err, model.BrokerCredentialsMissing)
}

// failsAs reports whether the broker classifies the error as that kind.
func failsAs(err error, kind model.FailureKind) bool {
	return err != nil && model.AsFailure(err).Kind == kind
}

// tally is the results of a run.
type tally []result

func (s *suite) runChecks(ctx context.Context, checks []check) (results tally) {
	for _, c := range checks {
		r := c.run(s, ctx)
		if ctx.Err() != nil {
			break // A check that was cut short has shown nothing.
		}
		s.out.printf("%-12s %s: %s", r.outcome, c.name, c.assumption)
		if r.detail != "" {
			s.out.printf("%12s %s", "", strings.ReplaceAll(r.detail, "\n", " "))
		}
		results = append(results, r)
	}
	return results
}

func (t tally) String() string {
	count := map[outcome]int{}
	for _, r := range t {
		count[r.outcome]++
	}
	return fmt.Sprintf("%d held, %d differed, %d observed, %d not checked.", count[outcomeHeld], count[outcomeDiffered], count[outcomeObserved], count[outcomeNotChecked])
}

func (t tally) exitCode() exitCode {
	code := exitOK
	for _, r := range t {
		if r.outcome == outcomeDiffered {
			return exitDiffered
		}
		if r.broke {
			code = exitUnfinished
		}
	}
	return code
}

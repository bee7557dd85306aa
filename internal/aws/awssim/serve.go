package awssim

import (
	"context"
	"time"
)

var handlers = map[Action]func(*Sim, *request) (document, *Refusal){
	AssumeRole:           (*Sim).assumeRole,
	GetCallerIdentity:    (*Sim).getCallerIdentity,
	RegisterTargets:      (*Sim).registerTargets,
	DeregisterTargets:    (*Sim).deregisterTargets,
	DescribeTargetHealth: (*Sim).describeTargetHealth,
	DescribeTargetGroups: (*Sim).describeTargetGroups,
	DescribeTags:         (*Sim).describeTags,
	DescribeSubnets:      (*Sim).describeSubnets,

	DecodeAuthorizationMessage:    (*Sim).decodeAuthorizationMessage,
	GetWebIdentityToken:           (*Sim).getWebIdentityToken,
	DescribeLoadBalancers:         (*Sim).describeLoadBalancers,
	DescribeTargetGroupAttributes: (*Sim).describeTargetGroupAttributes,
	DescribeNetworkInterfaces:     (*Sim).describeNetworkInterfaces,
	DescribeSecurityGroupRules:    (*Sim).describeSecurityGroupRules,
	GetManagedPrefixListEntries:   (*Sim).getManagedPrefixListEntries,
	DescribeSecurityGroups:        (*Sim).describeSecurityGroups,
	AuthorizeIngress:              (*Sim).authorizeIngress,
	RevokeIngress:                 (*Sim).revokeIngress,
}

// serve takes a call from arrival to its reply. False means that there is none,
// and that the connection must be dropped.
func (s *Sim) serve(ctx context.Context, r *request) (reply, bool) {
	answer, answered := s.serveWithFaults(ctx, r, s.admit(r))
	s.lock()
	defer s.mu.Unlock()
	r.Open, r.Answered = false, answered
	if answered {
		r.Code = answer.code()
	}
	return answer, answered
}

func (s *Sim) admit(r *request) faultPlan {
	r.Time = s.lock()
	defer s.mu.Unlock()
	if r.rejected == nil {
		r.rejected = s.authenticate(r)
	}
	if r.Action == AssumeRole {
		r.Account = accountOf(r.AssumeRole.RoleARN)
	}
	s.record(r.Call)
	return s.planFaults(r)
}

func (s *Sim) serveWithFaults(ctx context.Context, r *request, f faultPlan) (reply, bool) {
	if f.latency > 0 && !s.wait(ctx, time.After(f.latency), nil) {
		return reply{}, false
	}
	switch f.fault.Effect {
	case Hang:
		s.wait(ctx, nil, f.released)
		return reply{}, false
	case Drop:
		return reply{}, false
	case ApplyThenHang, ApplyThenDrop:
		answer := s.applyNow(r)
		f.by.markStruck()
		return answer, f.fault.Effect == ApplyThenHang && s.wait(ctx, nil, f.released)
	case ApplyLate:
		return s.awaitLanding(ctx, f.late)
	case EmptyBody:
		return reply{}, true
	case NonXMLBody:
		return reply{raw: []byte("Welcome to the network. Please sign in.\n")}, true
	default:
		if f.fault.refuses() {
			return reply{refusal: &f.fault.Refuse}, true
		}
		return s.applyNow(r), true
	}
}

// wait blocks until a timer or an event, either of which may be nil. It returns
// false if the client left or the simulator was closed first.
func (s *Sim) wait(ctx context.Context, timer <-chan time.Time, event <-chan struct{}) bool {
	select {
	case <-timer:
		return true
	case <-event:
		return true
	case <-ctx.Done():
		return false
	case <-s.closed:
		return false
	}
}

func (s *Sim) applyNow(r *request) reply {
	now := s.lock()
	defer s.mu.Unlock()
	return s.apply(r, now)
}

// apply handles a call as AWS does when nothing is broken.
func (s *Sim) apply(r *request, now time.Time) reply {
	r.now = now
	result, refusal := s.dispatch(r)
	answer := reply{result: result, refusal: refusal}
	r.Code = answer.code()
	return answer
}

func (s *Sim) dispatch(r *request) (document, *Refusal) {
	if r.rejected != nil {
		return nil, r.rejected
	}
	handle, version := handlerOf(r.Action), r.form.Get("Version")
	if handle == nil || version != apiVersions[r.Service] {
		return nil, badRequest(InvalidAction, "Could not find operation %s for version %s", r.Action.operation(), version)
	}
	if refusal := s.throttle(r); refusal != nil {
		return nil, refusal
	}
	return handle(s, r)
}

package awssim

import (
	"cmp"
	"math"
	"net/http"
	"time"
)

// Limit is the size of a token bucket. Its zero value means AWS's default.
type Limit struct {
	Burst     int
	PerSecond float64
}

// Limits are the rate limits, each counted per calling account and region.
type Limits struct {
	Off          bool  // never throttle
	Registration Limit // RegisterTargets and DeregisterTargets together: 20, and 4 a second
	Account      Limit // all ELB calls, those two included: 40, and 10 a second
	STS          Limit // 600, and 600 a second
	EC2          Limit // 100, and 20 a second
}

type buckets struct{ registration, account, sts, ec2 bucket }

// bucket counts the tokens that are missing, so that its zero value is full.
type bucket struct {
	limit    Limit
	missing  float64
	refilled time.Time
}

func (b *bucket) refill(limit Limit, now time.Time) *bucket {
	b.missing = max(0, b.missing-now.Sub(b.refilled).Seconds()*limit.PerSecond)
	b.limit, b.refilled = limit, now
	return b
}

func (b *bucket) hasToken() bool {
	// A client that paces itself exactly must not lose to rounding.
	const rounding = 1e-6
	return b.missing+1 <= float64(b.limit.Burst)+rounding
}

func (b *bucket) spend(tokens int) {
	b.missing = min(b.missing+float64(tokens), float64(b.limit.Burst))
}

// bucketsFor returns the buckets that an action draws on, brought up to date.
func (s *Sim) bucketsFor(where scope, action Action, now time.Time) []*bucket {
	all, limits := &s.in(where).buckets, s.options.Limits
	switch {
	case action.service() == IAM:
		return nil
	case action == AssumeRole, action == GetCallerIdentity, action == DecodeAuthorizationMessage:
		return []*bucket{all.sts.refill(cmp.Or(limits.STS, Limit{600, 600}), now)}
	case action.service() == EC2:
		return []*bucket{all.ec2.refill(cmp.Or(limits.EC2, Limit{100, 20}), now)}
	default:
		drawn := []*bucket{all.account.refill(cmp.Or(limits.Account, Limit{40, 10}), now)}
		if action.isWrite() {
			drawn = append(drawn, all.registration.refill(cmp.Or(limits.Registration, Limit{20, 4}), now))
		}
		return drawn
	}
}

// throttle charges a call to its buckets, or refuses it and charges nothing.
func (s *Sim) throttle(r *request) *Refusal {
	if s.options.Limits.Off {
		return nil
	}
	drawn := s.bucketsFor(r.scope(), r.Action, r.now)
	for _, b := range drawn {
		if b.hasToken() {
			continue
		}
		if r.Service == EC2 {
			return &Refusal{http.StatusServiceUnavailable, RequestLimitExceeded, "Request limit exceeded."}
		}
		return badRequest(Throttling, "Rate exceeded")
	}
	for _, b := range drawn {
		b.spend(1)
	}
	return nil
}

// SpendTokens uses up the budget for that many calls of an action, as another
// tool in the same account and region would.
func (s *Sim) SpendTokens(account AccountID, region Region, action Action, calls int) {
	now := s.lock()
	defer s.mu.Unlock()
	for _, b := range s.bucketsFor(scope{account, region}, action, now) {
		b.spend(calls)
	}
}

// DrainBuckets empties both ELB buckets of an account and region.
func (s *Sim) DrainBuckets(account AccountID, region Region) {
	s.SpendTokens(account, region, RegisterTargets, math.MaxInt)
}

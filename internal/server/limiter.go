package server

import (
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"

	"github.com/tgbroker/tgbroker/internal/audit"
	"github.com/tgbroker/tgbroker/internal/model"
)

// maxTrackedCallers bounds memory. A caller that is forgotten starts with a full bucket.
const maxTrackedCallers = 200_000

// Limits hold for each principal and pod, whatever its instance, except that
// ConcurrentCalls holds for all together: once for calls, and once for streams.
type Limits struct {
	RequestsPerSecond float64
	RequestBurst      int
	Streams           int
	ConcurrentCalls   int
}

type limiter struct {
	leases Leases

	mu             sync.Mutex
	limits         Limits
	buckets        *simplelru.LRU[model.Holder, *rate.Limiter]
	calls, streams tally
}

func newLimiter(limits Limits, leases Leases) *limiter {
	buckets, _ := simplelru.NewLRU[model.Holder, *rate.Limiter](maxTrackedCallers, nil) // fails only for a size below 1
	return &limiter{leases: leases, limits: limits, buckets: buckets, calls: tally{each: map[model.Holder]int{}}, streams: tally{each: map[model.Holder]int{}}}
}

func (l *limiter) set(limits Limits) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if limits != l.limits {
		l.limits = limits
		l.buckets.Purge()
	}
}

// tally counts what is in progress.
type tally struct {
	total int
	each  map[model.Holder]int
}

func (l *limiter) tallyOf(kind rpcKind) *tally {
	if kind == streamRPC {
		return &l.streams
	}
	return &l.calls
}

// admit spends the caller's tokens and counts its call until leave, or fails with RateLimited.
// A Renew passes the limit on all callers' calls: it takes no time, and their load must not cost anyone a lease.
func (l *limiter) admit(caller model.Caller, action audit.Action, kind rpcKind) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	key, open := caller.Holder(""), l.tallyOf(kind)
	switch {
	case kind == streamRPC && open.each[key] >= l.limits.Streams:
		return rateLimited(caller, 5*time.Second,
			fmt.Sprintf("has %d streams open, which is its limit. Close some, watch several targets in one, or have limits.streams raised", open.each[key]))
	case kind == unaryRPC && open.each[key] >= 2*l.limits.RequestBurst:
		return rateLimited(caller, time.Second,
			fmt.Sprintf("has %d calls in progress, which is twice limits.requestBurst; nothing was done. Wait for some to end", open.each[key]))
	case open.total >= l.limits.ConcurrentCalls && action != audit.Renew:
		if action == audit.Register || action == audit.Sync || action == audit.Ingress {
			l.leases.NoteOverload() // These renew leases too.
		}
		return rateLimited(caller, time.Second,
			fmt.Sprintf("was turned away, as the broker is at limits.concurrentCalls, %d; nothing was done. Retry", open.total))
	}
	bucket, ok := l.buckets.Get(key)
	if !ok {
		l.forgetFullBuckets()
		bucket = rate.NewLimiter(rate.Limit(l.limits.RequestsPerSecond), l.limits.RequestBurst)
		l.buckets.Add(key, bucket)
	}
	cost := min(costOf(action), l.limits.RequestBurst)
	paid := bucket.AllowN(time.Now(), cost)
	if !paid {
		secondsShort := (float64(cost) - bucket.Tokens()) / l.limits.RequestsPerSecond
		return rateLimited(caller, time.Duration(secondsShort*float64(time.Second)),
			fmt.Sprintf("is over its limit of %v requests a second, with a burst of %d; nothing was done. "+
				"Slow down, send more targets in each request, or have limits.requestsPerSecond raised", l.limits.RequestsPerSecond, l.limits.RequestBurst))
	}
	open.total++
	open.each[key]++
	return nil
}

// forgetFullBuckets drops the least recently used buckets as long as they are full, since a new
// one would be the same. Otherwise every pod that has ever called would have one. l.mu is held.
func (l *limiter) forgetFullBuckets() {
	for {
		_, oldest, found := l.buckets.GetOldest()
		if !found || oldest.Tokens() < float64(l.limits.RequestBurst) {
			return
		}
		l.buckets.RemoveOldest()
	}
}

// rateLimited is the refusal whose message is the caller's principal, followed by what.
func rateLimited(caller model.Caller, retryAfter time.Duration, what string) error {
	err := model.Errorf(model.RateLimited, "%s %s", model.Clip(string(caller.Principal), 300), what)
	err.RetryAfter = max(time.Millisecond, retryAfter)
	return err
}

func (l *limiter) leave(caller model.Caller, kind rpcKind) {
	l.mu.Lock()
	defer l.mu.Unlock()
	key, open := caller.Holder(""), l.tallyOf(kind)
	open.total--
	open.each[key]--
	if open.each[key] == 0 {
		delete(open.each, key)
	}
}

func (l *limiter) openStreams() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.streams.total
}

package server

import (
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"

	"github.com/tgbroker/tgbroker/internal/model"
)

// maxTrackedCallers bounds memory. A caller that is forgotten starts with a full bucket.
const maxTrackedCallers = 200_000

// Limits hold for each principal and pod, whatever its instance.
type Limits struct {
	RequestsPerSecond float64
	RequestBurst      int
	Streams           int
}

type limiter struct {
	mu      sync.Mutex
	limits  Limits
	buckets *simplelru.LRU[model.Holder, *rate.Limiter]
	streams map[model.Holder]int
}

func newLimiter(limits Limits) *limiter {
	buckets, _ := simplelru.NewLRU[model.Holder, *rate.Limiter](maxTrackedCallers, nil) // fails only for a size below 1
	return &limiter{limits: limits, buckets: buckets, streams: map[model.Holder]int{}}
}

func (l *limiter) set(limits Limits) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if limits != l.limits {
		l.limits = limits
		l.buckets.Purge()
	}
}

// admit spends the caller's tokens, or fails with RateLimited.
func (l *limiter) admit(caller model.Caller, cost int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	key := caller.Holder("")
	bucket, ok := l.buckets.Get(key)
	if !ok {
		bucket = rate.NewLimiter(rate.Limit(l.limits.RequestsPerSecond), l.limits.RequestBurst)
		l.buckets.Add(key, bucket)
	}
	if cost = min(cost, l.limits.RequestBurst); bucket.AllowN(time.Now(), cost) {
		return nil
	}
	err := model.Errorf(model.RateLimited, "%s is over its limit of %v requests a second, with a burst of %d; nothing was done. "+
		"Slow down, send more targets in each request, or have limits.requestsPerSecond raised",
		model.Clip(string(caller.Principal), 300), l.limits.RequestsPerSecond, l.limits.RequestBurst)
	err.RetryAfter = max(time.Millisecond, time.Duration((float64(cost)-bucket.Tokens())/l.limits.RequestsPerSecond*float64(time.Second)))
	return err
}

// openStream counts one of the caller's streams until closeIt, or fails with RateLimited.
func (l *limiter) openStream(caller model.Caller) (closeIt func(), err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	key := caller.Holder("")
	if l.streams[key] >= l.limits.Streams {
		err := model.Errorf(model.RateLimited, "%s has %d streams open, which is its limit. Close some, watch several targets in one, or have limits.streams raised",
			model.Clip(string(caller.Principal), 300), l.streams[key])
		err.RetryAfter = 5 * time.Second
		return nil, err
	}
	l.streams[key]++
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.streams[key]--; l.streams[key] == 0 {
			delete(l.streams, key)
		}
	}, nil
}

func (l *limiter) openStreams() (total int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, count := range l.streams {
		total += count
	}
	return total
}

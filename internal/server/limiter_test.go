package server

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tgbroker/tgbroker/internal/audit"
	"github.com/tgbroker/tgbroker/internal/model"
)

func TestTheLimiterForgetsOnlyCallersWhoseBucketsAreFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLimiter(Limits{RequestsPerSecond: 1, RequestBurst: 1, ConcurrentCalls: 1}, OpenDoor{})
		call := func(pod int) error {
			caller := model.Caller{Principal: "blue:web", Pod: model.Pod{UID: fmt.Sprint(pod)}}
			err := l.admit(caller, audit.Renew, unaryRPC)
			if err == nil {
				l.leave(caller, unaryRPC)
			}
			return err
		}
		for pod := range 1000 {
			time.Sleep(100 * time.Millisecond)
			if err := call(pod); err != nil {
				t.Fatal(err)
			}
		}
		if kept := l.buckets.Len(); kept > 11 {
			t.Errorf("%d buckets are kept, though only the last second's 10 callers owe anything", kept)
		}
		if err := call(991); !model.HasReason(err, model.RateLimited) {
			t.Errorf("a caller's second call within a second gave %v", err)
		}
	})
}

package controller

import (
	"context"
	"errors"
	"log/slog"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// slowLease is a Lease whose read takes a second, and then fails.
type slowLease struct{ resourcelock.Interface }

func (slowLease) Identity() string { return "a" }
func (slowLease) Describe() string { return "shop/lease" }

func (slowLease) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	select {
	case <-ctx.Done():
		return nil, nil, &url.Error{Op: "Get", URL: "https://127.0.0.1/lease", Err: ctx.Err()}
	case <-time.After(time.Second):
		return nil, nil, errors.New("forbidden")
	}
}

func TestALeaseCallIsLoggedAsAnErrorUnlessAStopEndedIt(t *testing.T) {
	for stopAfter, wantError := range map[time.Duration]bool{time.Second / 2: false, 2 * time.Second: true} {
		synctest.Test(t, func(t *testing.T) {
			var lines strings.Builder
			log := logr.FromSlogHandler(quietStop{slog.NewTextHandler(&lines, nil)})
			ctx, stop := context.WithCancel(logr.NewContext(t.Context(), log))
			defer stop()
			time.AfterFunc(stopAfter, stop)
			leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
				Lock: slowLease{}, LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second,
				Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) {}, OnStoppedLeading: func() {}},
			})
			if strings.Contains(lines.String(), "level=ERROR") != wantError {
				t.Errorf("a stop after %s: want an error: %t, got\n%s", stopAfter, wantError, &lines)
			}
		})
	}
}

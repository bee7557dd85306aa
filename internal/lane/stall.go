package lane

import (
	"context"
	"runtime/debug"
	"time"

	"github.com/tgbroker/tgbroker/internal/hop"
	"github.com/tgbroker/tgbroker/internal/model"
)

// slowCall is the age at which a call is to blame for anyone's wait.
const slowCall = time.Second

// callLog knows what a lane is waiting for. Its owner's lock guards it.
type callLog struct {
	running    map[*runningCall]struct{}
	lastAnswer time.Time
	// outage is the last failure to get an answer, unless one has come since.
	outage      *model.Error
	outageAt    time.Time
	throttledAt time.Time
}

type runningCall struct {
	probe hop.Probe
	about model.GroupRef
	// blocksAll marks the wait for credentials.
	blocksAll bool
	since     time.Time
}

func newCallLog() callLog { return callLog{running: map[*runningCall]struct{}{}} }

func (l *lane) awaitCredentials(ctx context.Context) error {
	return l.track(ctx, &runningCall{blocksAll: true}, func(ctx context.Context) error { return l.credentials.Ready(ctx, l.key) })
}

// call runs one AWS call.
func (l *lane) call(ctx context.Context, about model.GroupRef, run func(context.Context) error) error {
	err := l.track(ctx, &runningCall{about: about}, run)
	l.state.Lock()
	defer l.state.Unlock()
	if err != nil && model.AsFailure(err).Kind == model.Throttled {
		l.calls.throttledAt = time.Now()
	}
	if model.HasReason(err, model.ELBUnreachable) {
		l.calls.outage, l.calls.outageAt = model.AsError(err), time.Now()
	} else {
		l.calls.outage, l.calls.lastAnswer = nil, time.Now()
	}
	return err
}

// track runs work where Stalled can see it. The work is done for many callers,
// off their goroutines, so a panic in it becomes their error.
func (l *lane) track(ctx context.Context, call *runningCall, run func(context.Context) error) (err error) {
	call.since = time.Now()
	l.state.Lock()
	l.calls.running[call] = struct{}{}
	l.state.Unlock()
	defer func() {
		if cause := recover(); cause != nil {
			l.log.Error("panic in an AWS call", "panic", cause, "stack", string(debug.Stack()))
			err = &model.Failure{Unanswered: true, Err: model.Errorf(model.Internal, "the broker hit a bug while calling AWS; its log has the details")}
		}
		l.state.Lock()
		delete(l.calls.running, call)
		l.state.Unlock()
	}()
	return run(call.probe.Attach(ctx))
}

// Stalled says which hop has kept work on a group waiting since the given
// time. It returns nil if AWS is answering, and the wait is for the budget.
func (ls *Lanes) Stalled(about model.GroupRef, since time.Time) *model.Error {
	l := ls.hold(about.Lane)
	defer l.release()
	l.state.Lock()
	defer l.state.Unlock()
	now := time.Now()
	// When work is queued, a call that has only just begun is not what held it up.
	var minAge time.Duration
	if l.writes.depth > 0 || l.readers > 0 {
		minAge = min(slowCall, now.Sub(since)/2)
	}
	var oldest *runningCall
	for call := range l.calls.running {
		inTheWay := call.blocksAll || call.about == about || l.calls.lastAnswer.Before(call.since) && now.Sub(call.since) >= slowCall
		if inTheWay && now.Sub(call.since) >= minAge && call.probe.Explain() != nil && (oldest == nil || call.since.Before(oldest.since)) {
			oldest = call
		}
	}
	switch {
	case oldest != nil:
		return oldest.probe.Explain()
	case l.calls.outageAt.Before(since):
		return nil
	default:
		return l.calls.outage
	}
}

// Throttling returns a clause that says so if AWS has throttled the lane since then, and else nothing.
func (ls *Lanes) Throttling(key model.Lane, since time.Time) string {
	l := ls.hold(key)
	defer l.release()
	l.state.Lock()
	defer l.state.Unlock()
	if l.calls.throttledAt.Before(since.Add(-maxThrottlePause)) { // The wait may be a back-off that began earlier.
		return ""
	}
	return ", where ELB is throttling the broker's calls"
}

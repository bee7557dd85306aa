package lane

import (
	"context"
	"time"

	"github.com/tgbroker/tgbroker/internal/model"
	"github.com/tgbroker/tgbroker/internal/tracing"
)

// WriteID is the submitter's own name for a write.
type WriteID uint64

// Write asks for one target to be added or removed.
type Write struct {
	Kind model.WriteKind
	Spec model.TargetSpec
	ID   WriteID
	// Caller keeps one caller's targets together when a refused batch is split.
	Caller model.Holder
	// Present means that the target is believed to be in the group, so it needs no room.
	Present bool
	Origin  tracing.Origin
	// Guard, if set, is asked before each attempt.
	Guard Guard
}

// Guard can call off a queued write.
type Guard interface {
	// Check returns an error to end the write unsent. It must not block.
	Check() error
}

// Result is the end of a write.
type Result struct {
	Write
	// Failure is nil if AWS accepted the write, with this placement and request id.
	Failure      *model.Failure
	Placement    model.Placement
	AWSRequestID model.AWSRequestID
	// Unconfirmed means that some attempt to add the target, other than an accepted one,
	// may have taken effect, or may yet.
	Unconfirmed bool
}

// Receipt is what AWS accepted.
type Receipt struct {
	// Sent is the batch in the same order, as it went out.
	Sent         []model.TargetSpec
	AWSRequestID model.AWSRequestID
}

// Writer makes the AWS call for a batch. The broker's is groups.Writer. Its calls for one group never overlap.
type Writer interface {
	// Send makes one attempt. Its error is read with model.AsFailure.
	Send(ctx context.Context, group model.Group, kind model.WriteKind, batch []model.TargetSpec) (Receipt, error)
}

// Submitter is told how its writes ended. The broker's is targets.Manager.
type Submitter interface {
	// WritesFinished takes the results of one batch. The group's next batch waits until it returns.
	WritesFinished(group model.Group, results []Result)
}

// CheckRoom fails with RateLimited if the lane's queue has no room for n more writes
// of this caller. One caller may fill half of it.
func (ls *Lanes) CheckRoom(key model.Lane, caller model.Holder, n int) error {
	l := ls.ref(key)
	defer l.unref()
	ls.mu.Lock()
	settings := ls.settings
	ls.mu.Unlock()
	l.state.Lock()
	defer l.state.Unlock()
	own := 0
	if s := l.writes.shares[callerOf(caller)]; s != nil {
		own = s.writes
	}
	laneHasRoom := l.writes.depth == 0 || l.writes.depth+n <= settings.QueuedWrites
	callerHasRoom := own == 0 || own+n <= settings.QueuedWrites/2
	if laneHasRoom && callerHasRoom {
		return nil
	}
	err := model.Errorf(model.RateLimited, "the broker has %d writes queued for %s, and %d unfinished are yours; limits.queuedWrites is %d, "+
		"of which one caller may have half. Nothing was done; retry later", l.writes.depth, key, own, settings.QueuedWrites)
	err.RetryAfter = time.Second + l.budget.timeFor(len(l.writes.groups))
	return err
}

// Expectation stands for writes that are being committed, and have yet to be submitted.
type Expectation struct {
	lane     *lane
	arrivals *arrivals
}

// Expect announces writes like this one that will be submitted, if at all, before Done is called.
// Until then the lane can hold back other writes to merge them, however slow the commit is.
func (ls *Lanes) Expect(key model.Lane, write Write) Expectation {
	l := ls.ref(key)
	l.state.Lock()
	defer l.state.Unlock()
	source := l.writes.arrivalsOf(write.Caller, write.Kind)
	source.expected++
	return Expectation{l, source}
}

// Done ends the expectation.
func (e Expectation) Done() {
	l := e.lane
	l.state.Lock()
	e.arrivals.expected--
	l.state.Unlock()
	l.wakeDispatcher()
	l.unref()
}

// Submit queues writes and returns at once. Each replaces any write that is
// still queued for its target; a replaced write is never reported, and one
// already in flight is reported but not tried again. Every other write is
// reported once.
func (ls *Lanes) Submit(group model.Group, writes []Write, writer Writer, submitter Submitter) {
	l := ls.ref(group.ARN.Lane)
	defer l.unref()
	ls.mu.Lock() // So that Close cannot begin to wait before a new dispatcher is counted.
	defer ls.mu.Unlock()
	if len(writes) == 0 || ls.ctx.Err() != nil {
		return
	}
	l.state.Lock()
	defer l.state.Unlock()
	l.writes.add(destination{group, writer, submitter}, writes, time.Now())
	if !l.dispatching {
		l.dispatching = true
		ls.wg.Go(l.dispatch)
	}
	l.wakeDispatcher()
}

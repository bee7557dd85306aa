package service

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tgbroker/tgbroker/internal/lane"
	"github.com/tgbroker/tgbroker/internal/model"
)

const (
	quickPoll, slowPoll = time.Second, 10 * time.Second
	// With many groups watched, each adds this to the slow poll, up to slowestPoll: reading AWS's XML is costly.
	slowPollPerFeed, slowestPoll = 25 * time.Millisecond, time.Minute
	// frameGap lets one frame carry a burst of changes.
	frameGap = 100 * time.Millisecond
	// pollFailureTimeout is how long reads may fail before watchers are told.
	pollFailureTimeout = 30 * time.Second
)

// wholeGroup stands for all targets in feed.watchers.
var wholeGroup model.Target

// feed polls a group, and publishes what it sees as frames. Each watcher reads
// the latest at its own pace, so a slow one holds up nobody and queues nothing.
type feed struct {
	*feeds
	group model.GroupRef
	// watchers counts the watchers of each target. feeds.mu guards it.
	watchers map[model.Target]int
	// callers counts each caller's watches. A poll goes at the first turn that any of them gets. feeds.mu guards it.
	callers map[model.Holder]int
	// hurry wakes the poll when a target has begun to change state, or a watcher has joined.
	hurry chan struct{}
	// catchUp asks for a frame with every change so far.
	catchUp chan chan *frame

	// cancel ends poll and publish, which wg counts. unfollow ends the directory's signals.
	cancel   context.CancelFunc
	wg       sync.WaitGroup
	unfollow func()

	latestMu sync.Mutex
	latest   *frame
}

// watched returns the targets that someone watches, or nil for all.
func (f *feed) watched() []model.Target {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.watchers[wholeGroup] > 0 {
		return nil
	}
	return slices.Collect(maps.Keys(f.watchers))
}

func (f *feed) frame() *frame {
	f.latestMu.Lock()
	defer f.latestMu.Unlock()
	return f.latest
}

// poll keeps the directory's view of the group fresh, until ctx ends or reads fail for good.
func (f *feed) poll(ctx context.Context) error {
	var failedAt, failingSince time.Time
	for {
		interval, priority := f.slowInterval(), lane.Poll
		if f.frame().changing {
			priority = lane.Change
		}
		if priority == lane.Change || !failingSince.IsZero() {
			interval = quickPoll
		}
		readAt := f.directory.LastView(f.group).ReadAt
		if wait := max(time.Until(readAt.Add(interval)), time.Until(failedAt.Add(2*quickPoll))); wait > 0 {
			select {
			case <-time.After(wait):
			case <-f.hurry:
			case <-ctx.Done():
				return ctx.Err()
			}
			continue
		}
		hurried, err := f.read(ctx, priority, interval)
		switch {
		case hurried:
		case err == nil:
			failingSince = time.Time{}
		case ctx.Err() != nil, !model.AsError(err).Reason.Retryable(), !failingSince.IsZero() && time.Since(failingSince) >= pollFailureTimeout:
			return err
		case failingSince.IsZero():
			failedAt, failingSince = time.Now(), time.Now()
		default:
			failedAt = time.Now()
		}
	}
}

// read waits for a view that is younger than maxAge. It stops waiting if it is hurried, so
// that the poll can ask again with another priority or more callers. The read keeps its place meanwhile.
func (f *feed) read(ctx context.Context, priority lane.Priority, maxAge time.Duration) (hurried bool, err error) {
	f.mu.Lock()
	callers := slices.Collect(maps.Keys(f.callers))
	f.mu.Unlock()
	ctx, cancel := context.WithCancel(lane.WithRequesters(ctx, priority, callers))
	defer cancel()
	result := make(chan error, 1)
	f.wg.Go(func() {
		_, err := f.directory.Health(ctx, f.group, maxAge)
		result <- err
	})
	select {
	case err := <-result:
		return false, err
	case <-f.hurry:
		return true, nil
	}
}

func (f *feed) hurryPoll() {
	select {
	case f.hurry <- struct{}{}:
	default:
	}
}

// publish makes a frame after each change, but no more than one in a frameGap
// unless a new watcher needs it.
func (f *feed) publish(ctx context.Context, changes <-chan struct{}, failed <-chan error) {
	var revisions uint64
	var failure error
	var gapOver <-chan time.Time
	var newWatcher chan *frame
	stale := true
	for {
		if stale && (gapOver == nil || newWatcher != nil) {
			stale = false
			if f.frame().err == nil {
				revisions++
				f.replace(f.nextFrame(ctx, revisions, failure))
				gapOver = time.After(frameGap)
			}
		}
		if newWatcher != nil {
			newWatcher <- f.frame()
			newWatcher = nil
		}
		select {
		case <-changes:
			stale = true
		case failure = <-failed:
			stale = true
		case <-gapOver:
			gapOver = nil
		case newWatcher = <-f.catchUp:
			select {
			case <-changes:
				stale = true
			default:
			}
		case <-ctx.Done():
			return
		}
	}
}

func (f *feed) replace(next *frame) {
	f.latestMu.Lock()
	previous := f.latest
	f.latest = next
	f.latestMu.Unlock()
	close(previous.superseded)
	if next.changing && !previous.changing {
		f.hurryPoll()
	}
}

package service

import (
	"context"
	"sync"
	"time"

	"github.com/tgbroker/tgbroker/internal/authz"
	"github.com/tgbroker/tgbroker/internal/drain"
	"github.com/tgbroker/tgbroker/internal/groups"
	"github.com/tgbroker/tgbroker/internal/model"
	"github.com/tgbroker/tgbroker/internal/targets"
)

// feeds has one feed for each group that is watched.
type feeds struct {
	authorizer *authz.Authorizer
	directory  *groups.Directory
	targets    *targets.Manager
	drains     *drain.Registry

	mu      sync.Mutex
	byGroup map[model.GroupRef]*feed
}

func newFeeds(deps Deps) *feeds {
	return &feeds{authorizer: deps.Authorizer, directory: deps.Directory, targets: deps.Targets, drains: deps.Drains, byGroup: map[model.GroupRef]*feed{}}
}

// join returns the group's feed, and its current frame, which has at least these
// targets, or all if there are none. The caller must leave with the same.
func (fs *feeds) join(ctx context.Context, caller model.Caller, group model.GroupRef, watched []model.Target) (*feed, *frame, error) {
	if !fs.isRunning(group) || fs.directory.LastView(group).ReadAt.IsZero() {
		if _, err := fs.directory.Health(ctx, group, listFreshness); err != nil {
			return nil, nil, err
		}
	}
	fs.mu.Lock()
	f := fs.byGroup[group]
	if f == nil || f.frame().err != nil {
		f = fs.start(group)
	}
	grew := f.countWatchers(caller, watched, 1)
	if f.frame().changing {
		f.hurryPoll()
	}
	if grew {
		fs.directory.Changed(group)
	}
	fs.mu.Unlock()
	reply := make(chan *frame, 1)
	f.catchUp <- reply
	return f, <-reply, nil
}

func (fs *feeds) isRunning(group model.GroupRef) bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f := fs.byGroup[group]
	return f != nil && f.frame().err == nil
}

// start needs fs.mu held.
func (fs *feeds) start(group model.GroupRef) *feed {
	ctx, cancel := context.WithCancel(context.Background())
	changes, unfollow := fs.directory.Follow(group)
	f := &feed{
		feeds: fs, group: group, watchers: map[model.Target]int{}, callers: map[model.Holder]int{}, cancel: cancel, unfollow: unfollow,
		hurry: make(chan struct{}, 1), catchUp: make(chan chan *frame), latest: &frame{superseded: make(chan struct{})},
	}
	failed := make(chan error, 1)
	f.wg.Go(func() { failed <- f.poll(ctx) })
	f.wg.Go(func() { f.publish(ctx, changes, failed) })
	fs.byGroup[group] = f
	return f
}

// leave undoes join. The last watcher to leave stops the feed.
func (f *feed) leave(caller model.Caller, watched []model.Target) {
	f.mu.Lock()
	f.countWatchers(caller, watched, -1)
	last := len(f.watchers) == 0
	if last && f.byGroup[f.group] == f {
		delete(f.byGroup, f.group)
	}
	f.mu.Unlock()
	if last {
		f.cancel()
		f.wg.Wait()
		f.unfollow()
	}
}

// countWatchers adds change to the caller's count and to each target's. It reports
// whether some target had no watcher before. feeds.mu is held.
func (f *feed) countWatchers(caller model.Caller, watched []model.Target, change int) (grew bool) {
	holder := caller.Holder("")
	f.callers[holder] += change
	if f.callers[holder] == 0 {
		delete(f.callers, holder)
	}
	if len(watched) == 0 {
		watched = []model.Target{wholeGroup}
	}
	for _, target := range watched {
		grew = grew || f.watchers[target] == 0
		f.watchers[target] += change
		if f.watchers[target] == 0 {
			delete(f.watchers, target)
		}
	}
	return grew
}

func (fs *feeds) slowInterval() time.Duration {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return min(max(slowPoll, time.Duration(len(fs.byGroup))*slowPollPerFeed), slowestPoll)
}

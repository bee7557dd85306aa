package lane

import (
	"cmp"
	"slices"
	"time"

	"github.com/tgbroker/tgbroker/internal/model"
)

const (
	maxBatch = 200
	// While writes keep arriving, sending a group's batch early only means sending
	// another. So a busy lane waits for a quiet spell, which is longer when more
	// groups wait because a mistake then wastes more tokens.
	minQuiet      = 50 * time.Millisecond
	maxQuiet      = 250 * time.Millisecond
	quietPerGroup = 10 * time.Millisecond
	// Holding wastes no refill, so a write may be held for half as long as its
	// queue would take anyway, within these bounds.
	minHold, maxHold = 2 * time.Second, 10 * time.Second

	forever = time.Hour
)

// item is a write with its history.
type item struct {
	Write
	queued time.Time
	share  *share
	// attempts counts failures of the whole call; corrections, wrong guesses of the zone.
	attempts, corrections int
	// unanswered: an attempt may have landed, or may yet.
	unanswered bool
	// inRefusedBatch: AWS does not promise that a refused batch changed nothing.
	inRefusedBatch bool
	// overQuota: the last batch that held it did not fit in the group.
	overQuota bool
}

// line is one of a group's four queues: adds or removals, fresh or split.
type line struct {
	group *groupQueue
	kind  model.WriteKind
	// split lines hold parts of refused batches, which must not merge again.
	// A fresh line has at most one part, of any length.
	split bool
	parts [][]*item
	// turn orders the lane's lines: the lowest has waited longest.
	turn      uint64
	notBefore time.Time
}

type groupQueue struct {
	group   model.Group
	handler Handler
	// fresh and split are indexed by kind.
	fresh, split [2]line
	// latest is the last write submitted for each target, queued or in flight.
	latest      map[model.Target]*item
	inFlight    bool
	justRemoved bool
}

func (q *groupQueue) lines() [4]*line {
	return [4]*line{&q.fresh[model.Add], &q.fresh[model.Remove], &q.split[model.Add], &q.split[model.Remove]}
}

// writeQueue decides which batch goes next. Its owner's lock guards it.
type writeQueue struct {
	groups map[model.GroupRef]*groupQueue
	shares map[model.Holder]*share
	// depth counts queued writes, not those in flight.
	depth       int
	turns       uint64
	lastArrival [2]time.Time
	// expected counts the submissions that are on their way, by kind.
	expected [2]int
	// lone is true while all the work comes from one submission to an empty lane,
	// so that there is nothing to merge it with.
	lone        bool
	justRemoved bool
}

func newWriteQueue() writeQueue {
	return writeQueue{groups: map[model.GroupRef]*groupQueue{}, shares: map[model.Holder]*share{}}
}

func (w *writeQueue) add(group model.Group, writes []Write, handler Handler, now time.Time) {
	w.lone = len(w.groups) == 0
	q := w.groups[group.ARN]
	if q == nil {
		q = &groupQueue{group: group, handler: handler, latest: map[model.Target]*item{}}
		for _, kind := range []model.WriteKind{model.Add, model.Remove} {
			q.fresh[kind], q.split[kind] = line{group: q, kind: kind}, line{group: q, kind: kind, split: true}
		}
		w.groups[group.ARN] = q
	}
	for _, write := range writes {
		next := &item{Write: write, queued: now}
		if old := q.latest[write.Spec.Target]; old != nil && len(w.withdraw(q, func(it *item) bool { return it == old })) > 0 {
			next.unanswered = old.unanswered
		}
		w.join(next)
		if old := q.latest[write.Spec.Target]; old != nil {
			w.leave(old)
		}
		q.latest[write.Spec.Target] = next
		ln := &q.fresh[write.Kind]
		if len(ln.parts) == 0 {
			w.putFirst(ln, nil)
		}
		ln.parts[0] = append(ln.parts[0], next)
		w.depth++
		w.lastArrival[write.Kind] = now
	}
}

// putFirst puts a part at the head of a line.
func (w *writeQueue) putFirst(ln *line, part []*item) {
	w.depth += len(part)
	switch {
	case len(ln.parts) == 0:
		ln.parts, ln.turn = [][]*item{part}, w.nextTurn()
	case ln.split:
		ln.parts = slices.Insert(ln.parts, 0, part)
	default:
		ln.parts[0] = slices.Concat(part, ln.parts[0])
	}
}

// withdraw takes the matching writes out of the group's lines.
func (w *writeQueue) withdraw(q *groupQueue, matches func(*item) bool) (taken []*item) {
	for _, ln := range q.lines() {
		for i := range ln.parts {
			ln.parts[i] = slices.DeleteFunc(ln.parts[i], func(it *item) bool {
				if matches(it) {
					taken = append(taken, it)
					return true
				}
				return false
			})
		}
		ln.parts = slices.DeleteFunc(ln.parts, func(part []*item) bool { return len(part) == 0 })
	}
	w.depth -= len(taken)
	return taken
}

func (w *writeQueue) nextTurn() uint64 {
	w.turns++
	return w.turns
}

// next returns the line to serve now, or else how long to wait. With a nil
// budget nothing will be sent, so nothing waits for tokens or company.
//
// Callers take turns, and so do each one's groups.
// Removals and adds alternate, so that neither starves the
// other, but a removal always goes before part of a refused batch of adds.
func (w *writeQueue) next(b *budget, now time.Time) (*line, time.Duration) {
	var first [2]*line
	var ranks [2][2]uint64
	wait := forever
	for _, q := range w.groups {
		for _, ln := range q.lines() {
			// A full group has room only after its removals.
			behindRemoval := ln.kind == model.Add && len(q.fresh[model.Remove].parts) > 0 && !q.justRemoved
			if q.inFlight || len(ln.parts) == 0 || behindRemoval {
				continue
			}
			if left := w.untilDue(ln, b, now); left > 0 {
				wait = min(wait, left)
			} else if rank := ln.rank(); first[ln.kind] == nil || slices.Compare(rank[:], ranks[ln.kind][:]) < 0 {
				first[ln.kind], ranks[ln.kind] = ln, rank
			}
		}
	}
	add, remove := first[model.Add], first[model.Remove]
	if remove != nil && (add == nil || add.split || !w.justRemoved) {
		return remove, 0
	}
	return add, wait
}

func (w *writeQueue) untilDue(ln *line, b *budget, now time.Time) time.Duration {
	if b == nil {
		return 0
	}
	wait := max(b.untilWrite(ln.split, now), ln.notBefore.Sub(now))
	if ln.split || w.lone || len(ln.parts[0]) >= maxBatch {
		return wait
	}
	quiet := min(max(time.Duration(len(w.groups))*quietPerGroup, minQuiet), maxQuiet)
	longest := min(max(b.timeFor(len(w.groups))/2, minHold), maxHold)
	if w.expected[ln.kind] > 0 {
		quiet = forever
	}
	hold := min(w.lastArrival[ln.kind].Add(quiet).Sub(now), ln.parts[0][0].queued.Add(longest).Sub(now), b.untilNearlyFull(now))
	return max(wait, hold)
}

// take removes the line's next batch, and marks its group as in flight.
func (w *writeQueue) take(ln *line) []*item {
	part := ln.parts[0]
	if len(part) > maxBatch {
		interleave(part)
	}
	batch := slices.Clone(part[:min(len(part), maxBatch)])
	if ln.parts[0] = part[len(batch):]; len(ln.parts[0]) == 0 {
		ln.parts = ln.parts[1:]
	}
	w.depth -= len(batch)
	ln.turn = w.nextTurn()
	for _, it := range batch {
		it.share.turn = ln.turn
	}
	ln.group.inFlight = true
	ln.group.justRemoved = ln.kind == model.Remove
	w.justRemoved = ln.kind == model.Remove
	return batch
}

// recall returns the writes of a batch just taken that are no longer wanted. If there are any, it puts the others back.
func (w *writeQueue) recall(ln *line, batch []*item) (recalled []*item, why error) {
	recalled, others := partition(batch, func(it *item) bool {
		if it.Recalled == nil {
			return false
		}
		err := it.Recalled()
		why = cmp.Or(why, err)
		return err != nil
	})
	if why != nil && len(others) > 0 {
		w.putFirst(ln, others)
	}
	return recalled, why
}

// finish ends the group's flight, once the finished writes have been reported.
func (w *writeQueue) finish(q *groupQueue, finished []*item) {
	for _, it := range finished {
		if q.latest[it.Spec.Target] == it {
			delete(q.latest, it.Spec.Target)
			w.leave(it)
		}
	}
	q.inFlight = false
	if len(q.latest) == 0 {
		delete(w.groups, q.group.ARN)
	}
}

package lane

import (
	"slices"
	"time"

	"github.com/tgbroker/tgbroker/internal/model"
)

const (
	transientAttempts = 3
	// staleAttempts allows one retry, with the new session that the failure asked for.
	staleAttempts  = 2
	maxCorrections = 2
	firstRetryWait = 100 * time.Millisecond
)

// retryWait returns how long to wait after the nth failure of a call, and
// whether to try again at all. Throttling is the budget's business.
func retryWait(kind model.FailureKind, attempts int) (time.Duration, bool) {
	switch kind {
	case model.Transient:
		return firstRetryWait << attempts, attempts < transientAttempts
	case model.StaleCredentials:
		return 0, attempts < staleAttempts
	default:
		return 0, false
	}
}

// requeue puts back the writes of a failed batch that deserve another try, and
// returns those that end with this failure. l.state is held.
func (l *lane) requeue(ln *line, batch []*item, failure *model.Failure, now time.Time) []*item {
	for _, it := range batch {
		it.unanswered = it.unanswered || failure.Unanswered && it.Kind == model.Add
	}
	current, replaced := partition(batch, func(it *item) bool { return ln.group.latest[it.Spec.Target] == it })
	var failed []*item
	var parts [][]*item
	home := &ln.group.split[ln.kind]
	switch failure.Kind {
	case model.Throttled:
		l.budget.writeThrottled(now)
		home, parts = ln, [][]*item{current}
	case model.BadTarget, model.WrongZone:
		failed, parts = splitRefused(batch, failure)
	case model.GroupFull:
		for _, it := range batch {
			it.Present = it.Present || slices.Contains(failure.Present, it.Spec.Target)
		}
		failed, parts = l.splitOverQuota(ln.group, batch)
	default:
		var again []*item
		again, failed = partition(current, func(it *item) bool {
			it.attempts++
			wait, ok := retryWait(failure.Kind, it.attempts)
			if ok {
				ln.notBefore = now.Add(wait)
			}
			return ok
		})
		home, parts = ln, [][]*item{again}
	}
	isReplaced := func(it *item) bool { return slices.Contains(replaced, it) }
	// Last part first, so that they keep their order at the head of the line.
	for _, part := range slices.Backward(parts) {
		if part = slices.DeleteFunc(slices.Clone(part), isReplaced); len(part) > 0 {
			l.writes.putFirst(home, part)
		}
	}
	return append(slices.DeleteFunc(slices.Clone(failed), isReplaced), replaced...)
}

// splitRefused fails the targets that AWS named and parts the rest, since AWS
// may have named only the first.
func splitRefused(batch []*item, failure *model.Failure) (failed []*item, parts [][]*item) {
	named, rest := partition(batch, func(it *item) bool { return len(batch) == 1 || slices.Contains(failure.Offenders, it.Spec.ID) })
	for _, it := range batch {
		it.inRefusedBatch = it.inRefusedBatch || len(batch) > 1
	}
	if failure.Kind == model.WrongZone {
		failed, named = partition(named, func(it *item) bool {
			it.corrections++
			return it.corrections > maxCorrections
		})
		return failed, [][]*item{slices.Concat(named, rest)}
	}
	switch {
	case len(named) == 0:
		return nil, halve(batch)
	case len(named) > len(failure.Offenders) && len(named) > 1:
		// An id is here on several ports, and perhaps only one of them is at fault.
		return nil, append([][]*item{rest}, halve(named)...)
	}
	// A caller with one bad target is the likeliest to have more.
	suspects, others := partition(rest, func(it *item) bool {
		return slices.ContainsFunc(named, func(bad *item) bool { return bad.Caller == it.Caller })
	})
	return named, [][]*item{others, suspects}
}

// splitOverQuota halves the batch to fit in as many as there is room for. Once
// a single target does not fit, neither do the others that were refused with it.
func (l *lane) splitOverQuota(q *groupQueue, batch []*item) (failed []*item, parts [][]*item) {
	if len(batch) == 1 {
		return slices.Concat(batch, l.writes.withdraw(q, func(it *item) bool { return it.overQuota })), nil
	}
	for _, it := range batch {
		it.inRefusedBatch, it.overQuota = true, !it.Present
	}
	if present, added := partition(batch, func(it *item) bool { return it.Present }); len(present) > 0 && len(added) > 0 {
		return nil, [][]*item{present, added}
	}
	return nil, [][]*item{batch[:len(batch)/2], batch[len(batch)/2:]}
}

// halve cuts between callers if there are several, else between targets.
func halve(batch []*item) [][]*item {
	rank := map[model.Holder]int{}
	for _, it := range batch {
		if _, seen := rank[it.Caller]; !seen {
			rank[it.Caller] = len(rank)
		}
	}
	if len(rank) == 1 {
		return [][]*item{batch[:len(batch)/2], batch[len(batch)/2:]}
	}
	first, second := partition(batch, func(it *item) bool { return rank[it.Caller] < len(rank)/2 })
	return [][]*item{first, second}
}

// doubtAfter reports whether the target may be in AWS although its write ends
// in this failure. A refusal of the target itself shows that no earlier batch
// put it there: adding it again would have succeeded.
func (it *item) doubtAfter(failure *model.Failure) bool {
	switch failure.Kind {
	case model.BadTarget, model.WrongZone, model.GroupFull:
		return it.unanswered
	default:
		return it.unanswered || it.inRefusedBatch && it.Kind == model.Add
	}
}

func partition(items []*item, matches func(*item) bool) (yes, no []*item) {
	for _, it := range items {
		if matches(it) {
			yes = append(yes, it)
		} else {
			no = append(no, it)
		}
	}
	return yes, no
}

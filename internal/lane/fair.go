package lane

import (
	"cmp"
	"math"
	"slices"

	"github.com/tgbroker/tgbroker/internal/model"
)

// share is one caller's part in a lane's queue. A caller is a principal and pod,
// whatever its instance, so that inventing instances gains nothing.
type share struct {
	// writes counts those that are queued or in flight.
	writes int
	// turn is when the caller arrived, or was last served.
	turn uint64
}

func callerOf(holder model.Holder) model.Holder {
	holder.Instance = ""
	return holder
}

func (w *writeQueue) join(it *item) {
	key := callerOf(it.Caller)
	if w.shares[key] == nil {
		w.shares[key] = &share{turn: w.nextTurn()}
	}
	it.share = w.shares[key]
	it.share.writes++
}

func (w *writeQueue) leave(it *item) {
	if it.share.writes--; it.share.writes == 0 {
		delete(w.shares, callerOf(it.Caller))
	}
}

// rank orders the lines that are due: first the one with the caller who has
// waited longest, and among one caller's lines the one that has.
func (ln *line) rank() [2]uint64 {
	first := uint64(math.MaxUint64)
	for _, it := range ln.parts[0] {
		first = min(first, it.share.turn)
	}
	return [2]uint64{first, ln.turn}
}

// interleave reorders a part that exceeds a batch, so that every caller's first
// writes come before any caller's later ones.
func interleave(part []*item) {
	taken, depth := map[*share]int{}, make(map[*item]int, len(part))
	for _, it := range part {
		depth[it] = taken[it.share]
		taken[it.share]++
	}
	slices.SortStableFunc(part, func(a, b *item) int { return cmp.Compare(depth[a], depth[b]) })
}

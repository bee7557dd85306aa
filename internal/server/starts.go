package server

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"net"
	"net/netip"
	"runtime"
	"sync"
	"time"

	"github.com/tgbroker/tgbroker/internal/model"
)

const (
	// handshakesPerSource is how many of one address's handshakes wait alongside other addresses'.
	handshakesPerSource = 4
	// watchTurn is how often a watch gets a turn although handshakes wait, so that a new pod can still turn ready.
	watchTurn = 16
)

// startQueue bounds the work of clients that are connecting, which after a restart is all of them.
// If they shared the processors, every handshake would outlast its client's timeout, and none would
// complete. So only as many run as there are processors, and the calls of clients that are
// connected, renewals above all, never queue behind more than that.
//
// The newest handshake goes first, as its client has the most time left. An address that opens
// many connections waits behind all others. Watches come last.
type startQueue struct {
	waiters *waiters

	mu   sync.Mutex
	free int
	// handshakes, excess and watches have a *turn for each waiter, oldest first.
	handshakes, excess, watches list.List
	// bySource counts the handshakes that wait or run.
	bySource map[netip.Addr]int
	// sinceWatch counts the turns since a watch had one.
	sinceWatch int
}

// turn is a place in the queue.
type turn struct {
	queue *startQueue
	// source is set for a handshake.
	source *netip.Addr
	// granted is closed when the turn has come.
	granted chan struct{}
	// waiting is nil once it has. startQueue.mu guards both.
	waiting *list.Element
	among   *list.List
}

func newStartQueue(leases Leases) *startQueue {
	return &startQueue{waiters: newWaiters(leases), free: runtime.GOMAXPROCS(0), bySource: map[netip.Addr]int{}}
}

// joinHandshakes returns a turn. The caller must end it, whether or not it comes.
func (q *startQueue) joinHandshakes(source netip.Addr) *turn {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.bySource[source]++
	among := &q.handshakes
	if q.bySource[source] > handshakesPerSource {
		among = &q.excess
	}
	t := q.join(among)
	t.source = &source
	return t
}

// joinWatches is like joinHandshakes.
func (q *startQueue) joinWatches() *turn {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.join(&q.watches)
}

// join needs q.mu held.
func (q *startQueue) join(among *list.List) *turn {
	t := &turn{queue: q, granted: make(chan struct{}), among: among}
	if q.free > 0 {
		q.free--
		close(t.granted)
	} else {
		t.waiting = among.PushBack(t)
	}
	return t
}

// end gives up the turn, or the wait for it.
func (t *turn) end() {
	q := t.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if t.source != nil {
		q.bySource[*t.source]--
		if q.bySource[*t.source] == 0 {
			delete(q.bySource, *t.source)
		}
	}
	if t.waiting != nil {
		t.among.Remove(t.waiting)
		return
	}
	next := q.next()
	if next == nil {
		q.free++
		return
	}
	successor := next.Value.(*turn)
	successor.among.Remove(next)
	successor.waiting = nil
	close(successor.granted)
}

// next returns the waiter whose turn it is, or nil. q.mu is held.
func (q *startQueue) next() *list.Element {
	handshake := cmp.Or(q.handshakes.Back(), q.excess.Back())
	watch := q.watches.Front()
	q.sinceWatch++
	if watch != nil && (handshake == nil || q.sinceWatch >= watchTurn) {
		q.sinceWatch = 0
		return watch
	}
	return handshake
}

// awaitHandshakeTurn returns a turn that has come. It fails if the client hangs up, or handshakeTimeout passes first.
func (q *startQueue) awaitHandshakeTurn(conn net.Conn) (*turn, error) {
	from, _ := netip.ParseAddrPort(conn.RemoteAddr().String()) // All that have no IP address count as one source.
	t := q.joinHandshakes(from.Addr())
	waiter := q.waiters.add(conn)
	defer q.waiters.remove(waiter)
	select {
	case <-t.granted:
		if !hasHungUp(conn) {
			return t, nil
		}
	case <-waiter.abandoned:
	}
	t.end()
	return nil, errors.New("the client gave up while its handshake was queued")
}

// awaitWatchTurn returns once a Watch may start. The start itself holds no turn, as it may wait for AWS.
func (q *startQueue) awaitWatchTurn(ctx context.Context) error {
	t := q.joinWatches()
	defer t.end()
	select {
	case <-t.granted:
		return nil
	case <-ctx.Done():
		err := model.Errorf(model.RateLimited, "the broker is busy with clients that are connecting, and serves their renewals before it starts a watch")
		err.RetryAfter = 5 * time.Second
		return err.WithFix("Retry")
	}
}

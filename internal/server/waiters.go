package server

import (
	"maps"
	"net"
	"slices"
	"sync"
	"time"
)

// overloadedWait is how long a handshake must have waited to show that the broker is overloaded.
const overloadedWait = time.Second

// waiters checks on the handshakes that wait for a turn. One timer does that for all, because
// waking each of a fleet's would take the processors from the handshakes that they wait for.
type waiters struct {
	leases Leases

	mu  sync.Mutex
	all map[*waiter]struct{}
	// checking is true while a check is running or due.
	checking bool
}

type waiter struct {
	conn  net.Conn
	since time.Time
	// abandoned is closed when the client has hung up, or handshakeTimeout has passed.
	abandoned chan struct{}
}

func newWaiters(leases Leases) *waiters { return &waiters{leases: leases, all: map[*waiter]struct{}{}} }

// add must be followed by remove.
func (ws *waiters) add(conn net.Conn) *waiter {
	w := &waiter{conn: conn, since: time.Now(), abandoned: make(chan struct{})}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.all[w] = struct{}{}
	if !ws.checking {
		ws.checking = true
		time.AfterFunc(overloadedWait, ws.check)
	}
	return w
}

func (ws *waiters) remove(w *waiter) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	delete(ws.all, w)
}

// check comes again for as long as it finds waiters.
func (ws *waiters) check() {
	ws.mu.Lock()
	all := slices.Collect(maps.Keys(ws.all))
	ws.checking = len(all) > 0
	ws.mu.Unlock()
	if len(all) == 0 {
		return
	}
	for _, w := range all {
		waited := time.Since(w.since)
		if waited < overloadedWait {
			continue
		}
		ws.leases.NoteOverload()
		if waited >= handshakeTimeout || hasHungUp(w.conn) {
			ws.remove(w)
			close(w.abandoned)
		}
	}
	time.AfterFunc(overloadedWait, ws.check)
}

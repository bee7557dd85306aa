package store

import (
	"errors"
	"sync"
)

var errClosed = errors.New("the store is closed because the broker is stopping; retry once it is back")

// commitQueue merges the changes that arrive during one commit into the next.
// The first caller to join a batch commits it, so a lone change waits for
// nothing and the queue needs no goroutine of its own.
type commitQueue struct {
	commit func([]change) error
	// turn is held during a commit. It is a channel because testing/synctest
	// does not count waiting for a mutex as being blocked.
	turn chan struct{}

	mu      sync.Mutex
	filling *batch
	latest  *batch
	closed  bool
}

type batch struct {
	changes []change
	// err may be read once done is closed.
	done chan struct{}
	err  error
}

func newCommitQueue(commit func([]change) error) *commitQueue {
	return &commitQueue{commit: commit, turn: make(chan struct{}, 1)}
}

// submit returns the outcome of the commit that carried c.
func (q *commitQueue) submit(c change) error {
	q.mu.Lock()
	if q.closed {
		q.mu.Unlock()
		return errClosed
	}
	first := q.filling == nil
	if first {
		q.filling = &batch{done: make(chan struct{})}
		q.latest = q.filling
	}
	b := q.filling
	b.changes = append(b.changes, c)
	q.mu.Unlock()

	if first {
		q.commitInTurn(b)
	}
	<-b.done
	return b.err
}

func (q *commitQueue) commitInTurn(b *batch) {
	q.turn <- struct{}{}
	q.mu.Lock()
	q.filling = nil
	q.mu.Unlock()

	b.err = q.commit(b.changes)
	b.changes = nil
	close(b.done)
	<-q.turn
}

// close refuses new changes and waits for the accepted ones.
func (q *commitQueue) close() {
	q.mu.Lock()
	q.closed = true
	latest := q.latest
	q.mu.Unlock()
	if latest != nil {
		<-latest.done
	}
}

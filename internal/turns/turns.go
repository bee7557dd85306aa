// Package turns lets work on the same key take turns, and waits no longer than a context does.
package turns

import (
	"context"
	"sync"
)

// Turns is a lock for each key. Its zero value is ready, and a key at rest costs nothing.
type Turns[Key comparable] struct {
	mu sync.Mutex
	// taken has a channel that is closed when the turn ends.
	taken map[Key]chan struct{}
}

// Take waits for the key's turn. It fails only if ctx ends first.
func (t *Turns[Key]) Take(ctx context.Context, key Key) (done func(), err error) {
	for {
		t.mu.Lock()
		ended, busy := t.taken[key]
		if !busy {
			if ended = make(chan struct{}); t.taken == nil {
				t.taken = map[Key]chan struct{}{}
			}
			t.taken[key] = ended
			t.mu.Unlock()
			return func() {
				t.mu.Lock()
				defer t.mu.Unlock()
				delete(t.taken, key)
				close(ended)
			}, nil
		}
		t.mu.Unlock()
		select {
		case <-ended:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

package lane

import (
	"context"
	"sync"
)

// Demand is everyone who waits for one piece of shared work. Each of the work's reads is queued
// for all of them, and goes at the first turn that any of them gets. So an urgent requester who
// joins routine work makes it urgent. It is safe for concurrent use, and its zero value is ready.
type Demand struct {
	mu         sync.Mutex
	requesters []Requester
	joined     map[Requester]bool
	// waiting has the work's reads that wait for a token.
	waiting map[*queuedRead]*scheduler
}

type demandKey struct{}

// Attach returns the context for the work. Someone must have joined.
func (d *Demand) Attach(ctx context.Context) context.Context {
	return context.WithValue(ctx, demandKey{}, d)
}

// Join adds the context's requesters, also to the reads that are queued already.
func (d *Demand) Join(ctx context.Context) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.joined == nil {
		d.joined = map[Requester]bool{}
		d.waiting = map[*queuedRead]*scheduler{}
	}
	for _, r := range requestersOf(ctx) {
		if d.joined[r] {
			continue
		}
		d.joined[r] = true
		d.requesters = append(d.requesters, r)
		for read, s := range d.waiting {
			s.enqueue(read, r)
		}
	}
}

// demandOf returns the attached Demand, or else one of the context's requesters alone.
func demandOf(ctx context.Context) *Demand {
	d, attached := ctx.Value(demandKey{}).(*Demand)
	if !attached {
		d = &Demand{}
		d.Join(ctx)
	}
	return d
}

// add queues the read for everyone who has joined, and for those who join before remove.
func (d *Demand) add(read *queuedRead, s *scheduler) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.waiting[read] = s
	s.enqueue(read, d.requesters...)
}

func (d *Demand) remove(read *queuedRead) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.waiting, read)
}

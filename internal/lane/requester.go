package lane

import (
	"context"

	"github.com/tgbroker/tgbroker/internal/model"
)

// Priority says why a read is made.
type Priority int

// The priorities. Someone waits for a read of the first three, which are urgent. The last two are routine.
const (
	// Call is a read that a request or a write waits for.
	Call Priority = iota
	// Change is a poll of a watched target that is starting or draining.
	Change
	// Repair is a read that a removal or a repair depends on, such as the sweep after a lease has lapsed.
	Repair
	// Sweep is a search for drift.
	Sweep
	// Poll is a poll of a watched group in which nothing is changing.
	Poll

	priorities = iota
)

// Routine reports whether nobody waits for such a read.
func (p Priority) Routine() bool { return p >= Sweep }

// Requester is who wants a read, and why. The zero value is the broker itself, with the priority Call.
type Requester struct {
	Priority Priority
	// Caller is whose share of the budget pays for the read. Its instance is ignored.
	Caller model.Holder
}

type requestersKey struct{}

// WithRequester returns a context whose reads are made for the requester.
func WithRequester(ctx context.Context, r Requester) context.Context {
	return WithRequesters(ctx, r.Priority, []model.Holder{r.Caller})
}

// WithRequesters returns a context whose reads go at the first turn that any of the callers
// gets. Without callers, they are the broker's own.
func WithRequesters(ctx context.Context, priority Priority, callers []model.Holder) context.Context {
	if len(callers) == 0 {
		callers = []model.Holder{{}}
	}
	requesters := make([]Requester, len(callers))
	for i, caller := range callers {
		requesters[i] = Requester{Priority: priority, Caller: callerOf(caller)}
	}
	return context.WithValue(ctx, requestersKey{}, requesters)
}

// WithCaller returns the context for a caller's request.
func WithCaller(ctx context.Context, caller model.Caller) context.Context {
	return WithRequester(ctx, Requester{Priority: Call, Caller: caller.Holder("")})
}

// requestersOf returns the broker itself for a context that names nobody.
func requestersOf(ctx context.Context) []Requester {
	requesters, named := ctx.Value(requestersKey{}).([]Requester)
	if !named {
		return []Requester{{}}
	}
	return requesters
}

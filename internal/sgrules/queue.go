package sgrules

import (
	"context"
	"sync"

	"github.com/tgbroker/tgbroker/internal/hop"
	"github.com/tgbroker/tgbroker/internal/model"
	"github.com/tgbroker/tgbroker/internal/turns"
)

// queue lets calls to EC2 about one key take turns, and tells whoever gives up what held the turn.
type queue[Key comparable] struct {
	turns turns.Turns[Key]
	// probes has a *hop.Probe for each key whose turn is taken.
	probes sync.Map
}

// do fails, with nothing done, only if ctx ends before its turn comes. subject names the key.
func (q *queue[Key]) do(ctx context.Context, key Key, subject string, work func(context.Context)) error {
	done, err := q.turns.Take(ctx, key)
	if err != nil {
		return q.explainWait(key, subject)
	}
	defer done()
	probe := &hop.Probe{}
	q.probes.Store(key, probe)
	defer q.probes.Delete(key)
	work(probe.Attach(ctx))
	return nil
}

func (q *queue[Key]) explainWait(key Key, subject string) error {
	if probe, busy := q.probes.Load(key); busy {
		if stalled := probe.(*hop.Probe).Explain(); stalled != nil {
			return stalled.Adding(". This request changed nothing in " + subject)
		}
	}
	return model.Errorf(model.OutcomeUnknown, "time ran out behind other work on %s, and nothing was changed there", subject).
		Fixed("Retry with a longer deadline, or raise `ec2Budget`")
}

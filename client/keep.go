package client

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tgbroker/tgbroker/internal/model"
	tgbrokerv1 "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

const (
	// writeTimeout leaves room for a queue behind AWS's budget.
	writeTimeout = 30 * time.Second
	renewTimeout = 10 * time.Second
	// lastWords lets a Register in flight end before the Deregister that must follow it.
	lastWords = time.Second
	// refusalPause is the longest wait after an error that a person has to mend.
	refusalPause = 15 * time.Second
)

// Keep keeps the target registered, on a lease, until ctx ends, and then
// deregisters it. It registers again whatever the broker no longer knows, but
// respects an eviction. No error stops it: each is reported to OnStatus and retried.
//
// It returns nil once the claim is released, or else why that failed.
func (c *Client) Keep(ctx context.Context, r Registration) error {
	r.TTL, r.ReleaseTimeout = cmp.Or(r.TTL, time.Minute), cmp.Or(r.ReleaseTimeout, 30*time.Second)
	if r.Target == nil || r.TTL < model.MinTTL || r.TTL > model.MaxTTL {
		return fmt.Errorf("tgbroker client: Keep needs a Target, and a TTL of %v to %v", model.MinTTL, model.MaxTTL)
	}
	r.Instance = cmp.Or(r.Instance, model.Clip(model.Target{ID: model.TargetID(r.Target.GetId()), Port: model.Port(r.Target.GetPort())}.String(), 250))
	k := &keeper{Client: c, Registration: r, status: Status{Phase: Registering}, doubt: make(chan struct{}, 1), accepted: make(chan struct{}, 1)}
	var watching sync.WaitGroup
	watching.Go(func() { k.watch(ctx) })
	k.hold(ctx)
	watching.Wait()
	return k.release(context.WithoutCancel(ctx))
}

type keeper struct {
	*Client
	Registration
	// sent has every target that the broker may have a claim on.
	sent []*tgbrokerv1.Target
	// doubt asks for a renewal now. accepted tells the watch of a registration.
	doubt, accepted chan struct{}

	mu     sync.Mutex
	status Status
}

func (k *keeper) current() Status {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.status
}

func (k *keeper) update(change func(*Status)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	change(&k.status)
	if k.OnStatus != nil {
		k.OnStatus(k.status)
	}
}

func signal(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}

// hold registers and renews until ctx ends.
func (k *keeper) hold(ctx context.Context) {
	for failures := 0; ctx.Err() == nil; {
		err := k.step(ctx)
		if ctx.Err() != nil {
			return
		}
		k.update(func(s *Status) { s.Err = err })
		pause := k.TTL/3 - rand.N(k.TTL/15)
		switch {
		case err == nil:
			failures = 0
		case Retryable(err):
			failures++
			pause = pauseAfter(failures, min(pause, longestPause), err)
		default:
			failures++
			pause = pauseAfter(failures+2, min(pause, refusalPause), err)
		}
		select {
		case <-time.After(pause):
		case <-k.doubt:
		case <-ctx.Done():
		}
	}
}

func (k *keeper) step(ctx context.Context) error {
	if k.current().Phase != Registering {
		if known, err := k.renew(ctx); known || err != nil {
			return err
		}
	}
	err := k.register(ctx)
	if ReasonOf(err) == ClaimEvicted {
		_, err = k.renew(ctx) // Or the eviction would lapse with the lease.
	} else if Retryable(err) && ReasonOf(err) != "" && ReasonOf(err) != RateLimited {
		// An earlier process may have left a lease, and renewing needs no AWS.
		if known, _ := k.renew(ctx); known {
			return nil
		}
	}
	return err
}

func (k *keeper) candidates() []*tgbrokerv1.Target {
	if chosen := k.current().Target; chosen != nil {
		// The original is registered again, as a group created anew may have another port.
		if i := slices.IndexFunc(k.sent, func(t *tgbrokerv1.Target) bool { return matches(t, chosen) }); i >= 0 {
			return k.sent[i : i+1]
		}
	}
	return append([]*tgbrokerv1.Target{k.Target}, k.Alternatives...)
}

// matches reports whether asked, which may lack a port, means the canonical target.
func matches(asked, canonical *tgbrokerv1.Target) bool {
	id, err := model.ParseTargetID(asked.GetId())
	return err == nil && string(id) == canonical.GetId() && cmp.Or(asked.GetPort(), canonical.GetPort()) == canonical.GetPort()
}

func (k *keeper) register(parent context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(parent), writeTimeout)
	defer cancel()
	defer context.AfterFunc(parent, func() {
		sleep(ctx, lastWords)
		cancel()
	})()
	var refusals []error
	for _, target := range k.candidates() {
		resp, err := k.Register(ctx, &tgbrokerv1.RegisterRequest{
			TargetGroup: k.TargetGroup, Targets: []*tgbrokerv1.Target{target}, Ttl: durationpb.New(k.TTL), Instance: k.Instance, Note: k.Note,
		}, NoRetry())
		if reason := ReasonOf(err); reason == InvalidRequest || reason == PolicyDenied {
			refusals = append(refusals, err)
			continue
		}
		if !slices.Contains(k.sent, target) {
			k.sent = append(k.sent, target)
		}
		if err == nil && len(resp.GetResults()) == 1 {
			k.update(func(s *Status) {
				s.Phase, s.Target, s.EvictedBy, s.EvictionNote, s.Err = Registered, resp.GetResults()[0].GetTarget(), "", "", nil
			})
			signal(k.accepted)
		}
		return err
	}
	return merge(refusals)
}

// merge returns the first error, with the messages of all.
func merge(refusals []error) error {
	first := status.Convert(refusals[0]).Proto()
	for _, other := range refusals[1:] {
		first.Message += "; the next address: " + status.Convert(other).Message()
	}
	return status.ErrorProto(first)
}

// renew reports whether the broker still has the claim.
func (k *keeper) renew(ctx context.Context) (known bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, min(renewTimeout, k.TTL/2))
	defer cancel()
	resp, err := k.Renew(ctx, &tgbrokerv1.RenewRequest{TargetGroup: k.TargetGroup, Instance: k.Instance}, NoRetry())
	if err != nil {
		return false, err
	}
	chosen := k.current().Target
	for _, held := range resp.GetTargets() {
		mine := slices.ContainsFunc(k.sent, func(t *tgbrokerv1.Target) bool { return matches(cmp.Or(chosen, t), held.GetTarget()) })
		if !mine || len(held.GetClaims()) == 0 || held.GetClaims()[0].GetPending() && !held.GetClaims()[0].GetEvicted() {
			continue
		}
		claim := held.GetClaims()[0]
		k.update(func(s *Status) {
			s.Phase, s.Target, s.EvictedBy, s.EvictionNote, s.Err = Registered, held.GetTarget(), claim.GetEvictedBy(), claim.GetEvictionNote(), nil
			if claim.GetEvicted() {
				s.Phase = Evicted
			}
			// A working watch is never behind a renewal.
			if (s.WatchErr != nil || s.Health == Health{}) && held.GetState() != "" {
				s.Health = healthOf(held)
			}
		})
		if chosen == nil {
			signal(k.accepted)
		}
		// An unauthorized claim was not renewed, and Register will say why.
		return !claim.GetUnauthorized(), nil
	}
	k.update(func(s *Status) { s.Phase, s.EvictedBy, s.EvictionNote = Registering, "", "" })
	return false, nil
}

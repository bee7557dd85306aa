package service

import (
	"context"
	"slices"

	"github.com/tgbroker/tgbroker/internal/model"
	"github.com/tgbroker/tgbroker/internal/policy"
)

// Evict removes the targets whoever claims them. With keep, it deletes their
// claims instead, and leaves AWS alone.
func (s *Service) Evict(ctx context.Context, call Call, w Write, keep bool) (Reply, error) {
	evict := s.claims.Evict
	if keep {
		evict = s.claims.Forget
	}
	return s.write(call, w, func(sh *sheet) error {
		q := sh.question(policy.Evict)
		// In a stale group, a removal would succeed and leave the target in the new one.
		q.afresh = q.afresh || w.Group.ByName()
		if known := s.known(w.Group); len(known) > 0 {
			q.stored = &known[len(known)-1] // Else nobody could clear the claims of a deleted group.
			q.trustStored = keep && len(known) == 1 && !slices.ContainsFunc(withPorts(*q.stored, q.targets), func(t model.Target) bool {
				return s.claims.Record(q.stored.ARN, t).Empty()
			})
		}
		l, err := s.access.decide(ctx, q)
		if err != nil {
			return err
		}
		sh.granted(l)
		specs := map[int]model.TargetSpec{}
		var unclaimed []int
		for i := range w.Targets {
			spec := sh.resolved(l.group, i)
			if record := s.claims.Record(l.group.ARN, spec.Target); len(record.Claims) > 0 || record.Placed {
				specs[i] = spec
			} else {
				unclaimed = append(unclaimed, i)
			}
		}
		if err := s.findUnclaimed(ctx, sh, l.group, unclaimed, specs); err != nil {
			if len(specs) == 0 {
				return err
			}
			for _, i := range unclaimed {
				sh.results[i] = model.FailedResult(sh.resolved(l.group, i), err)
			}
		}
		if len(specs) > 0 {
			sh.enter(specs, evict(ctx, sh.request(l.group, specs)))
		}
		return nil
	})
}

// findUnclaimed adds to specs the targets that AWS has, as it has them, and
// gives the others their results.
func (s *Service) findUnclaimed(ctx context.Context, sh *sheet, group model.Group, unclaimed []int, specs map[int]model.TargetSpec) error {
	if len(unclaimed) == 0 {
		return nil
	}
	view, err := s.directory.Health(ctx, group.ARN, 0)
	if err != nil && (len(specs) == 0 || !model.IsGroupGone(err)) {
		return err
	}
	var absent []int
	for _, i := range unclaimed {
		spec := sh.resolved(group, i)
		if !view.Has(spec.Target) && !view.ReadHad(spec.Target) {
			sh.results[i], absent = model.Result{Target: spec, Outcome: model.NotRegistered}, append(absent, i)
			continue
		}
		if spec.Placement = view.Targets[spec.Target].Placement; group.Type != model.TypeIP {
			spec.Zone = ""
		}
		specs[i] = spec
	}
	sh.failOnOtherPorts(group, absent, "it is registered", portsOf(registered(view)))
	return nil
}

// Restore ends the targets' evictions.
func (s *Service) Restore(ctx context.Context, call Call, w Write) (Reply, error) {
	return s.write(call, w, func(sh *sheet) error {
		l, err := s.access.decide(ctx, sh.question(policy.Evict))
		if err != nil {
			return err
		}
		sh.granted(l)
		specs := map[int]model.TargetSpec{}
		var unclaimed []int
		for i := range w.Targets {
			specs[i] = sh.resolved(l.group, i)
			if len(s.claims.Record(l.group.ARN, specs[i].Target).Claims) == 0 {
				unclaimed = append(unclaimed, i)
			}
		}
		sh.failOnOtherPorts(l.group, unclaimed, "it is evicted", portsOf(recordsWhere(s.claims.Records(l.group.ARN), func(r model.Record) bool {
			return slices.ContainsFunc(r.Claims, model.Claim.Evicted)
		})))
		sh.enter(specs, s.claims.Restore(ctx, sh.request(l.group, specs)))
		return nil
	})
}

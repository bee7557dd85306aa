package sgrules

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tgbroker/tgbroker/internal/hop"
	"github.com/tgbroker/tgbroker/internal/model"
)

const (
	// doubtWindow is how long an unanswered write might still land, and readLag how long a read may miss an answered one.
	doubtWindow, readLag = 5 * time.Minute, 30 * time.Second
	// visitLimit keeps a write well within the doubt that was stored for it.
	visitLimit = time.Minute
)

// visit is one turn at a security group. It reads each thing from AWS at most once.
type visit struct {
	*Manager
	ctx   context.Context
	group model.SecurityGroup

	// readAt is zero until rules and rulesErr are read.
	readAt   time.Time
	rules    []model.Rule
	rulesErr error
	behind   map[model.GroupRef]dependents
}

// visit fails, with nothing done, only if ctx ends before its turn comes.
func (m *Manager) visit(ctx context.Context, group model.SecurityGroup, work func(*visit)) error {
	done, err := m.turns.Take(ctx, group)
	if err != nil {
		return m.explainWait(group)
	}
	defer done()
	probe := &hop.Probe{}
	m.visiting.Store(group, probe)
	defer m.visiting.Delete(group)
	ctx, cancel := context.WithTimeout(probe.Attach(ctx), visitLimit)
	defer cancel()
	work(&visit{Manager: m, ctx: ctx, group: group, behind: map[model.GroupRef]dependents{}})
	return nil
}

// explainWait says what the visit that had the group's turn is waiting for.
func (m *Manager) explainWait(group model.SecurityGroup) error {
	if probe, busy := m.visiting.Load(group); busy {
		if stalled := probe.(*hop.Probe).Explain(); stalled != nil {
			return stalled.Adding(". This request changed nothing in " + string(group.ID))
		}
	}
	return model.Errorf(model.OutcomeUnknown, "time ran out behind other work on security group %s in %s, and nothing was changed there", group.ID, group.Lane).
		Fixed("Retry with a longer deadline, or raise `ec2Budget`")
}

// visitEach does the work for each rule, with one visit to each of their security groups.
func (m *Manager) visitEach(ctx context.Context, rules []model.Opening, work func(*visit, model.Opening) Result) (results []Result) {
	for len(rules) > 0 {
		group := rules[0].SecurityGroup
		here := slices.DeleteFunc(slices.Clone(rules), func(rule model.Opening) bool { return rule.SecurityGroup != group })
		rules = slices.DeleteFunc(slices.Clone(rules), func(rule model.Opening) bool { return rule.SecurityGroup == group })
		if err := m.visit(ctx, group, func(v *visit) {
			for _, rule := range here {
				results = append(results, work(v, rule))
			}
			m.touch(group)
		}); err != nil {
			for _, rule := range here {
				results = append(results, failed(rule, err))
			}
		}
	}
	return results
}

// find returns the group's rule that admits exactly this, whoever made it, or nil.
func (v *visit) find(ingress model.Ingress) (*model.Rule, error) {
	if v.readAt.IsZero() {
		v.readAt = time.Now()
		v.rules, v.rulesErr = persist(v.ctx, false, func() ([]model.Rule, error) { return v.deps.EC2.Rules(v.ctx, v.group.Lane, v.group.ID) })
		v.mu.Lock()
		if s := v.sites[v.group]; s != nil {
			maps.DeleteFunc(s.revoked, func(_ model.RuleID, at time.Time) bool { return v.readAt.Sub(at) > readLag })
			v.rules = slices.DeleteFunc(v.rules, func(r model.Rule) bool { return !s.revoked[r.ID].IsZero() })
		}
		v.mu.Unlock()
	}
	if i := slices.IndexFunc(v.rules, func(r model.Rule) bool { return r.Ingress() == ingress }); i >= 0 && v.rulesErr == nil {
		return &v.rules[i], nil
	}
	return nil, v.rulesErr
}

// confirmed returns the record as it is once its rule is in place.
func confirmed(record model.RuleRecord) model.RuleRecord {
	record.Claims = slices.Clone(record.Claims)
	for i, claim := range record.Claims {
		if claim.State == model.ClaimPending {
			record.Claims[i].State = model.ClaimHeld
		}
	}
	return record
}

// open commits the record, asks for its rule, and commits the outcome. If AWS refuses, the record becomes ifRefused.
func (v *visit) open(record, ifRefused model.RuleRecord) Result {
	rule, earlierDoubt := record.Opening, record.DoubtUntil
	record.DoubtUntil = time.Now().Add(visitLimit + doubtWindow)
	if err := v.save(record); err != nil {
		return failed(rule, err)
	}
	tags := model.Tags{model.RuleTag: string(record.Mark)}
	maps.Copy(tags, v.settings.Load().of(rule.Lane).RuleTags)
	id, err := persist(v.ctx, true, func() (model.AWSRequestID, error) { return v.deps.EC2.Authorize(v.ctx, rule, tags) })
	switch {
	case err == nil:
		record.DoubtUntil = slices.MaxFunc([]time.Time{earlierDoubt, time.Now().Add(readLag)}, time.Time.Compare)
	case model.AsFailure(err).Kind == model.AlreadySo:
		record.DoubtUntil = earlierDoubt
	case model.AsFailure(err).Unanswered:
		return failed(rule, model.AsError(err).Adding(". The rule may have been added, so the claim stays and the broker keeps trying"))
	default:
		_ = v.save(ifRefused) // If this fails, the claim stays pending, as after a crash.
		return failed(rule, v.explainDenial(err))
	}
	if err := v.save(confirmed(record)); err != nil {
		return failed(rule, model.AsError(err).Adding(". The rule is in place, and the request is recorded; retry"))
	}
	return Result{Rule: rule, Outcome: model.Registered, AWSRequestID: id}
}

// explainDenial names the tag that the security group lacks. AWS names a condition only if a Deny has it.
func (v *visit) explainDenial(err error) error {
	failure, tag := model.AsFailure(err), v.settings.Load().of(v.group.Lane).SecurityGroupTag
	if !failure.Unexplained {
		return err
	}
	if tag.Key == "" {
		return failure.Err.Adding(". If that policy requires a tag on the group, set the account's ingress.securityGroupTag to it, and this error will say whether it is missing")
	}
	if tags, unread := v.tagsOf(v.ctx, v.group.Lane, v.group.ID); unread != nil || tag.Matches(tags[v.group.ID]) {
		return err
	}
	named := *failure.Err
	named.Message = named.Cause() + ". The group lacks the tag " + tag.String() + ", which is the account's ingress.securityGroupTag"
	return named.Fixed("If the group is meant to be opened, give it that tag")
}

// retire forgets the record's claims that hold nothing open any more, and revokes
// the rule if it is the broker's and nothing claims or needs it. A failed read changes nothing.
func (v *visit) retire(record model.RuleRecord) Result {
	rule := record.Opening
	if slices.ContainsFunc(record.Claims, model.RuleClaim.Live) {
		return v.thin(record)
	}
	present, err := v.find(rule.Ingress)
	if err != nil {
		return failed(rule, err)
	}
	result := Result{Rule: rule, Outcome: model.NotRegistered}
	switch {
	case present == nil && v.readAt.Before(record.DoubtUntil):
		return result // It may yet show, and its targets need it.
	case present == nil:
	case present.Mark != record.Mark:
		result.Outcome = model.Unmanaged
	default:
		if result = v.close(record, present.ID); result.Outcome != model.Deregistered {
			return result
		}
	}
	if !v.readAt.Before(record.DoubtUntil) {
		record.DoubtUntil = time.Time{}
	} else if len(record.Claims) == 0 {
		return result
	}
	record.Claims = nil
	if err := v.save(record); err != nil {
		return failed(rule, err)
	}
	return result
}

// thin is retire for a rule that somebody still claims.
func (v *visit) thin(record model.RuleRecord) Result {
	all := record.Claims
	record.Claims = slices.DeleteFunc(slices.Clone(all), func(claim model.RuleClaim) bool {
		// A live claim for the same group has its targets looked at when it goes in turn.
		if claim.Live() || slices.ContainsFunc(all, func(other model.RuleClaim) bool { return other.Live() && other.Group == claim.Group }) {
			return !claim.Live()
		}
		needed, err := v.needs(claim.Group, record.Opening.Ingress)
		return !needed && err == nil
	})
	if len(record.Claims) < len(all) {
		if err := v.save(record); err != nil {
			return failed(record.Opening, err)
		}
	}
	return Result{Rule: record.Opening, Outcome: model.StillClaimed}
}

func (v *visit) close(record model.RuleRecord, id model.RuleID) Result {
	rule := record.Opening
	for _, claim := range record.Claims {
		if needed, err := v.needs(claim.Group, rule.Ingress); err != nil {
			return failed(rule, err)
		} else if needed {
			return Result{Rule: rule, Outcome: model.StillNeeded}
		}
	}
	request, err := persist(v.ctx, true, func() (model.AWSRequestID, error) { return v.deps.EC2.Revoke(v.ctx, rule, id) })
	if err != nil && model.AsFailure(err).Kind != model.AlreadySo {
		return failed(rule, v.explainDenial(err))
	}
	v.touch(v.group)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.sites[v.group].revoked[id] = time.Now()
	return Result{Rule: rule, Outcome: model.Deregistered, AWSRequestID: request}
}

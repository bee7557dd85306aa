package sgrules

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/tgbroker/tgbroker/internal/audit"
	"github.com/tgbroker/tgbroker/internal/model"
)

// Request is an authorized statement of a holder's whole set of rules for a group.
type Request struct {
	// Named is the group as the caller named it. Group is its ARN, unless the set is empty.
	Named, Group model.GroupRef
	Caller       model.Caller
	Instance     string
	Note         string
	TTL          time.Duration
	DryRun       bool
	// Rules may have repeats. Grants names the grant that covers each.
	Rules  []model.Opening
	Grants map[model.Opening]string
	// Audit is what the request's audit lines have in common.
	Audit audit.Line
}

func (r *Request) holder() model.Holder { return r.Caller.Holder(r.Instance) }

// Result is the outcome for one rule.
type Result struct {
	Rule    model.Opening
	Outcome model.Outcome
	// Err is set if and only if the outcome is Failed.
	Err          *model.Error
	AWSRequestID model.AWSRequestID
}

func failed(rule model.Opening, err error) Result {
	return Result{Rule: rule, Outcome: model.Failed, Err: model.AsError(err)}
}

func (m *Manager) putOnRecord(line audit.Line, group model.GroupRef, r Result) {
	if line.AWSRequestID = r.AWSRequestID; group != (model.GroupRef{}) {
		line.TargetGroup = group.String()
	}
	m.deps.Audit.Rule(line, r.Rule, r.Outcome, r.Err)
}

// Sync claims the rules, and then releases the holder's others, unless all of
// these failed. One holder's calls must not overlap.
func (m *Manager) Sync(ctx context.Context, req *Request) (results, released []Result) {
	outcomes := map[model.Opening]Result{}
	var unheld []model.Opening
	for _, rule := range req.Rules {
		if !req.DryRun && m.renew(req, rule) {
			outcomes[rule] = Result{Rule: rule, Outcome: model.Registered}
		} else if !slices.Contains(unheld, rule) {
			unheld = append(unheld, rule)
		}
	}
	for _, result := range m.visitEach(ctx, unheld, func(v *visit, rule model.Opening) Result { return v.claim(req, rule) }) {
		line := req.Audit
		line.Grant, outcomes[result.Rule] = req.Grants[result.Rule], result
		m.putOnRecord(line, req.Group, result)
	}
	for _, rule := range req.Rules {
		results = append(results, outcomes[rule])
	}
	if len(results) > 0 && !slices.ContainsFunc(results, func(r Result) bool { return r.Err == nil }) {
		return results, nil
	}

	unwanted := map[model.GroupRef][]model.Opening{}
	for _, claim := range m.Claims(req.Named) {
		if claim.Holder() == req.holder() && claim.Standing() && (claim.Group != req.Group || !slices.Contains(req.Rules, claim.Rule)) {
			unwanted[claim.Group] = append(unwanted[claim.Group], claim.Rule)
		}
	}
	for group, rules := range unwanted {
		for _, result := range m.visitEach(ctx, rules, func(v *visit, rule model.Opening) Result { return v.release(req, group, rule) }) {
			m.putOnRecord(req.Audit, group, result)
			released = append(released, result)
		}
	}
	return results, released
}

// renew starts the claim's lease again, and reports whether it was as the request wants it.
func (m *Manager) renew(req *Request, rule model.Opening) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.sites[rule.SecurityGroup]
	if s == nil {
		return false
	}
	record := s.records[rule.Ingress]
	claim := record.ClaimOf(req.holder(), req.Group)
	if claim == nil || !claim.Standing() {
		return false
	}
	// A lapsed claim may be on its way out, so it is revived only in its group's turn.
	if record.Claims = []model.RuleClaim{*claim}; m.stamped(s, record).Claims[0].Lease.Lapsed {
		return false
	}
	s.heard[claimKey{rule.Ingress, req.holder(), req.Group}] = time.Now()
	return claim.State == model.ClaimHeld && claim.TTL == req.TTL
}

func (m *Manager) hear(req *Request, rule model.Opening) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sites[rule.SecurityGroup].heard[claimKey{rule.Ingress, req.holder(), req.Group}] = time.Now()
}

func (v *visit) claim(req *Request, rule model.Opening) Result {
	present, err := v.find(rule.Ingress)
	switch {
	case err != nil:
		return failed(rule, err)
	case req.DryRun:
		return Result{Rule: rule, Outcome: model.Valid}
	}
	before := v.record(rule)
	before.Mark = cmp.Or(before.Mark, model.RuleMark(rand.Text()))
	record := before
	record.Claims = slices.Clone(before.Claims)
	if record.ClaimOf(req.holder(), req.Group) == nil {
		record.Claims = append(record.Claims, model.RuleClaim{Group: req.Group, Claim: model.Claim{Caller: req.Caller, Instance: req.Instance, Created: time.Now()}})
	}
	claim := record.ClaimOf(req.holder(), req.Group)
	claim.Caller, claim.TTL, claim.Note, claim.State = req.Caller, req.TTL, cmp.Or(req.Note, claim.Note), model.ClaimPending

	result := Result{Rule: rule, Outcome: model.Registered}
	if present == nil {
		result = v.open(record, before)
	} else if err := v.save(confirmed(record)); err != nil {
		result = failed(rule, err)
	}
	if kept := v.record(rule).ClaimOf(req.holder(), req.Group); kept != nil && kept.Standing() {
		v.hear(req, rule)
	}
	return result
}

func (v *visit) release(req *Request, group model.GroupRef, rule model.Opening) Result {
	record := v.record(rule)
	claim := record.ClaimOf(req.holder(), group)
	switch {
	case req.DryRun:
		return Result{Rule: rule, Outcome: model.Valid}
	case claim == nil: // It had lapsed.
		return Result{Rule: rule, Outcome: model.NotRegistered}
	}
	claim.State = model.ClaimReleasing
	if err := v.save(record); err != nil {
		return failed(rule, err)
	}
	result := v.retire(record)
	if result.Err != nil {
		result.Err = result.Err.Adding(". The release is recorded, and the broker keeps trying")
	}
	return result
}

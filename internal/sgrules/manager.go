// Package sgrules keeps the claims on security-group rules, and makes EC2 agree
// with them. A rule stays while anyone claims it or a target still needs it.
//
// Each record has a mark of its own, which is stored before the rule is asked
// for and is the rule's tag. So a read tells the broker's rule from an identical
// one, whatever a crash cut short, and nothing else is ever revoked.
//
// Work on one security group takes turns. Renewals need no turn, and stay in memory.
package sgrules

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/tgbroker/tgbroker/internal/audit"
	"github.com/tgbroker/tgbroker/internal/groups"
	"github.com/tgbroker/tgbroker/internal/model"
	"github.com/tgbroker/tgbroker/internal/targets"
	"github.com/tgbroker/tgbroker/internal/turns"
)

// Store keeps records. SaveRules is atomic and durable.
type Store interface {
	LoadRules(ctx context.Context) ([]model.RuleRecord, error)
	SaveRules(put []model.RuleRecord, drop []model.RuleMark) error
}

// EC2 is the calls that this package makes. Each fails with a *model.Failure.
type EC2 interface {
	Interfaces(ctx context.Context, lane model.Lane, vpc model.VPCID, ids ...model.TargetID) ([]model.Interface, error)
	InterfacesIn(ctx context.Context, group model.SecurityGroup) ([]model.Interface, error)
	SecurityGroupTags(ctx context.Context, lane model.Lane, ids []model.SecurityGroupID) (map[model.SecurityGroupID]model.Tags, error)
	Rules(ctx context.Context, lane model.Lane, group model.SecurityGroupID) ([]model.Rule, error)
	Authorize(ctx context.Context, rule model.Opening, tags model.Tags) (model.AWSRequestID, error)
	Revoke(ctx context.Context, rule model.Opening, id model.RuleID) (model.AWSRequestID, error)
}

// Authorizer judges a stored claim by today's policy. It fails if that rests on tags that cannot be read.
type Authorizer interface {
	CoversRule(ctx context.Context, rule model.Opening, claim model.RuleClaim) (bool, error)
}

// Settings can change while a Manager runs.
type Settings struct {
	ResyncInterval time.Duration
	Clusters       model.Clusters
	Accounts       []model.AccountMapping
	// Paused says where the broker must start no write by itself.
	Paused func(model.Lane) bool
}

func (s *Settings) of(lane model.Lane) model.IngressSettings {
	return model.MappingFor(s.Accounts, lane).Ingress
}

// Deps is what a Manager works with.
type Deps struct {
	Store      Store
	EC2        EC2
	Directory  *groups.Directory
	Targets    *targets.Manager
	Authorizer Authorizer
	Issuers    targets.Issuers
	Audit      *audit.Log
	Log        *slog.Logger
}

// Manager is safe for concurrent use.
type Manager struct {
	deps     Deps
	settings atomic.Pointer[Settings]
	started  time.Time
	located  *lru.Cache[locationKey, location]
	turns    turns.Turns[model.SecurityGroup]
	// visiting has a *hop.Probe for each model.SecurityGroup whose turn is taken.
	visiting sync.Map

	ctx     context.Context
	stop    context.CancelFunc
	tenders sync.WaitGroup

	mu    sync.Mutex
	sites map[model.SecurityGroup]*site
	// byName has the rules that have claims for each group, by the group's name.
	byName map[model.GroupRef]map[model.Opening]bool
}

// site is a security group that has records. Manager.mu guards it, and its records change only in its turn.
type site struct {
	// records are replaced, never modified.
	records map[model.Ingress]model.RuleRecord
	// heard says when each claim was last renewed, if that was since the start.
	heard map[claimKey]time.Time
	// revoked has the rules that reads may still show.
	revoked map[model.RuleID]time.Time
	// changedAt is the time of the last request or revocation.
	changedAt time.Time
	wake      chan struct{}
}

type claimKey struct {
	rule   model.Ingress
	holder model.Holder
	group  model.GroupRef
}

// Start loads the records, resumes unfinished work and begins to repair drift.
func Start(ctx context.Context, deps Deps, settings Settings) (*Manager, error) {
	stored, err := deps.Store.LoadRules(ctx)
	if err != nil {
		return nil, err
	}
	m := &Manager{deps: deps, started: time.Now(), sites: map[model.SecurityGroup]*site{}, byName: map[model.GroupRef]map[model.Opening]bool{}}
	m.located, _ = lru.New[locationKey, location](maxLocations) // fails only for a size below 1
	m.ctx, m.stop = context.WithCancel(context.Background())
	m.settings.Store(&settings)
	for _, record := range stored {
		m.install(record, false)
	}
	return m, nil
}

// Apply changes the settings.
func (m *Manager) Apply(settings Settings) {
	m.settings.Store(&settings)
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range m.sites {
		s.poke()
	}
}

// Close ends the background work. What is unfinished is in the store.
func (m *Manager) Close() {
	m.mu.Lock()
	m.stop()
	m.mu.Unlock()
	m.tenders.Wait()
}

func (s *site) poke() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// touch has the group swept more often for a while.
func (m *Manager) touch(group model.SecurityGroup) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.sites[group]; s != nil {
		s.changedAt = time.Now()
		s.poke()
	}
}

// save commits the record, or deletes it if there is nothing left to remember. The caller has its turn.
func (m *Manager) save(record model.RuleRecord) (err error) {
	empty := len(record.Claims) == 0 && record.DoubtUntil.IsZero()
	if empty {
		err = m.deps.Store.SaveRules(nil, []model.RuleMark{record.Mark})
	} else {
		err = m.deps.Store.SaveRules([]model.RuleRecord{record}, nil)
	}
	if err == nil {
		m.install(record, empty)
	}
	return err
}

func (m *Manager) install(record model.RuleRecord, deleted bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	rule, s := record.Opening, m.sites[record.Opening.SecurityGroup]
	if s == nil {
		s = &site{
			records: map[model.Ingress]model.RuleRecord{}, heard: map[claimKey]time.Time{}, revoked: map[model.RuleID]time.Time{},
			changedAt: time.Now(), wake: make(chan struct{}, 1),
		}
		if m.sites[rule.SecurityGroup] = s; m.ctx.Err() == nil {
			m.tenders.Go(func() { m.tend(rule.SecurityGroup, s) })
		}
	}
	for _, old := range s.records[rule.Ingress].Claims {
		name := old.Group.WithoutID()
		if delete(m.byName[name], rule); len(m.byName[name]) == 0 {
			delete(m.byName, name)
		}
		if record.ClaimOf(old.Holder(), old.Group) == nil {
			delete(s.heard, claimKey{rule.Ingress, old.Holder(), old.Group})
		}
	}
	for _, claim := range record.Claims {
		name := claim.Group.WithoutID()
		if m.byName[name] == nil {
			m.byName[name] = map[model.Opening]bool{}
		}
		m.byName[name][rule] = true
	}
	record.Claims = slices.Clone(record.Claims)
	if s.records[rule.Ingress] = record; deleted {
		delete(s.records, rule.Ingress)
	}
	s.poke()
}

// stamped returns a copy of the record with its leases as they stand now. As
// with targets, time in which a holder could not be heard does not count. m.mu is held.
func (m *Manager) stamped(s *site, record model.RuleRecord) model.RuleRecord {
	record.Claims = slices.Clone(record.Claims)
	for i, claim := range record.Claims {
		if record.Claims[i].Lease = (model.Lease{}); claim.TTL != 0 {
			heard := s.heard[claimKey{record.Opening.Ingress, claim.Holder(), claim.Group}]
			from := slices.MaxFunc([]time.Time{heard, m.started, claim.Created, m.deps.Issuers.OutageEnd(claim.Caller.Principal.Issuer())}, time.Time.Compare)
			record.Claims[i].Lease = model.Lease{Expires: from.Add(claim.TTL), Lapsed: time.Since(from) >= claim.TTL, Silent: time.Since(heard) >= claim.TTL}
		}
	}
	return record
}

// record returns a copy of the rule's record. Its Mark is empty if there is none.
func (m *Manager) record(rule model.Opening) model.RuleRecord {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.sites[rule.SecurityGroup]; s != nil && s.records[rule.Ingress].Mark != "" {
		return m.stamped(s, s.records[rule.Ingress])
	}
	return model.RuleRecord{Opening: rule}
}

func (m *Manager) recordsIn(group model.SecurityGroup) (records []model.RuleRecord) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.sites[group]; s != nil {
		for _, record := range s.records {
			records = append(records, m.stamped(s, record))
		}
	}
	slices.SortFunc(records, func(a, b model.RuleRecord) int { return a.Opening.Compare(b.Opening) })
	return records
}

// Claim is a claim with its rule.
type Claim struct {
	model.RuleClaim
	Rule model.Opening
}

// Claims returns, by rule, the claims for the groups that the reference can mean.
func (m *Manager) Claims(ref model.GroupRef) (claims []Claim) {
	m.mu.Lock()
	rules := slices.Collect(maps.Keys(m.byName[ref.WithoutID()]))
	m.mu.Unlock()
	slices.SortFunc(rules, model.Opening.Compare)
	for _, rule := range rules {
		for _, claim := range m.record(rule).Claims {
			if claim.Group == ref || claim.Group.WithoutID() == ref {
				claims = append(claims, Claim{claim, rule})
			}
		}
	}
	return claims
}

// Census counts the rules that have a live claim, and those that have only others.
func (m *Manager) Census() (claimed, closing int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range m.sites {
		for _, record := range s.records {
			if slices.ContainsFunc(m.stamped(s, record).Claims, model.RuleClaim.Live) {
				claimed++
			} else if len(record.Claims) > 0 {
				closing++
			}
		}
	}
	return claimed, closing
}

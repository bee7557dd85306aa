package service

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/tgbroker/tgbroker/internal/model"
	"github.com/tgbroker/tgbroker/internal/policy"
	"github.com/tgbroker/tgbroker/internal/targets"
)

// Write is what the requests that change something have in common.
type Write struct {
	Group model.GroupRef
	// Targets are as the caller gave them: ports may be omitted, and targets repeated.
	Targets  []model.TargetSpec
	Instance string
	Note     string
	DryRun   bool
	// TTL is Register's. Zero means for good.
	TTL time.Duration
}

// Reply has one result for each target of a Write, in order.
type Reply struct {
	Results []model.Result
	// Released is Sync's.
	Released []model.Result
	Warnings []string
}

const dryRunWarning = "a dry run makes no write, so it cannot prove that the role has write permission, or that AWS would accept these targets"

// sheet collects a write's results.
type sheet struct {
	Write
	call Call
	// group is zero until it is known, and may be shown to the caller.
	group   model.GroupRef
	results []model.Result
	grants  []policy.GrantName
}

func newSheet(call Call, w Write) *sheet {
	return &sheet{Write: w, call: call, results: make([]model.Result, len(w.Targets)), grants: make([]policy.GrantName, len(w.Targets))}
}

func (s *sheet) question(action policy.Action) question {
	return question{caller: s.call.Caller, action: action, group: s.Group, targets: identities(s.Targets), ttl: s.TTL, afresh: s.DryRun}
}

func (s *sheet) granted(l leave) { s.group, s.grants = l.group.ARN, l.grants }

// resolved returns the ith target with its port filled in.
func (s *sheet) resolved(group model.Group, i int) model.TargetSpec {
	return model.TargetSpec{Target: group.Resolve(s.Targets[i].Target), Placement: s.Targets[i].Placement}
}

// open returns the indexes of the targets that have no result yet.
func (s *sheet) open() (indexes []int) {
	for i, result := range s.results {
		if result.Outcome == "" {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// request is the Manager's request for these targets, each once.
func (s *sheet) request(group model.Group, specs map[int]model.TargetSpec) *targets.Request {
	req := &targets.Request{Group: group, Caller: s.call.Caller, Instance: s.Instance, Note: s.Note, TTL: s.TTL, DryRun: s.DryRun, Audit: s.call.Audit}
	req.Audit.TargetGroup = group.ARN.String()
	req.Grants = map[model.Target]string{}
	for _, i := range slices.Sorted(maps.Keys(specs)) {
		if _, repeated := req.Grants[specs[i].Target]; !repeated {
			req.Targets = append(req.Targets, specs[i])
			req.Grants[specs[i].Target] = string(s.grants[i])
		}
	}
	return req
}

// enter gives each of these targets its result. A failure is never overwritten.
func (s *sheet) enter(specs map[int]model.TargetSpec, results []model.Result) {
	byTarget := make(map[model.Target]model.Result, len(results))
	for _, result := range results {
		byTarget[result.Target.Target] = result
	}
	for i, spec := range specs {
		if s.results[i].Err == nil {
			s.results[i] = byTarget[spec.Target]
		}
	}
}

func (s *sheet) metDeletedGroup() bool {
	return slices.ContainsFunc(s.results, func(r model.Result) bool { return r.Err != nil && r.Err.Reason == model.TargetGroupNotFound })
}

// finish puts the results on record.
func (s *Service) finish(sh *sheet) Reply {
	line := sh.call.Audit
	line.TargetGroup = cmp.Or(sh.group, sh.Group).String()
	grants := make(map[model.Target]string, len(sh.results))
	for i, result := range sh.results {
		grants[result.Target.Target] = string(sh.grants[i])
	}
	s.audit.Results(line, sh.results, grants)
	reply := Reply{Results: sh.results}
	if sh.DryRun {
		reply.Warnings = []string{dryRunWarning}
	}
	return reply
}

// write runs a request, again if its group's name was stale, and puts it on record.
func (s *Service) write(call Call, w Write, attempt func(*sheet) error) (Reply, error) {
	sh, err := twiceIfStale(w.Group, func() (*sheet, bool, error) {
		sh := newSheet(call, w)
		err := attempt(sh)
		return sh, sh.group != model.GroupRef{} && (model.IsGroupGone(err) || sh.metDeletedGroup()), err
	})
	if err != nil {
		return Reply{}, err
	}
	return s.finish(sh), nil
}

func identities(specs []model.TargetSpec) []model.Target {
	ids := make([]model.Target, len(specs))
	for i, spec := range specs {
		ids[i] = spec.Target
	}
	return ids
}

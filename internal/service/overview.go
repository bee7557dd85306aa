package service

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tgbroker/tgbroker/internal/model"
)

// Grouping says what each row of an Overview stands for.
type Grouping int

// The groupings.
const (
	ByCluster Grouping = iota
	ByAccount
	ByGroup
)

// unknownHealth stands for the state of a target whose group has not been read.
const unknownHealth model.HealthState = "unknown"

// Overview is the answer to GetStatus.
type Overview struct {
	Rows      []*OverviewRow
	Total     *OverviewRow
	Drains    []DrainStatus
	Attention []Attention
}

// OverviewRow counts targets.
type OverviewRow struct {
	Key             string
	Groups, Targets int
	ByHealth        map[model.HealthState]int
	ByState         map[State]int
	// ReadAt is the oldest of the groups' last reads, or zero if none has been read.
	ReadAt time.Time
}

func newOverviewRow(key string) *OverviewRow {
	return &OverviewRow{Key: key, ByHealth: map[model.HealthState]int{}, ByState: map[State]int{}}
}

// count adds a target. claims are those of its claims that belong in this row.
func (r *OverviewRow) count(health model.HealthState, claims []ClaimStatus, unmanaged bool) {
	r.Targets++
	r.ByHealth[health]++
	if unmanaged {
		r.ByState[Unmanaged]++
	}
	for _, state := range ClaimStates {
		for i := range claims {
			if state != Leased && claims[i].Is(state) {
				r.ByState[state]++
				break
			}
		}
	}
}

// addGroup adds the counts of one group, whose last read began at readAt.
func (r *OverviewRow) addGroup(counts *OverviewRow, readAt time.Time) {
	r.Groups++
	r.Targets += counts.Targets
	for health, count := range counts.ByHealth {
		r.ByHealth[health] += count
	}
	for state, count := range counts.ByState {
		r.ByState[state] += count
	}
	if r.ReadAt.IsZero() || !readAt.IsZero() && readAt.Before(r.ReadAt) {
		r.ReadAt = readAt
	}
}

// AttentionKind says what is wrong. It is part of the API.
type AttentionKind string

// The kinds.
const (
	AccountFailing     AttentionKind = "account_failing"
	NoHealthyTarget    AttentionKind = "no_healthy_target"
	BelowFloor         AttentionKind = "below_floor"
	DrainBlocked       AttentionKind = "drain_blocked"
	UnauthorizedClaims AttentionKind = "unauthorized"
	LapsedLeases       AttentionKind = "lapsed"
	UnmanagedTargets   AttentionKind = "unmanaged"
)

var byUrgency = []AttentionKind{AccountFailing, NoHealthyTarget, BelowFloor, DrainBlocked, UnauthorizedClaims, LapsedLeases, UnmanagedTargets}

// Attention is something that a person should look at.
type Attention struct {
	Kind AttentionKind
	// Subject has no name if it stands for a lane, and is zero if the caller may not be told.
	Subject model.GroupRef
	Detail  string
}

func (o *Overview) note(kind AttentionKind, subject model.GroupRef, detail string) {
	o.Attention = append(o.Attention, Attention{kind, subject, detail})
}

// GetStatus sums up the groups that have claims and that the caller may list. It asks AWS only for tags that a grant rests on.
func (s *Service) GetStatus(ctx context.Context, call Call, by Grouping) (Overview, error) {
	lister, err := s.authorizer.AuthorizeLister(call.Caller, model.GroupRef{})
	if err != nil {
		return Overview{}, err
	}
	tagsCtx, cancel := forBulkTags(ctx)
	defer cancel()
	groups, tagsErr := lister.Keep(tagsCtx, s.targets.Groups())
	sortByARN(groups)

	o := Overview{Total: newOverviewRow("")}
	if tagsErr != nil {
		o.note(AccountFailing, model.GroupRef{}, fmt.Sprintf("some groups are left out, as tags that your grants depend on could not be read (%s)", model.AsError(tagsErr).Reason))
	}
	rows := map[string]*OverviewRow{}
	visible := make(map[model.GroupRef]bool, len(groups))
	for _, group := range groups {
		visible[group.ARN] = true
		counts := s.countGroup(group.ARN)
		o.Total.addGroup(counts.all, counts.readAt)
		o.noteGroup(group.ARN, counts)
		for _, part := range counts.partsBy(by, group.ARN) {
			if rows[part.Key] == nil {
				rows[part.Key] = newOverviewRow(part.Key)
			}
			rows[part.Key].addGroup(part, counts.readAt)
		}
	}
	o.Rows = slices.SortedFunc(maps.Values(rows), func(a, b *OverviewRow) int { return cmp.Compare(a.Key, b.Key) })
	s.noteFailingLanes(&o, groups)
	s.addDrains(&o, call, visible)
	slices.SortStableFunc(o.Attention, func(a, b Attention) int { return slices.Index(byUrgency, a.Kind) - slices.Index(byUrgency, b.Kind) })
	return o, nil
}

// groupCounts counts one group's targets, all together and for each cluster.
type groupCounts struct {
	all       *OverviewRow
	byCluster map[string]*OverviewRow
	readAt    time.Time
	// serving counts the targets that get traffic as healthy ones.
	serving int
}

func (s *Service) countGroup(group model.GroupRef) groupCounts {
	records, view := s.targets.Records(group), s.directory.LastView(group)
	coverage := s.authorizer.LastCoverage(group)
	counts := groupCounts{all: newOverviewRow(""), byCluster: map[string]*OverviewRow{}, readAt: view.ReadAt}
	for _, target := range presentOrClaimed(view, records) {
		status := statusOf(group, target, view, records[target], coverage, s.drains)
		if len(status.Claims) == 0 && !status.Registered() {
			continue // It has been released, and is only finishing its connections.
		}
		if status.Serving() {
			counts.serving++
		}
		health := cmp.Or(lastHealth(view, target), unknownHealth)
		counts.all.count(health, status.Claims, status.Unmanaged)
		counts.countByCluster(health, status)
	}
	return counts
}

// countByCluster adds the target to the row of each issuer that claims it, or with no
// claim to the row of the empty name. It reorders the claims.
func (c *groupCounts) countByCluster(health model.HealthState, status TargetStatus) {
	claims := status.Claims
	if len(claims) == 0 {
		c.clusterRow("").count(health, nil, status.Unmanaged)
	}
	slices.SortFunc(claims, func(a, b ClaimStatus) int { return cmp.Compare(clusterOf(a), clusterOf(b)) })
	for len(claims) > 0 {
		cluster, end := clusterOf(claims[0]), 1
		for end < len(claims) && clusterOf(claims[end]) == cluster {
			end++
		}
		c.clusterRow(cluster).count(health, claims[:end], status.Unmanaged)
		claims = claims[end:]
	}
}

func clusterOf(claim ClaimStatus) string { return claim.Caller.Principal.Issuer() }

func (c *groupCounts) clusterRow(cluster string) *OverviewRow {
	if c.byCluster[cluster] == nil {
		c.byCluster[cluster] = newOverviewRow(cluster)
	}
	return c.byCluster[cluster]
}

// partsBy returns the group's counts under the key of each row that they belong in.
func (c *groupCounts) partsBy(by Grouping, group model.GroupRef) []*OverviewRow {
	switch by {
	case ByAccount:
		c.all.Key = string(group.Account)
	case ByGroup:
		c.all.Key = group.String()
	case ByCluster:
		return slices.Collect(maps.Values(c.byCluster))
	}
	return []*OverviewRow{c.all}
}

func (o *Overview) noteGroup(group model.GroupRef, c groupCounts) {
	if c.serving == 0 && c.all.Targets > 0 && !c.readAt.IsZero() {
		o.note(NoHealthyTarget, group, fmt.Sprintf("0 of %d targets are healthy", c.all.Targets))
	}
	for kind, state := range map[AttentionKind]State{UnauthorizedClaims: Unauthorized, LapsedLeases: Lapsed, UnmanagedTargets: Unmanaged} {
		if count := c.all.ByState[state]; count > 0 {
			o.note(kind, group, fmt.Sprintf("%d of %d targets are %s", count, c.all.Targets, state))
		}
	}
}

// noteFailingLanes gives only the reason of a failure, as its message may be about a group that the caller may not list.
func (s *Service) noteFailingLanes(o *Overview, groups []model.Group) {
	statuses := s.lanes.Statuses()
	for _, group := range groups {
		if status := statuses[group.ARN.Lane]; status.Failure != nil {
			o.note(AccountFailing, model.GroupRef{Lane: group.ARN.Lane},
				fmt.Sprintf("every read has failed for %v, with %s", time.Since(status.FailingSince).Round(time.Second), status.Failure.Reason))
			delete(statuses, group.ARN.Lane)
		}
	}
}

// addDrains adds those that the caller manages, and as much of the others as List would show.
func (s *Service) addDrains(o *Overview, call Call, visible map[model.GroupRef]bool) {
	drainer, _ := s.authorizer.AuthorizeDrainer(call.Caller) // The zero value manages none.
	set := s.drains.Current()
	report := s.targets.DrainReport(set)
	for _, name := range drainNames(set, report) {
		d, inForce := set.Find(name)
		managed := inForce && drainer.Manages(d)
		if !managed {
			d = model.Drain{Name: name, Note: d.Note, Expires: d.Expires}
		}
		all := sumUp(d, report[name], func(group model.GroupRef) bool { return visible[group] })
		if managed || len(all.Groups) > 0 {
			o.Drains = append(o.Drains, DrainStatus{Drain: d, Ended: !inForce, Total: all.Total})
		}
		for _, progress := range all.Groups {
			if progress.BelowFloor {
				o.note(BelowFloor, progress.Group, fmt.Sprintf("drain %s holds %d targets out; %d are healthy, and the floor is %d", name, progress.HeldOut, progress.Healthy, progress.Floor))
			}
			if progress.Blocked > 0 {
				o.note(DrainBlocked, progress.Group, fmt.Sprintf("drain %s cannot move %d targets: %s", name, progress.Blocked, progress.WhyBlocked))
			}
		}
	}
}

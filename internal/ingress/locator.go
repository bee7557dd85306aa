package ingress

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/tgbroker/tgbroker/internal/aws/awsaccount"
	"github.com/tgbroker/tgbroker/internal/model"
	"github.com/tgbroker/tgbroker/internal/targets"
)

const (
	maxLocations = 100_000
	// maxLocationAge bounds how long a change of an interface's security groups goes unseen.
	maxLocationAge = 5 * time.Minute
	// minNotFoundAge is the shortest time for which "on no interface" is cached.
	minNotFoundAge = 5 * time.Second
	// refreshTimeout is how long a caller waits for EC2 when the cache has an older answer.
	refreshTimeout = 2 * time.Second
)

// searchScope is where to look for network interfaces. Targets with the same scope share one call to EC2.
type searchScope struct {
	lane model.Lane
	// vpc is empty for all of the lane's VPCs.
	vpc model.VPCID
	// preferredVPC decides if several VPCs have the same address.
	preferredVPC model.VPCID
	targetType   model.TargetType
	family       model.Family
	// tag decides if an interface has several security groups.
	tag awsaccount.TagSelector
}

// locationKey names one target in the cache.
type locationKey struct {
	scope searchScope
	group model.GroupRef
	id    model.TargetID
	// claimedAt tells apart the pods that have had the same address.
	claimedAt time.Time
}

// location is the result of looking for a target. It has neither a group nor an error if the target is on no interface.
type location struct {
	group model.SecurityGroupID
	// err is why no one security group could be chosen.
	err error
	// readAt and readSeq say when the search began.
	readAt  time.Time
	readSeq seq
}

// expired reports whether the location is too old to use. EC2 may be slow to show a new
// target's interface, so "on no interface" lasts only as long as the claim was old when it was read.
func (l location) expired(claimedAt, now time.Time) bool {
	maxAge := maxLocationAge
	if l.group == "" {
		claimAge := l.readAt.Sub(claimedAt)
		maxAge = min(maxLocationAge, max(minNotFoundAge, claimAge))
	}
	return now.Sub(l.readAt) >= maxAge
}

// locator finds the security groups of targets, and caches them. It is safe for concurrent use.
type locator struct {
	ec2      retryingEC2
	targets  *targets.Manager
	settings *atomic.Pointer[Settings]

	cache    *lru.Cache[locationKey, location]
	sequence sequence
	locks    tracedLocks[searchScope]
	waiting  waitingKeys
}

func newLocator(ec2 retryingEC2, claims *targets.Manager, settings *atomic.Pointer[Settings]) *locator {
	cache, _ := lru.New[locationKey, location](maxLocations) // It fails only for a size below 1.
	return &locator{ec2: ec2, targets: claims, settings: settings, cache: cache}
}

func (l *locator) locate(ctx context.Context, group model.Group, caller model.Caller, instance string) (Places, error) {
	var places Places
	if group.Type != model.TypeIP && group.Type != model.TypeInstance {
		return places, model.Errorf(model.InvalidRequest,
			"target group %s takes targets of type %q, and the broker opens ports only for addresses and instances", group.ARN, group.Type)
	}
	arrived := l.sequence.next()
	found := map[model.SecurityGroup]bool{}
	var notFound []string
	for scope, keys := range l.heldTargets(group, caller, instance) {
		warning, err := l.refresh(ctx, scope, keys, arrived)
		if err != nil && ctx.Err() != nil {
			return places, err
		}
		places.Unplaced = cmp.Or(places.Unplaced, err) // The targets that were found still get their rules.
		if warning != "" {
			places.Warnings = append(places.Warnings, warning)
		}
		for _, key := range keys {
			cached, inCache := l.cache.Get(key)
			switch {
			case !inCache && err != nil:
				continue
			case cached.err != nil:
				places.Unplaced = cmp.Or(places.Unplaced, cached.err)
			case cached.group == "":
				vpc := cmp.Or(string(scope.vpc), "(any VPC)")
				notFound = append(notFound, fmt.Sprintf("no network interface in %s %s has %s", scope.lane, vpc, key.id))
			default:
				found[model.SecurityGroup{Lane: scope.lane, ID: cached.group}] = true
			}
		}
	}
	switch {
	case len(found) > 0:
		places.Groups = slices.SortedFunc(maps.Keys(found), func(a, b model.SecurityGroup) int { return cmp.Compare(a.ID, b.ID) })
		places.Warnings = append(places.Warnings, notFound...)
		return places, nil
	case places.Unplaced != nil:
		return places, places.Unplaced
	case len(notFound) > 0:
		return places, model.Errorf(model.SecurityGroupUnclear, "%s", notFound[0]).
			WithFix("If it belongs to a cluster in another account or VPC, set `account` and `region` on that cluster's issuer")
	default:
		return places, model.Errorf(model.SecurityGroupUnclear,
			"this holder has no registered target in %s, so there is no security group to open", group.ARN).
			WithFix("Register the targets first, with the same `instance`")
	}
}

// heldTargets returns the holder's registered targets, by where to look for them.
func (l *locator) heldTargets(group model.Group, caller model.Caller, instance string) map[searchScope][]locationKey {
	settings := l.settings.Load()
	keys := map[searchScope][]locationKey{}
	for _, record := range l.targets.Own(group.ARN, caller.Holder(instance)) {
		claim := record.Claims[0]
		if !claim.Renewable() || claim.State != model.ClaimHeld {
			continue
		}
		scope := searchScope{lane: group.ARN.Lane, vpc: group.VPC, preferredVPC: group.VPC, targetType: group.Type, family: group.Family}
		if cluster, named := settings.Clusters.OfHolder(caller, record.Target.ID); named {
			scope.lane = model.Lane{Account: cluster.Account, Region: cmp.Or(cluster.Region, group.ARN.Region)}
			scope.vpc = ""
		}
		scope.tag = settings.forAccount(scope.lane).SecurityGroupTag
		keys[scope] = append(keys[scope], locationKey{scope: scope, group: group.ARN, id: record.Target.ID, claimedAt: claim.Created})
	}
	return keys
}

// refresh brings the keys' cache entries up to date. If that fails and the
// cache has an older answer for each, it returns a warning and no error.
func (l *locator) refresh(ctx context.Context, scope searchScope, keys []locationKey, arrived seq) (warning string, err error) {
	stale, haveOlder := l.staleKeys(keys, arrived)
	if len(stale) == 0 {
		return "", nil
	}
	if !haveOlder {
		return "", l.searchShared(ctx, scope, stale, arrived)
	}
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	err = l.searchShared(ctx, scope, stale, arrived)
	if err != nil {
		warning = "the targets' security groups are as last seen: " + model.AsError(err).Cause()
	}
	return warning, nil
}

// staleKeys returns the keys that must be looked for, and whether the cache has an older answer for all of those.
// The result of a search that began after the caller arrived is never stale, even if it is an error.
func (l *locator) staleKeys(keys []locationKey, arrived seq) (stale []locationKey, haveOlder bool) {
	haveOlder = true
	for _, key := range keys {
		cached, inCache := l.cache.Get(key)
		if cached.readSeq >= arrived {
			continue
		}
		if !inCache || cached.err != nil {
			stale = append(stale, key)
			haveOlder = false
		} else if cached.expired(key.claimedAt, time.Now()) {
			stale = append(stale, key)
		}
	}
	return stale, haveOlder
}

// searchShared runs one search at a time in each scope. Each search also looks for
// the targets of all who wait behind it, so that many callers cost few calls to EC2.
func (l *locator) searchShared(ctx context.Context, scope searchScope, keys []locationKey, arrived seq) error {
	l.waiting.add(scope, keys)
	defer l.waiting.remove(scope, keys)
	ctx, err := l.locks.lock(ctx, scope, "the security groups in "+scope.lane.String())
	if err != nil {
		return err
	}
	defer l.locks.unlock(scope)
	stale, _ := l.staleKeys(keys, arrived)
	if len(stale) == 0 {
		return nil
	}
	err = l.search(ctx, scope, append(stale, l.waiting.in(scope)...))
	if left, _ := l.staleKeys(keys, arrived); len(left) == 0 {
		return nil // If the search failed, it did so for another caller's targets.
	}
	return err
}

// search asks EC2 for the targets' interfaces and caches a location for each.
// A target whose security group is unclear does not fail the others.
// If the search fails, the targets that it did find are still cached.
func (l *locator) search(ctx context.Context, scope searchScope, keys []locationKey) error {
	readAt := time.Now()
	readSeq := l.sequence.next()
	ids := map[model.TargetID]bool{}
	for _, key := range keys {
		ids[key.id] = true
	}
	interfaces, searchErr := l.ec2.interfaces(ctx, scope.lane, scope.vpc, slices.Sorted(maps.Keys(ids)))
	picker := newPicker(l.ec2, scope, interfaces)
	for _, key := range keys {
		if searchErr != nil && len(picker.interfacesOf(key.id)) == 0 {
			continue
		}
		group, err := picker.pick(ctx, key.id)
		if err != nil && ctx.Err() != nil {
			return cmp.Or(searchErr, err) // Only this caller has timed out, so the error is not cached for the others.
		}
		found := location{group: group, err: err, readAt: readAt, readSeq: readSeq}
		earlier, _ := l.cache.Get(key)
		if earlier.group != "" && picker.failedOnTags(err) {
			found.group = earlier.group
			found.err = nil
		}
		l.cache.Add(key, found)
	}
	return searchErr
}

// waitingKeys has the targets that callers are waiting to have located. Its zero value is ready.
type waitingKeys struct {
	mu   sync.Mutex
	keys map[searchScope]map[locationKey]bool
}

func (w *waitingKeys) add(scope searchScope, keys []locationKey) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.keys == nil {
		w.keys = map[searchScope]map[locationKey]bool{}
	}
	if w.keys[scope] == nil {
		w.keys[scope] = map[locationKey]bool{}
	}
	for _, key := range keys {
		w.keys[scope][key] = true
	}
}

func (w *waitingKeys) remove(scope searchScope, keys []locationKey) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, key := range keys {
		delete(w.keys[scope], key)
	}
	if len(w.keys[scope]) == 0 {
		delete(w.keys, scope)
	}
}

func (w *waitingKeys) in(scope searchScope) []locationKey {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Keys(w.keys[scope]))
}

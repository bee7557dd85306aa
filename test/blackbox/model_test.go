package blackbox

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/tgbroker/tgbroker/internal/authn/authntest"
	"github.com/tgbroker/tgbroker/internal/awssim"
	"github.com/tgbroker/tgbroker/test/rig"
)

var (
	modelSeed  = flag.Uint64("model.seed", 1, "the first seed of the model-based test")
	modelSeeds = flag.Uint64("model.seeds", 3, "how many seeds it tries")
)

// Each step of the test is one action and then one tick, in which things settle.
// A silent lease lapses in its first tick, and its grace ends in its third.
const (
	tick       = time.Minute
	modelTTL   = 35 * time.Second
	modelGrace = "130s"
	graceTicks = 3
	modelSteps = 120
)

// oracle is the promises about claims, written down with no broker in mind.
type oracle struct {
	claims    map[claimKey]*oracleClaim
	inAWS     map[string]bool
	unhealthy map[string]bool
	silent    map[int]bool
}

// Holders with the same parity share a principal.
type claimKey struct {
	holder int
	target string
}

type oracleClaim struct {
	leased, evicted, left bool
	// quiet counts the ticks since the lease last started.
	quiet int
}

func (c *oracleClaim) lapsed() bool { return c.quiet > 0 && !c.evicted }
func (c *oracleClaim) live() bool   { return c.quiet == 0 && !c.evicted }

func (o *oracle) on(target string, matches func(*oracleClaim) bool) (keys []claimKey) {
	for key, claim := range o.claims {
		if key.target == target && matches(claim) {
			keys = append(keys, key)
		}
	}
	return keys
}

func (o *oracle) held(target string) bool { return len(o.on(target, (*oracleClaim).live)) > 0 }

func (o *oracle) drop(keys []claimKey) {
	for _, key := range keys {
		delete(o.claims, key)
	}
}

func (o *oracle) register(key claimKey, leased bool) string {
	if claim := o.claims[key]; claim != nil && claim.evicted {
		return "CLAIM_EVICTED"
	}
	o.claims[key], o.inAWS[key.target] = &oracleClaim{leased: leased}, true
	return "REGISTERED"
}

func (o *oracle) deregister(key claimKey) {
	claim := o.claims[key]
	if claim != nil && claim.evicted && claim.leased {
		claim.left = true
		return
	}
	if delete(o.claims, key); claim != nil && !claim.evicted && !o.held(key.target) {
		o.remove(key.target)
	}
}

func (o *oracle) remove(target string) {
	delete(o.inAWS, target)
	o.drop(o.on(target, (*oracleClaim).lapsed))
}

func (o *oracle) evict(target string) {
	delete(o.inAWS, target)
	for _, key := range o.on(target, func(*oracleClaim) bool { return true }) {
		if o.claims[key].evicted = true; o.claims[key].quiet > 0 {
			delete(o.claims, key)
		}
	}
}

func (o *oracle) restore(target string) {
	o.drop(o.on(target, func(c *oracleClaim) bool { return c.left }))
	for _, key := range o.on(target, func(c *oracleClaim) bool { return c.evicted }) {
		o.claims[key].evicted = false
	}
}

// settle is one tick.
func (o *oracle) settle(targets []string) {
	for key, claim := range o.claims {
		if claim.quiet++; !claim.leased || !o.silent[key.holder] {
			claim.quiet = 0
		}
		if claim.evicted && claim.quiet > 0 {
			delete(o.claims, key)
		}
	}
	for _, target := range targets {
		o.inAWS[target] = o.inAWS[target] || o.held(target)
	}
	for range targets { // One removal can tip the count for another.
		for _, target := range targets {
			o.judgeLapses(target, targets)
		}
	}
	maps.DeleteFunc(o.inAWS, func(_ string, present bool) bool { return !present })
}

func (o *oracle) judgeLapses(target string, targets []string) {
	lapsed := o.on(target, (*oracleClaim).lapsed)
	graceOver := !slices.ContainsFunc(lapsed, func(key claimKey) bool { return o.claims[key].quiet < graceTicks })
	outnumbered := func(key claimKey) bool { return o.surplus(key.holder%2, targets) < 0 }
	switch {
	case len(lapsed) == 0:
	case o.held(target):
		if graceOver {
			o.drop(lapsed)
		}
	case o.inAWS[target] && o.unhealthy[target], graceOver && (!o.inAWS[target] || !slices.ContainsFunc(lapsed, outnumbered)):
		o.remove(target)
	}
}

func (o *oracle) surplus(principal int, targets []string) (surplus int) {
	isTheirs := func(key claimKey) bool { return key.holder%2 == principal }
	for _, target := range targets {
		switch {
		case !o.inAWS[target] || o.unhealthy[target]:
		case slices.ContainsFunc(o.on(target, (*oracleClaim).live), isTheirs):
			surplus++
		case !o.held(target) && slices.ContainsFunc(o.on(target, (*oracleClaim).lapsed), isTheirs):
			surplus--
		}
	}
	return surplus
}

func TestAWSEqualsTheModelOnceThingsSettle(t *testing.T) {
	for seed := *modelSeed; seed < *modelSeed+*modelSeeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			rig.Run(t, func(w *rig.World) { newTrial(w, seed).run() })
		})
	}
}

// trial does the same things to the broker and to the oracle.
type trial struct {
	*rig.World
	oracle
	random   *rand.Rand
	operator *rig.Client
	holders  []*rig.Client
	targets  []string
}

func newTrial(w *rig.World, seed uint64) *trial {
	w.Sim.Configure(func(o *awssim.Options) { o.HealthyAfter = awssim.Instant })
	w.Start(rig.Config{Extra: "resyncInterval: 10s\nleases: {healthyGrace: " + modelGrace + "}"})
	tr := &trial{
		World: w, random: rand.New(rand.NewPCG(seed, 0)), operator: w.Operator(), targets: rig.IPs(0, 5),
		oracle: oracle{claims: map[claimKey]*oracleClaim{}, inAWS: map[string]bool{}, unhealthy: map[string]bool{}, silent: map[int]bool{}},
	}
	for i := range 4 {
		tr.holders = append(tr.holders, w.PodOf([]*authntest.Issuer{w.Blue, w.Green}[i%2], authntest.Pod{Namespace: "shop", ServiceAccount: "web", Name: fmt.Sprint(i)}))
	}
	return tr
}

func (tr *trial) run() {
	var history []string
	for range modelSteps {
		key := claimKey{tr.random.IntN(len(tr.holders)), tr.targets[tr.random.IntN(len(tr.targets))]}
		history = append(history, fmt.Sprint(tr.act(key), key))
		for range 2 {
			tr.renewAll()
			rig.Pass(tick / 2)
		}
		tr.renewAll()
		tr.settle(tr.targets)
		if tr.compare(); tr.T.Failed() {
			tr.T.Fatalf("after %q", history)
		}
	}
}

func (tr *trial) renewAll() {
	for i, holder := range tr.holders {
		if !tr.silent[i] {
			holder.TryRenew(tr.Web.ARN()).Want()
		}
	}
}

func (tr *trial) act(key claimKey) (name string) {
	holder, group, target := tr.holders[key.holder], tr.Web.ARN(), key.target
	switch roll := tr.random.IntN(100); {
	case roll < 34:
		leased := roll > 4
		if tr.silent[key.holder] = false; leased {
			holder = holder.Leasing(modelTTL)
		}
		if want, reply := tr.register(key, leased), holder.Register(group, target); want == "REGISTERED" {
			reply.Want(want)
		} else {
			reply.WantError(want)
		}
		return fmt.Sprint("register leased=", leased)
	case roll < 50:
		tr.deregister(key)
		rig.Must(tr.T, holder.Deregister(group, target).Err)
		return "deregister"
	case roll < 66:
		tr.silent[key.holder] = true
		return "fall silent"
	case roll < 70:
		tr.silent[key.holder] = false
		return "renew"
	case roll < 76:
		tr.evict(target)
		rig.Must(tr.T, tr.operator.Evict(group, target).Err)
		return "evict"
	case roll < 83:
		tr.restore(target)
		rig.Must(tr.T, tr.operator.Restore(group, target).Err)
		return "restore"
	case roll < 88:
		delete(tr.inAWS, target)
		tr.Web.Remove(awssim.Target{ID: target})
		return "drift"
	case roll < 91:
		if len(tr.on(target, func(*oracleClaim) bool { return true })) == 0 {
			tr.inAWS[target] = true
			tr.Web.Add(awssim.Target{ID: target})
		}
		return "add by hand"
	case roll < 96:
		tr.unhealthy[target] = !tr.unhealthy[target]
		tr.Web.SetHealth(target, 0, map[bool]awssim.Health{true: awssim.Unhealthy}[tr.unhealthy[target]])
		return "change health"
	default:
		tr.Restart()
		rig.Pass(time.Second)
		for _, claim := range tr.claims {
			claim.quiet = 0
		}
		return "restart"
	}
}

func (tr *trial) compare() {
	var targets, want, got []string
	for target := range tr.inAWS {
		targets = append(targets, target+":80")
	}
	rig.Holds(tr.T, tr.Web, targets...)
	for key, claim := range tr.claims {
		want = append(want, fmt.Sprintf("%s/%d/lapsed=%t/evicted=%t", key.target, key.holder, claim.lapsed(), claim.evicted))
	}
	for _, status := range tr.operator.List(tr.Web.ARN()) {
		for _, claim := range status.GetClaims() {
			got = append(got, fmt.Sprintf("%s/%s/lapsed=%t/evicted=%t", claim.GetTarget().GetId(), claim.GetPod(), claim.GetLapsed(), claim.GetEvicted()))
		}
	}
	rig.Equal(tr.T, "the claims", slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
}

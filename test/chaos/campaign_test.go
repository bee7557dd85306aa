//go:build e2e

// Package chaos runs two real replicas on a real PostgreSQL under a seeded
// sequence of faults, and then checks what its holders were told against what
// AWS and the store have. A seed replays the faults and the holders' choices;
// the timing is the machine's.
package chaos

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tgbroker/tgbroker/internal/awssim"
	"github.com/tgbroker/tgbroker/test/rig"
)

var (
	seedFlag   = flag.Uint64("chaos.seed", 1, "the seed; 0 picks one")
	faultsFlag = flag.Int("chaos.faults", 200, "how many faults to inject")
)

const (
	// lease is shorter than the default, so that takeovers fit in.
	lease = 1200 * time.Millisecond
	// byHand is in every group, and is nobody's.
	byHand = "10.9.9.9"
)

func TestMain(m *testing.M) { rig.Main(m) }

type replica struct {
	*rig.Site
	relay *rig.Relay
}

type campaign struct {
	rig.AWS
	t        *testing.T
	random   *rand.Rand
	pg       *rig.Postgres
	replicas [2]replica
	groups   []*awssim.Group
	// window says which targets the holders use. It moves on with each fault, so that no later call mends what one broke.
	window atomic.Int64
	// brokers has every process that has run.
	brokers []*rig.Process
}

func (c *campaign) config(r replica, extra string) rig.Config {
	return rig.Config{Extra: fmt.Sprintf("store: %s\nactiveLease: %v\nresyncInterval: 500ms\n%s\n", c.pg.URL(r.relay.Addr), lease, extra) +
		"awsBudget: {writesPerSecond: 400, writeBurst: 400, callsPerSecond: 900, callBurst: 900}"}
}

func (c *campaign) start(r replica) {
	r.Start(c.config(r, ""))
	r.Broker.Quiet = true
	c.brokers = append(c.brokers, r.Broker)
}

func (c *campaign) moveOn() { c.window.Add(1) }

func (c *campaign) active() (found replica) {
	rig.Eventually(c.t, "a replica is active", func() bool {
		for _, found = range c.replicas {
			if found.Active() {
				return true
			}
		}
		return false
	})
	return found
}

// run returns what went wrong. program is the broker to run, or empty for the real one.
func run(t *testing.T, seed uint64, program string, count int, kinds []fault) (violations []string) {
	t.Logf("seed %d; replay with: make chaos ARGS='-chaos.seed %[1]d -chaos.faults %d'", seed, count)
	roomy := awssim.Limit{Burst: 1000, PerSecond: 1000}
	c := &campaign{AWS: rig.NewAWS(awssim.Options{Latency: 5 * time.Millisecond, HealthyAfter: awssim.Instant,
		Limits: awssim.Limits{Registration: roomy, Account: roomy}, CallLogSize: 1 << 20}), t: t, random: rand.New(rand.NewPCG(seed, 0)), pg: rig.StartPostgres(t)}
	for i, account := range []awssim.AccountID{rig.Shop, rig.Shop, rig.Other} {
		group := c.Sim.AddGroup(awssim.GroupSpec{Account: account, Name: fmt.Sprint("shop-", i), DeregistrationDelay: awssim.Instant})
		group.Add(awssim.Target{ID: byHand})
		c.groups = append(c.groups, group)
	}
	first := c.Site(t)
	first.Program = program
	for i, site := range []*rig.Site{first, first.Replica()} {
		c.replicas[i] = replica{site, rig.NewRelay(t, c.pg.Addr)}
		c.start(c.replicas[i])
	}
	holders := c.startHolders(seed)

	tally := map[string]int{}
	var deck []int
	for range count {
		if len(deck) == 0 {
			deck = c.random.Perm(len(kinds))
		}
		f := kinds[deck[0]]
		deck = deck[1:]
		tally[f.name]++
		c.moveOn()
		holders.awaitProgress()
		f.inject(c)
	}
	calls := holders.stop()
	t.Logf("%d faults %v; %d acknowledged calls, %d writes to AWS", count, tally, calls, c.Writes())

	// What the store has is what counts, so nobody who remembers anything else is left.
	for _, r := range c.replicas {
		r.Broker.Kill()
	}
	for _, r := range c.replicas {
		c.start(r)
	}
	return c.check(holders)
}

func TestCampaign(t *testing.T) {
	seed := *seedFlag
	if seed == 0 {
		seed = rand.Uint64()
	}
	for _, violation := range run(t, seed, "", *faultsFlag, faults) {
		t.Error(violation)
	}
}

// plant builds a broker with one piece of its source replaced.
func plant(t *testing.T, file, sound, broken string) string {
	dir, path := t.TempDir(), rig.ProjectPath(t, file)
	source, err := os.ReadFile(path)
	rig.Must(t, err)
	if !strings.Contains(string(source), sound) {
		t.Fatalf("%s no longer has %q", file, sound)
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {path: rig.WriteFile(t, dir, "planted.go", strings.Replace(string(source), sound, broken, 1))}})
	rig.Must(t, err)
	program := filepath.Join(dir, "broker")
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-overlay", rig.WriteFile(t, dir, "overlay.json", overlay), "-o", program, rig.ProjectPath(t, "cmd/broker")).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return program
}

// A planted bug meets only the fault that exposes it, to save time.
func TestPlantedBugsAreFound(t *testing.T) {
	for name, bug := range map[string]struct {
		file, sound, broken string
		fault               fault
	}{
		"the epoch is not checked": {"internal/store/fenced.go", "batch.Queue(`SELECT tgbroker_fence($1, $2)`, t.epoch, t.attempts)", "", partition},
		"a releasing claim is forgotten": {"internal/targets/manager.go", "if record.Writing {",
			"if slices.ContainsFunc(record.Claims, isReleasing) {\ncontinue\n}\nif record.Writing {", killMidWrite},
	} {
		t.Run(name, func(t *testing.T) {
			violations := run(t, *seedFlag, plant(t, bug.file, bug.sound, bug.broken), 12, []fault{bug.fault})
			if len(violations) == 0 {
				t.Fatal("the campaign found nothing")
			}
			t.Logf("%d violations, such as: %s", len(violations), violations[0])
		})
	}
}

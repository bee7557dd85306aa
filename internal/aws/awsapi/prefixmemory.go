package awsapi

import (
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/tgbroker/tgbroker/internal/model"
)

const (
	// EC2 delegates prefixes of these lengths alone.
	ipv4PrefixBits = 28
	ipv6PrefixBits = 80

	maxRememberedPrefixes = 50_000
	maxRememberedPasses   = 1000

	// maxPassPause is how long a pass that was cut short can be continued.
	maxPassPause = 5 * time.Minute
	// maxAbsenceAge is how long a pass that took several searches shows an address to be absent, from its end.
	// That lets the next searches spend their time on other subnets.
	maxAbsenceAge = time.Minute
)

// subnetKey names the interfaces of a subnet, or those of a whole VPC if its subnets cannot be listed.
type subnetKey struct {
	lane model.Lane
	id   model.SubnetID
	vpc  model.VPCID
}

type prefixKey struct {
	subnet subnetKey
	prefix netip.Prefix
}

type addressKey struct {
	subnet subnetKey
	id     model.TargetID
}

// searchNumber puts searches in order.
type searchNumber uint64

// pass is one reading of a subnet's interfaces from the first page on, which may take several searches.
type pass struct {
	begunBy searchNumber
	// next is the token of the first unread page. It is nil before the first page and after the last.
	next     *string
	lastRead time.Time
}

// prefixMemory has what earlier searches for delegated prefixes learned. Every
// interface that a search returns is read from EC2. It is safe for concurrent use.
type prefixMemory struct {
	searches   *atomic.Uint64
	lastSeenOn *lru.Cache[prefixKey, model.InterfaceID]
	// missingSince has the first of the searches that have not found an address.
	missingSince *lru.Cache[addressKey, searchNumber]
	// unfinished has the passes that were cut short, and finished those that were then continued to the end.
	unfinished, finished *lru.Cache[subnetKey, pass]
}

func newPrefixMemory() prefixMemory {
	m := prefixMemory{searches: &atomic.Uint64{}}
	// These fail only for a size below 1.
	m.lastSeenOn, _ = lru.New[prefixKey, model.InterfaceID](maxRememberedPrefixes)
	m.missingSince, _ = lru.New[addressKey, searchNumber](maxRememberedPrefixes)
	m.unfinished, _ = lru.New[subnetKey, pass](maxRememberedPasses)
	m.finished, _ = lru.New[subnetKey, pass](maxRememberedPasses)
	return m
}

func (m prefixMemory) remember(subnet subnetKey, interfaces []model.Interface) {
	for _, i := range interfaces {
		for _, block := range i.Addresses {
			if !block.IsSingleIP() {
				m.lastSeenOn.Add(prefixKey{subnet, block}, i.ID)
			}
		}
	}
}

// likelyInterfaces returns the interfaces on which the addresses' prefixes were last seen.
func (m prefixMemory) likelyInterfaces(subnet subnetKey, ids []model.TargetID) (likely []model.InterfaceID) {
	for _, id := range ids {
		addr, _ := id.Addr()
		bits := ipv4PrefixBits
		if addr.Is6() {
			bits = ipv6PrefixBits
		}
		seenOn, known := m.lastSeenOn.Get(prefixKey{subnet, netip.PrefixFrom(addr, bits).Masked()})
		if known && !slices.Contains(likely, seenOn) {
			likely = append(likely, seenOn)
		}
	}
	return likely
}

// beginSearch notes that the addresses are sought from now on, unless they already were.
func (m prefixMemory) beginSearch(subnet subnetKey, ids []model.TargetID) searchNumber {
	search := searchNumber(m.searches.Add(1))
	for _, id := range ids {
		m.missingSince.ContainsOrAdd(addressKey{subnet, id}, search)
	}
	return search
}

// endSearch forgets that the addresses were missing, if they are on one of the interfaces.
func (m prefixMemory) endSearch(subnet subnetKey, ids []model.TargetID, found []model.Interface) {
	missing := unserved(ids, found)
	for _, id := range ids {
		if !slices.Contains(missing, id) {
			m.missingSince.Remove(addressKey{subnet, id})
		}
	}
}

// notKnownAbsent leaves out the addresses that a recently finished pass would have seen. An address
// that was first sought after the pass began stays in, as it may since have appeared on an earlier page.
func (m prefixMemory) notKnownAbsent(subnet subnetKey, ids []model.TargetID) (left []model.TargetID) {
	last, known := m.finished.Get(subnet)
	if !known || time.Since(last.lastRead) >= maxAbsenceAge {
		return ids
	}
	for _, id := range ids {
		since, sought := m.missingSince.Get(addressKey{subnet, id})
		if !sought || since > last.begunBy {
			left = append(left, id)
		}
	}
	return left
}

// passToContinue returns the subnet's unfinished pass, unless it has none or that is too old.
func (m prefixMemory) passToContinue(subnet subnetKey) (pass, bool) {
	unfinished, known := m.unfinished.Get(subnet)
	return unfinished, known && time.Since(unfinished.lastRead) < maxPassPause
}

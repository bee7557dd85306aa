package awssim

import (
	"fmt"
	"sync"
	"time"
)

// Sim is one simulated AWS, with all its partitions, accounts and regions.
type Sim struct {
	closed    chan struct{}
	closeOnce sync.Once

	// mu guards what follows, and the changing state of every handle (Group,
	// Role and so on). Take it with lock; never hold it while waiting.
	mu          sync.Mutex
	options     Options
	credentials map[string]*credential // by access key id
	roles       map[string]*Role       // by ARN
	regions     map[scope]*regional
	federations map[AccountID]*Federation
	injections  []*Injection
	lateCalls   []*lateCall
	log         []*Call

	organizations map[AccountID]string
}

// regional is what one account has in one region.
type regional struct {
	// enabled matters only in an opt-in region.
	enabled bool

	scope
	vpcs        []*VPC
	defaultVPC  *VPC
	groups      map[string]*Group     // by name
	functions   map[string]LambdaSpec // by ARN
	balancers   []*createdBalancer
	buckets     buckets
	prefixLists map[string][]CIDR // by id
	zoneIDs     map[Zone]ZoneID   // those that differ from the default
}

// New returns an empty simulator.
func New(options Options) *Sim {
	return &Sim{
		closed:      make(chan struct{}),
		options:     options,
		credentials: map[string]*credential{},
		roles:       map[string]*Role{},
		regions:     map[scope]*regional{},
		federations: map[AccountID]*Federation{},

		organizations: map[AccountID]string{},
	}
}

// Close drops every call that is waiting, and any that would wait from now on.
// Call it before closing an httptest.Server, which waits for its handlers.
func (s *Sim) Close() { s.closeOnce.Do(func() { close(s.closed) }) }

// Configure changes the options of a running simulator. The function must not
// call the simulator.
func (s *Sim) Configure(change func(*Options)) {
	s.lock()
	defer s.mu.Unlock()
	change(&s.options)
	for _, region := range s.regions {
		for _, group := range region.groups {
			group.capReadLag(s.options.ReadLag)
		}
	}
}

// lock takes the mutex, catches up with the clock and returns the time.
func (s *Sim) lock() time.Time {
	s.mu.Lock()
	now := time.Now()
	s.landDueCalls(now)
	return now
}

func (s *Sim) in(where scope) *regional {
	region, ok := s.regions[where]
	if !ok {
		region = &regional{scope: where, groups: map[string]*Group{}, functions: map[string]LambdaSpec{}, prefixLists: map[string][]CIDR{}}
		s.regions[where] = region
	}
	return region
}

// require panics unless a setup is one that AWS could hold.
func require(ok bool, format string, args ...any) {
	if !ok {
		panic("awssim: " + fmt.Sprintf(format, args...))
	}
}

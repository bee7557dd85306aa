package awssim

import (
	"cmp"
	"time"
)

// Instant stands for no time at all in a duration whose zero means a default.
const Instant time.Duration = -1

// NoCallLog as [Options.CallLogSize] records no calls.
const NoCallLog = -1

// Options are the settings of a whole simulator. The zero value is AWS with its
// default limits and timings, on a perfect network.
type Options struct {
	Limits Limits

	// Latency passes before each call is handled. A call whose client gives up
	// meanwhile has no effect.
	Latency time.Duration
	// ReadLag is how long a change of targets stays hidden from DescribeTargetHealth.
	ReadLag time.Duration
	// RuleReadLag is how long a call's change of rules stays hidden from DescribeSecurityGroupRules.
	RuleReadLag time.Duration
	// HealthyAfter is how long a new target is "initial": 30 s, unless set or [Instant].
	HealthyAfter time.Duration
	// SessionLifetime, if set, shortens every session issued to at most this.
	SessionLifetime time.Duration
	// MaxPageSize, if set, cuts every page short, to exercise paging.
	MaxPageSize int
	// EmptyPages is how many pages with only a next token precede each page of interfaces, security groups, rules or prefixes.
	EmptyPages int

	// ZoneWording picks among the ways in which AWS asks for a missing zone.
	ZoneWording ZoneWording
	// NameNoOffender keeps the target's id out of refusals. Otherwise a refusal
	// names the first bad target, and only that one.
	NameNoOffender bool
	// PartialWrites applies the targets that precede the first bad one in a
	// refused call. AWS does not promise otherwise.
	PartialWrites bool
	// DrainingFillsQuota counts draining targets against a group's quota.
	DrainingFillsQuota bool

	// EncodeELBDenials gives ELB's denials an encoded authorization message, as EC2's have. None has been seen to.
	EncodeELBDenials bool

	// CallLogSize is how many of the latest calls are kept: 100,000, unless set or [NoCallLog].
	CallLogSize int
}

func (o Options) healthyAfter() time.Duration {
	return max(0, cmp.Or(o.HealthyAfter, 30*time.Second))
}

func (o Options) callLogSize() int { return max(0, cmp.Or(o.CallLogSize, 100_000)) }

// pageSize returns how many items go on a page when the caller asked for that many.
func (o Options) pageSize(asked int) int { return min(asked, cmp.Or(o.MaxPageSize, asked)) }

package awssim

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"path"
	"slices"
	"time"
)

// identity is what users and roles have in common.
type identity struct {
	sim       *Sim
	partition Partition
	account   AccountID
	name      string // with its path, if it has one
	isRole    bool
	uniqueID  string
	policy    Policy
}

func (s *Sim) newIdentity(partition Partition, account AccountID, name string, isRole bool, policy Policy) *identity {
	idPrefix := "AIDA"
	if isRole {
		idPrefix = "AROA"
	}
	return &identity{
		sim:       s,
		partition: cmp.Or(partition, DefaultPartition),
		account:   cmp.Or(account, DefaultAccount),
		name:      name,
		isRole:    isRole,
		uniqueID:  idPrefix + rand.Text()[:17],
		policy:    policy,
	}
}

// ARN returns the IAM ARN, as a trust policy or AssumeRole names it.
func (i *identity) ARN() string {
	if i.isRole {
		return i.iamARN("role/" + i.name)
	}
	return i.iamARN("user/" + i.name)
}

// SetPolicy replaces the permissions, at once and for existing sessions too.
func (i *identity) SetPolicy(policy Policy) {
	i.sim.lock()
	defer i.sim.mu.Unlock()
	i.policy = policy
}

func (i *identity) iamARN(resource string) string {
	return fmt.Sprintf("arn:%s:iam::%s:%s", i.partition, i.account, resource)
}

func (i *identity) newCredential(keys Keys, sessionName string) *credential {
	c := &credential{identity: i, keys: keys, callerARN: i.ARN(), userID: i.uniqueID}
	if i.isRole {
		c.callerARN = fmt.Sprintf("arn:%s:sts::%s:assumed-role/%s/%s", i.partition, i.account, path.Base(i.name), sessionName)
		c.userID += ":" + sessionName
	}
	i.sim.credentials[keys.AccessKeyID] = c
	return c
}

// UserSpec describes a principal with keys that never expire.
type UserSpec struct {
	Partition Partition
	Account   AccountID
	Name      string // default "broker"
	Keys      Keys   // default: random
	Policy    Policy // default: everything
	// IsRole makes the keys those of a role's session, as with IRSA and Pod
	// Identity, so that the roles it assumes are limited to an hour.
	IsRole bool
	// TransitiveTags are the keys of session tags that it passes on, as with Pod
	// Identity. With any, each AssumeRole needs [TagSession].
	TransitiveTags []string
}

// User is a principal with static keys.
type User struct {
	*identity
	keys Keys
}

// AddUser creates a user.
func (s *Sim) AddUser(spec UserSpec) *User {
	s.lock()
	defer s.mu.Unlock()
	user := &User{
		identity: s.newIdentity(spec.Partition, spec.Account, cmp.Or(spec.Name, "broker"), spec.IsRole, spec.Policy),
		keys:     cmp.Or(spec.Keys, newKeys("AKIA")),
	}
	require(s.credentials[user.keys.AccessKeyID] == nil, "access key %s is taken", user.keys.AccessKeyID)
	user.newCredential(user.keys, "static").transitiveTags = slices.Clone(spec.TransitiveTags)
	return user
}

// Keys returns what the user signs with.
func (u *User) Keys() Keys { return u.keys }

// RoleSpec describes a role.
type RoleSpec struct {
	Partition Partition
	Account   AccountID
	Name      string // default "tgbroker"; may begin with a path, as in "infra/tgbroker"
	// Trusts are the ARNs of the users, roles and accounts (":root") that may
	// assume it. Nil trusts the whole partition; an empty list, nobody.
	Trusts []string
	// TrustsAlsoTo is what they may do besides: [TagSession], [SetSourceIdentity].
	TrustsAlsoTo []Action
	ExternalID   string        // required of callers, if set
	MaxDuration  time.Duration // default one hour
	Policy       Policy        // default: everything
}

// Role is a role that can be assumed.
type Role struct {
	*identity
	trusts      []string
	trustedTo   []Action
	externalID  string
	maxDuration time.Duration
	// tags and policyName, that of its inline policy, are set only by calls.
	tags       map[string]string
	policyName string
}

// AddRole creates a role.
func (s *Sim) AddRole(spec RoleSpec) *Role {
	s.lock()
	defer s.mu.Unlock()
	role := &Role{
		identity:    s.newIdentity(spec.Partition, spec.Account, cmp.Or(spec.Name, "tgbroker"), true, spec.Policy),
		trusts:      slices.Clone(spec.Trusts),
		trustedTo:   append([]Action{AssumeRole}, spec.TrustsAlsoTo...),
		externalID:  spec.ExternalID,
		maxDuration: cmp.Or(spec.MaxDuration, time.Hour),
	}
	require(s.roles[role.ARN()] == nil, "role %s already exists", role.ARN())
	s.roles[role.ARN()] = role
	return role
}

// SetTrusts replaces who may assume the role; with no arguments, nobody may.
// Sessions already issued go on working.
func (r *Role) SetTrusts(principalARNs ...string) {
	r.sim.lock()
	defer r.sim.mu.Unlock()
	r.trusts = append([]string{}, principalARNs...)
}

// SetExternalID replaces the external id that callers must send; empty requires none.
func (r *Role) SetExternalID(id string) {
	r.sim.lock()
	defer r.sim.mu.Unlock()
	r.externalID = id
}

// TrustAlsoTo lets those whom the role trusts do more, such as [TagSession].
func (r *Role) TrustAlsoTo(actions ...Action) {
	r.sim.lock()
	defer r.sim.mu.Unlock()
	r.trustedTo = append([]Action{AssumeRole}, actions...)
}

// admits reports whether both the role's trust and the caller's own policy allow an action.
func (r *Role) admits(caller *credential, action Action, externalID string) bool {
	named := slices.Contains(r.trusts, caller.ARN())
	trusted := named || r.trusts == nil || slices.Contains(r.trusts, caller.iamARN("root"))
	// Within one account, being named by the trust policy is permission enough.
	permitted := named && r.account == caller.account || caller.policy.allows(action, resource{arn: r.ARN(), organization: r.sim.organizations[r.account]})
	return trusted && permitted && !caller.revoked &&
		r.partition == caller.partition &&
		action.matchesAny(r.trustedTo) &&
		(r.externalID == "" || r.externalID == externalID)
}

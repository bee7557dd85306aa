package awssim

import (
	"crypto/rand"
	"slices"
	"time"
)

// Keys are what a client signs with.
type Keys struct {
	AccessKeyID     string
	SecretAccessKey string
	SessionToken    string // empty for a user's static keys
}

func newKeys(idPrefix string) Keys {
	return Keys{AccessKeyID: idPrefix + rand.Text()[:16], SecretAccessKey: randomHex(40)}
}

// credential is a user's static keys or a role's session.
type credential struct {
	*identity
	keys           Keys
	callerARN      string // as denials and GetCallerIdentity show it
	userID         string
	transitiveTags []string // keys only
	sourceIdentity string
	expires        time.Time // zero for static keys
	revoked        bool
	instance       *InstanceSpec // nil unless it came from an instance profile
}

func (c *credential) isSession() bool { return !c.expires.IsZero() }

// authenticate sets the request's caller, or says why it has none.
func (s *Sim) authenticate(r *request) *Refusal {
	caller := s.credentials[r.signature.accessKeyID]
	if caller == nil || caller.keys.SessionToken != r.signature.sessionToken || caller.partition != r.Region.Partition() {
		return forbidden(InvalidClientTokenID, "The security token included in the request is invalid.")
	}
	r.Account, r.Principal = caller.account, caller.callerARN
	expired := caller.isSession() && !r.Time.Before(caller.expires)
	switch {
	case !r.signature.madeWith(caller.keys.SecretAccessKey):
		return forbidden(SignatureDoesNotMatch, "The request signature we calculated does not match the signature you provided. "+
			"Check your AWS Secret Access Key and signing method. Consult the service documentation for details.")
	case r.Time.Sub(r.signature.signedAt).Abs() > maxClockSkew:
		return badRequest(RequestExpired, "Request has expired.")
	case expired && r.Service == EC2:
		return badRequest(RequestExpired, "Request has expired.")
	case expired:
		return forbidden(ExpiredToken, "The security token included in the request is expired")
	}
	r.caller = caller
	return nil
}

// ExpireSessions ends every session issued so far, unknown to its holder.
// Calls signed with one fail with [ExpiredToken], or at EC2 with [RequestExpired].
func (s *Sim) ExpireSessions() {
	now := s.lock()
	defer s.mu.Unlock()
	for _, c := range s.credentials {
		if c.isSession() {
			c.expires = now
		}
	}
}

// RevokeSessions does what IAM's "revoke active sessions" does: every session
// issued so far stays valid, but is explicitly denied everything.
func (s *Sim) RevokeSessions() {
	s.lock()
	defer s.mu.Unlock()
	for _, c := range s.credentials {
		c.revoked = c.isSession()
	}
}

// Secrets returns every secret key and session token that was ever valid, for
// searching logs and replies for leaks.
func (s *Sim) Secrets() []string {
	s.lock()
	defer s.mu.Unlock()
	var secrets []string
	for _, c := range s.credentials {
		secrets = append(secrets, c.keys.SecretAccessKey)
		if c.keys.SessionToken != "" {
			secrets = append(secrets, c.keys.SessionToken)
		}
	}
	slices.Sort(secrets)
	return secrets
}

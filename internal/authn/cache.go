package authn

import (
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/tgbroker/tgbroker/internal/model"
)

// cachedVerdicts has room for a large fleet. A caller beyond it costs a signature check.
const cachedVerdicts = 1 << 18

// verdict is a credential that was found good, and what that finding rests on.
type verdict struct {
	caller model.Caller
	expiry time.Time
	// keyring and keys are nil for a certificate.
	keyring *keyring
	keys    *keySet
}

func (v verdict) stands() bool {
	return time.Now().Before(v.expiry) && (v.keyring == nil || v.keyring.current() == v.keys)
}

// verdictCache spares repeat callers the signature check. It holds only good
// credentials, so a stranger cannot push them out.
type verdictCache struct{ byDigest *lru.Cache[Digest, verdict] }

func newVerdictCache() verdictCache {
	byDigest, err := lru.New[Digest, verdict](cachedVerdicts)
	if err != nil {
		panic(err) // only for a size below one
	}
	return verdictCache{byDigest}
}

func (c verdictCache) lookUp(digest Digest, verify func() (verdict, error)) (model.Caller, error) {
	if cached, ok := c.byDigest.Get(digest); ok && cached.stands() {
		return cached.caller, nil
	}
	fresh, err := verify()
	if err != nil {
		return model.Caller{}, err
	}
	c.byDigest.Add(digest, fresh)
	return fresh.caller, nil
}

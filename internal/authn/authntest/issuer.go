// Package authntest has what a test needs to call the broker as someone: an
// OIDC issuer and a certificate authority. Both take the time from time.Now, so
// they work in a synctest bubble, and both panic where only a bug could fail.
package authntest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"maps"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
)

// Audience is the audience of minted tokens, unless their Claims say otherwise.
const Audience = "tgbroker"

// Condition is how an Issuer treats requests.
type Condition int

// The conditions.
const (
	// Up answers.
	Up Condition = iota
	// Down answers 503.
	Down
	// Silent holds each request until its client gives up or the condition changes.
	Silent
)

// Issuer mints tokens and, as an http.Handler, serves discovery and its keys.
// It is safe for concurrent use.
type Issuer struct {
	url string

	mu sync.Mutex
	// keys are all published; the last one signs.
	keys              []jose.JSONWebKey
	condition         Condition
	conditionChanged  chan struct{}
	cacheControl      string
	requests, fetches int
}

// NewIssuer returns an issuer with one ES256 key. The caller serves it at url.
func NewIssuer(url string) *Issuer {
	issuer := &Issuer{url: url, conditionChanged: make(chan struct{})}
	issuer.Rotate()
	return issuer
}

// URL returns the iss claim of its tokens.
func (i *Issuer) URL() string { return i.url }

// JWKSURL returns where it serves its keys.
func (i *Issuer) JWKSURL() string { return strings.TrimSuffix(i.url, "/") + "/keys" }

// Rotate signs from now on with a new ES256 key. Earlier keys stay published.
func (i *Issuer) Rotate() { i.rotateTo(newKey(), jose.ES256) }

// RotateToRSA is like Rotate with an RS256 key, as EKS has. It is much slower.
func (i *Issuer) RotateToRSA() { i.rotateTo(must(rsa.GenerateKey(rand.Reader, 2048)), jose.RS256) }

func (i *Issuer) rotateTo(key crypto.Signer, algorithm jose.SignatureAlgorithm) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.keys = append(i.keys, jose.JSONWebKey{Key: key, KeyID: rand.Text(), Algorithm: string(algorithm), Use: "sig"})
}

// WithdrawOldKeys stops publishing all keys but the one that signs.
func (i *Issuer) WithdrawOldKeys() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.keys = i.keys[len(i.keys)-1:]
}

// Set changes how requests are treated, those being held included.
func (i *Issuer) Set(condition Condition) {
	i.mu.Lock()
	defer i.mu.Unlock()
	close(i.conditionChanged)
	i.condition, i.conditionChanged = condition, make(chan struct{})
}

// SetCacheControl sets that header on later answers.
func (i *Issuer) SetCacheControl(value string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.cacheControl = value
}

// Fetches counts the requests for its keys, answered or not.
func (i *Issuer) Fetches() int {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.fetches
}

// Requests counts all requests, answered or not.
func (i *Issuer) Requests() int {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.requests
}

// JWKS returns the published keys, as for a jwksFile.
func (i *Issuer) JWKS() []byte {
	i.mu.Lock()
	defer i.mu.Unlock()
	var set jose.JSONWebKeySet
	for _, key := range i.keys {
		set.Keys = append(set.Keys, key.Public())
	}
	return must(json.MarshalIndent(set, "", "  "))
}

func (i *Issuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	wantsKeys := strings.HasSuffix(r.URL.Path, "/keys")
	i.mu.Lock()
	i.requests++
	if wantsKeys {
		i.fetches++
	}
	if i.cacheControl != "" {
		w.Header().Set("Cache-Control", i.cacheControl)
	}
	i.mu.Unlock()

	w.Header().Set("Content-Type", "application/json")
	switch {
	case !i.awaitUp(r):
		http.Error(w, "the issuer is down", http.StatusServiceUnavailable)
	case wantsKeys:
		_, _ = w.Write(i.JWKS())
	case strings.HasSuffix(r.URL.Path, "/.well-known/openid-configuration"):
		_ = json.NewEncoder(w).Encode(map[string]string{"issuer": i.url, "jwks_uri": i.JWKSURL()})
	default:
		http.NotFound(w, r)
	}
}

func (i *Issuer) awaitUp(r *http.Request) bool {
	for {
		i.mu.Lock()
		condition, changed := i.condition, i.conditionChanged
		i.mu.Unlock()
		if condition != Silent {
			return condition == Up
		}
		select {
		case <-changed:
		case <-r.Context().Done():
			return false
		}
	}
}

// Claims are a token's JSON claims. A nil value leaves the claim out, and a
// time.Time is written as seconds.
type Claims map[string]any

// Pod is who a Kubernetes token is for. Without a Name the token is not pod-bound.
type Pod struct {
	Namespace, ServiceAccount, Name string
	// UID defaults to "uid-<Name>".
	UID string
}

// PodToken mints a service account token, good for an hour.
func (i *Issuer) PodToken(pod Pod, overrides ...Claims) string {
	kubernetes := Claims{"namespace": pod.Namespace, "serviceaccount": Claims{"name": pod.ServiceAccount, "uid": "uid-" + pod.ServiceAccount}}
	if pod.UID == "" {
		pod.UID = "uid-" + pod.Name
	}
	if pod.Name != "" {
		kubernetes["pod"] = Claims{"name": pod.Name, "uid": pod.UID}
	}
	return i.Token("system:serviceaccount:"+pod.Namespace+":"+pod.ServiceAccount, append([]Claims{{"kubernetes.io": kubernetes}}, overrides...)...)
}

// Token mints a token for any subject, good for an hour.
func (i *Issuer) Token(subject string, overrides ...Claims) string {
	now := time.Now()
	claims := Claims{"iss": i.url, "sub": subject, "aud": []string{Audience}, "iat": now, "nbf": now, "exp": now.Add(time.Hour), "jti": rand.Text()}
	for _, override := range overrides {
		maps.Copy(claims, override)
	}
	for name, value := range claims {
		if t, ok := value.(time.Time); ok {
			claims[name] = t.Unix()
		} else if value == nil {
			delete(claims, name)
		}
	}
	i.mu.Lock()
	key := i.keys[len(i.keys)-1]
	i.mu.Unlock()
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.SignatureAlgorithm(key.Algorithm), Key: key}, nil))
	return must(must(signer.Sign(must(json.Marshal(claims)))).CompactSerialize())
}

func newKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

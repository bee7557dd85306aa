package authn_test

import (
	"crypto/sha256"
	"strings"
	"testing"
	"time"

	"github.com/tgbroker/tgbroker/internal/authn"
	"github.com/tgbroker/tgbroker/internal/authn/authntest"
	"github.com/tgbroker/tgbroker/internal/model"
)

func static(name, token string) authn.StaticToken {
	return authn.StaticToken{Name: name, SHA256: sha256.Sum256([]byte(token))}
}

func TestAuthorizationHeader(t *testing.T) {
	run(t, func(r *rig) {
		const token = "an.opaque.token-with-dots"
		longest := strings.Repeat("x", authn.MaxTokenBytes)
		r.Apply(authn.Config{Tokens: []authn.StaticToken{static("oncall", token), static("long", longest)}})
		headers := func(values ...string) authn.Credentials { return authn.Credentials{Authorization: values} }
		for _, header := range []string{"Bearer " + token, "bearer " + token, " BEARER   " + token + " "} {
			if got := r.accepts(headers(header)).Principal; got != "token:oncall" {
				r.Errorf("%q gave %s", header, got)
			}
		}
		r.accepts(bearer(longest))
		r.denies(bearer(longest+"x"), "16 KiB")
		r.denies(headers(), "no token or client certificate")
		r.denies(headers(token), "not a Bearer")
		r.denies(headers("Basic "+token), "not a Bearer")
		r.denies(headers("Bearer "), "no token after Bearer")
		r.denies(headers("Bearer "+token, "Bearer "+token), "2 authorization headers")
		r.denies(bearer(token+"x"), "not one of the broker's static tokens")
	})
}

func TestNewTokenWorksUntilNotAfter(t *testing.T) {
	run(t, func(r *rig) {
		token, digestHex := authn.NewToken()
		if other, _ := authn.NewToken(); other == token {
			r.Error("two tokens are the same")
		}
		digest, err := authn.ParseDigest(strings.ToUpper(digestHex))
		if err != nil {
			r.Fatal(err)
		}
		r.Apply(authn.Config{Tokens: []authn.StaticToken{{Name: "oncall", SHA256: digest, NotAfter: time.Now().Add(time.Hour)}}})
		r.denies(bearer(digestHex), "not one of")
		time.Sleep(time.Hour)
		r.accepts(bearer(string(token)))
		time.Sleep(time.Second)
		r.denies(bearer(string(token)), `"oncall" expired`, "notAfter, 2000-01-01T01:00:00Z")
	})
}

func TestCheckName(t *testing.T) {
	for name, valid := range map[string]bool{
		"oncall": true, "ci-2.prod_eu": true, "ada@example.com": true, "7": true,
		"": false, "a:b": false, "a*": false, "a b": false, "-a": false, "a\n": false, strings.Repeat("a", 64): false,
	} {
		if err := authn.CheckName(name); (err == nil) != valid {
			t.Errorf("%q: got %v", name, err)
		}
	}
}

func presenting(cert authntest.Certificate) authn.Credentials {
	return authn.Credentials{Certificates: cert.Chain()}
}

func TestCertificateNamesItsCaller(t *testing.T) {
	run(t, func(r *rig) {
		r.Apply(authn.Config{ClientCAs: r.ca.Pool()})
		for want, cert := range map[model.Principal]authntest.Certificate{
			"cert:deployer":             r.ca.Client("deployer"),
			"cert:spiffe://example/web": r.ca.Client("spiffe://example/web"),
			"cert:leaf":                 r.ca.Intermediate("team").Client("leaf"),
		} {
			if got := r.accepts(presenting(cert)).Principal; got != want {
				r.Errorf("got %s, want %s", got, want)
			}
		}
	})
}

func TestBadCertificatesAreExplained(t *testing.T) {
	run(t, func(r *rig) {
		now := time.Now()
		r.denies(presenting(r.ca.Client("a")), "no tls.clientCAFile")
		r.Apply(authn.Config{ClientCAs: r.ca.Pool()})
		for says, cert := range map[string]authntest.Certificate{
			`unknown CA, "CN=stranger"`:       authntest.NewCA("stranger").Client("a"),
			`unknown CA, "CN=issuers"`:        authntest.NewCA("issuers").Client("a"),
			"expired at 1999-12-31T23:59:00Z": r.ca.Client("a", authntest.Valid(now.Add(-time.Hour), now.Add(-time.Minute))),
			"not yet valid":                   r.ca.Client("a", authntest.Valid(now.Add(time.Minute), now.Add(time.Hour))),
			"clientAuth":                      r.ca.Server("a"),
			"names nobody":                    r.ca.Client(""),
		} {
			r.denies(presenting(cert), says)
		}
	})
}

func TestVerifiedCertificateEndsWithExpiryOrItsCA(t *testing.T) {
	run(t, func(r *rig) {
		r.Apply(authn.Config{ClientCAs: r.ca.Pool()})
		briefly := authntest.Valid(time.Now(), time.Now().Add(time.Minute))
		brief, underBriefCA := presenting(r.ca.Client("a", briefly)), presenting(r.ca.Intermediate("team", briefly).Client("b"))
		long := presenting(r.ca.Client("c"))
		for _, creds := range []authn.Credentials{brief, underBriefCA, long} {
			r.accepts(creds)
		}
		time.Sleep(61 * time.Second)
		r.denies(brief, "certificate expired")
		r.denies(underBriefCA, `CA "CN=team" expired`)
		r.accepts(long)
		r.Apply(authn.Config{ClientCAs: authntest.NewCA("next").Pool()})
		r.denies(long, "unknown CA")
	})
}

func TestTokenDecidesOverCertificate(t *testing.T) {
	run(t, func(r *rig) {
		r.Apply(authn.Config{ClientCAs: r.ca.Pool(), Tokens: []authn.StaticToken{static("oncall", "good")}})
		creds := presenting(r.ca.Client("deployer"))
		creds.Authorization = []string{"Bearer good"}
		if got := r.accepts(creds).Principal; got != "token:oncall" {
			r.Errorf("got %s", got)
		}
		creds.Authorization = []string{"Bearer bad"}
		r.denies(creds, "static tokens")
	})
}

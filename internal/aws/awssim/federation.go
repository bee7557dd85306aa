package awssim

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"net/http"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// Federation is an account's issuer of identity tokens. As an http.Handler it serves discovery and its keys.
type Federation struct {
	sim  *Sim
	url  string
	keys map[jose.SignatureAlgorithm]jose.JSONWebKey
	// omitted is guarded by the simulator's mutex.
	omitted []string
}

// EnableFederation lets the account's principals call [GetWebIdentityToken]. The caller serves the result at url.
func (s *Sim) EnableFederation(account AccountID, url string) *Federation {
	rsaKey, rsaErr := rsa.GenerateKey(rand.Reader, 2048)
	ecKey, ecErr := ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	require(rsaErr == nil && ecErr == nil, "no keys: %v", cmp.Or(rsaErr, ecErr))
	// Every account has the same key ids.
	f := &Federation{sim: s, url: url, keys: map[jose.SignatureAlgorithm]jose.JSONWebKey{
		jose.RS256: {Key: rsaKey, KeyID: "RSA_1", Algorithm: string(jose.RS256), Use: "sig"},
		jose.ES384: {Key: ecKey, KeyID: "EC384_1", Algorithm: string(jose.ES384), Use: "sig"},
	}}
	s.lock()
	defer s.mu.Unlock()
	s.federations[account] = f
	return f
}

// URL returns the iss claim of its tokens.
func (f *Federation) URL() string { return f.url }

// Omit leaves these of STS's own claims out of later tokens, as most of them are not documented.
func (f *Federation) Omit(claims ...string) {
	f.sim.lock()
	defer f.sim.mu.Unlock()
	f.omitted = claims
}

func (f *Federation) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	switch r.URL.Path {
	case "/.well-known/openid-configuration":
		_ = json.NewEncoder(w).Encode(map[string]string{"issuer": f.url, "jwks_uri": f.url + "/.well-known/jwks.json"})
	case "/.well-known/jwks.json":
		var set jose.JSONWebKeySet
		for _, key := range f.keys {
			set.Keys = append(set.Keys, key.Public())
		}
		_ = json.NewEncoder(w).Encode(set)
	default:
		http.NotFound(w, r)
	}
}

type identityClaims struct {
	jwt.Claims
	AWS map[string]string `json:"https://sts.amazonaws.com/"`
}

type webIdentityResult struct {
	WebIdentityToken string
	Expiration       time.Time
}

func (s *Sim) getWebIdentityToken(r *request) (document, *Refusal) {
	audiences, algorithm := r.form.list("Audience.member"), jose.SignatureAlgorithm(r.form.Get("SigningAlgorithm"))
	if len(audiences) < 1 || len(audiences) > 10 || algorithm != jose.RS256 && algorithm != jose.ES384 {
		return nil, invalid("Give 1 to 10 audiences, and the signing algorithm RS256 or ES384.")
	}
	if r.form.Has("Tags.member.1.Key") || r.form.Has("SubjectMode") || r.form.Has("TokenType") {
		return nil, invalid("The simulator issues only the default kind of token, without tags")
	}
	refusal := cmp.Or(r.form.checkRange("DurationSeconds", 60, 3600), r.caller.authorize(GetWebIdentityToken, resource{arn: "*", audiences: audiences}))
	expires := r.now.Add(time.Duration(cmp.Or(r.form.number("DurationSeconds"), 300)) * time.Second)
	federation := s.federations[r.caller.account]
	switch {
	case refusal != nil:
		return nil, refusal
	case federation == nil:
		return nil, forbidden(FederationDisabled, "Outbound web identity federation is not enabled for this account.")
	case r.caller.isSession() && expires.After(r.caller.expires):
		return nil, forbidden(SessionDurationEscalation, "The requested token would outlive the session.")
	}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: algorithm, Key: federation.keys[algorithm]}, nil)
	require(err == nil, "no signer: %v", err)
	token, err := jwt.Signed(signer).Claims(identityClaims{
		Claims: jwt.Claims{
			Issuer: federation.url, Subject: r.caller.ARN(), Audience: audiences, ID: newRequestID(), IssuedAt: jwt.NewNumericDate(r.now), Expiry: jwt.NewNumericDate(expires),
		},
		AWS: federation.claimsOf(r),
	}).Serialize()
	require(err == nil, "no token: %v", err)
	return webIdentityResult{token, expires.UTC()}, nil
}

func (f *Federation) claimsOf(r *request) map[string]string {
	claims := map[string]string{"principal_id": r.caller.ARN(), "aws_account": string(r.caller.account), "source_region": string(r.Region)}
	if organization := f.sim.organizations[r.caller.account]; organization != "" {
		claims["org_id"] = organization
	}
	if instance := r.caller.instance; instance != nil {
		claims["ec2_source_instance_arn"] = scope{r.caller.account, instance.Zone.region()}.arn(EC2, "instance/"+instance.ID)
		claims["ec2_instance_source_private_ipv4"] = instance.IPv4
		claims["ec2_role_delivery"] = "2.0"
	}
	for _, name := range f.omitted {
		delete(claims, name)
	}
	return claims
}

package config

import (
	"net/netip"
	"strings"
	"time"

	"github.com/tgbroker/tgbroker/internal/authn"
	"github.com/tgbroker/tgbroker/internal/model"
)

func (c *Config) readIdentities(v value) {
	// Unlike a restriction, a list of identities lets in nobody when it has no value.
	orNone := func(read reader) reader {
		return func(v value) {
			if !isNull(v.node) {
				read(v)
			}
		}
	}
	v.mapping(keys{"oidc": orNone(c.readIssuers), "tokens": orNone(c.readTokens)})
}

func (c *Config) readIssuers(v value) {
	c.Policy.IssuerCIDRs = map[string][]netip.Prefix{}
	names, audiences := firstUses[string]{}, firstUses[[2]string]{}
	for _, item := range v.items() {
		var issuer authn.Issuer
		var cidrs []netip.Prefix
		var cluster model.Lane
		given := item.mapping(keys{
			"name":     into(&issuer.Name, checked(authn.CheckIssuerName)),
			"issuer":   into(&issuer.URL, parseText),
			"audience": into(&issuer.Audience, parseText),
			"jwksUrl":  into(&issuer.JWKSURL, checked(authn.CheckKeyURL)),
			"jwksFile": into(&issuer.JWKS, file(v.doc.snapshot, checked(authn.CheckJWKS))),
			"caFile":   into(&issuer.CAPEM, file(v.doc.snapshot, checked(checkCertificates))),
			"account":  into(&cluster.Account, model.ParseAccountID),
			"region":   into(&cluster.Region, model.ParseRegion),
			"cidrs":    nonEmpty(listInto(&cidrs, parseCIDR), "list the ranges, or remove the key to leave the bound to the grants"),
		}, "name", "issuer", "audience")
		given.exclude("jwksFile", "jwksUrl")
		given.exclude("jwksFile", "caFile")
		names.add(issuer.Name, given.at("name"), "give each issuer its own name")
		if issuer.URL != "" && issuer.Audience != "" {
			audiences.add([2]string{issuer.URL, issuer.Audience}, given.at("issuer"),
				"a token could not tell the two apart, so remove one or give it another audience")
		}
		if issuer.URL != "" && given.lacks("jwksUrl") && given.lacks("jwksFile") {
			given.at("issuer").checkDiscoverable(issuer.URL)
		}
		if cas, err := parseCertificates(issuer.CAPEM); err == nil {
			given.at("caFile").warnOfValidity(cas...)
		}
		if cluster.Account != "" {
			if c.Clusters == nil {
				c.Clusters = map[string]model.Lane{}
			}
			c.Clusters[issuer.Name] = cluster
		} else if cluster.Region != "" && given.lacks("account") {
			given.at("region").failf("says where the cluster's account is: add `account`, or remove it")
		}
		if cidrs != nil {
			c.Policy.IssuerCIDRs[issuer.Name] = cidrs
		}
		c.Identities.Issuers = append(c.Identities.Issuers, issuer)
	}
}

func (v value) checkDiscoverable(issuerURL string) {
	if err := authn.CheckKeyURL(issuerURL); err != nil {
		v.failf("%v; or name the keys with jwksUrl or jwksFile", err)
	} else if strings.ContainsAny(issuerURL, "?#") || strings.HasSuffix(issuerURL, "/.well-known/openid-configuration") {
		v.failf("want the tokens' iss claim alone: remove /.well-known/openid-configuration and any query")
	}
}

func (c *Config) readTokens(v value) {
	names, digests := firstUses[string]{}, firstUses[authn.Digest]{}
	for _, item := range v.items() {
		var token authn.StaticToken
		given := item.mapping(keys{
			"name":     into(&token.Name, checked(authn.CheckName)),
			"sha256":   into(&token.SHA256, authn.ParseDigest),
			"notAfter": into(&token.NotAfter, parseTime),
		}, "name", "sha256")
		names.add(token.Name, given.at("name"), "give each token its own name")
		digests.add(token.SHA256, given.at("sha256"), "make another token with `broker token new NAME`")
		if token.Expired() {
			given.at("notAfter").warnf("the token %q expired at %s: replace or remove it", token.Name, token.NotAfter.Format(time.RFC3339))
		}
		c.Identities.Tokens = append(c.Identities.Tokens, token)
	}
}

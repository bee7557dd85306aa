package authn

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/tgbroker/tgbroker/internal/model"
)

// How long fetched keys count as fresh. The lower bound spares the issuer; the
// upper one limits how long a key that it has withdrawn goes on working.
const (
	minKeyLifetime     = time.Minute
	defaultKeyLifetime = 10 * time.Minute
	maxKeyLifetime     = time.Hour
)

func (s keySource) firstURL() string {
	return cmp.Or(s.jwksURL, strings.TrimSuffix(s.issuerURL, "/")+"/.well-known/openid-configuration")
}

func (f *fetch) keys(ctx context.Context, source keySource) (keys *keySet, lifetime time.Duration, err error) {
	jwksURL := source.jwksURL
	if jwksURL == "" {
		if jwksURL, err = f.discover(ctx, source); err != nil {
			return nil, 0, err
		}
	}
	err = f.get(ctx, jwksURL, func(body []byte, header http.Header) (err error) {
		keys, err = parseKeySet(body)
		lifetime = keyLifetime(header)
		return err
	})
	return keys, lifetime, err
}

func (f *fetch) discover(ctx context.Context, source keySource) (jwksURL string, err error) {
	var document struct {
		Issuer  string `json:"issuer"`
		JWKSURI string `json:"jwks_uri"`
	}
	err = f.get(ctx, source.firstURL(), func(body []byte, _ http.Header) error {
		if json.Unmarshal(body, &document) != nil || document.JWKSURI == "" {
			return errors.New("it is not an OpenID discovery document: want JSON with issuer and jwks_uri")
		}
		if document.Issuer != source.issuerURL {
			return fmt.Errorf("the document is for another issuer, %s", model.Quote(document.Issuer))
		}
		if err := checkReferral(source.issuerURL, document.JWKSURI); err != nil {
			return fmt.Errorf("its jwks_uri is not allowed: %w", err)
		}
		return nil
	})
	return document.JWKSURI, err
}

func keyLifetime(header http.Header) time.Duration {
	lifetime := defaultKeyLifetime
	for directive := range strings.SplitSeq(strings.ToLower(strings.Join(header.Values("Cache-Control"), ",")), ",") {
		switch name, value, _ := strings.Cut(strings.TrimSpace(directive), "="); name {
		case "no-cache", "no-store":
			return minKeyLifetime
		case "max-age":
			if seconds, err := strconv.ParseUint(strings.Trim(value, `"`), 10, 32); err == nil {
				lifetime = time.Duration(seconds) * time.Second
			}
		}
	}
	return min(max(lifetime, minKeyLifetime), maxKeyLifetime)
}

// CheckKeyURL says whether keys may be fetched from a URL. Whoever can alter
// them on the way can pose as any caller, so it must be https or on loopback.
func CheckKeyURL(s string) error {
	u, err := url.Parse(s)
	switch {
	case err != nil || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http":
		return errors.New("want a URL that starts with https://")
	case u.User != nil:
		return errors.New("the URL has a user name or password, which errors and logs would show: remove it")
	case u.Scheme == "http" && !IsLoopback(u.Hostname()):
		return fmt.Errorf("host %s is not loopback, so keys must come from it by https://", model.Quote(u.Hostname()))
	}
	return nil
}

// checkReferral is CheckKeyURL for a URL that a server gave, which may not leave https.
func checkReferral(from, to string) error {
	if err := CheckKeyURL(to); err != nil {
		return err
	}
	if secure := func(s string) bool { return strings.HasPrefix(strings.ToLower(s), "https:") }; secure(from) && !secure(to) {
		return errors.New("it leads from https:// to http://")
	}
	return nil
}

// IsLoopback reports whether a host name or address is this machine's loopback, without a lookup.
func IsLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && addr.IsLoopback()
}

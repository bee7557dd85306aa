package authn_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tgbroker/tgbroker/internal/authn"
	"github.com/tgbroker/tgbroker/internal/authn/authntest"
	"github.com/tgbroker/tgbroker/internal/model"
)

func TestCallersShareAFetchThatOutlivesTheFirst(t *testing.T) {
	run(t, func(r *rig) {
		r.blue.Set(authntest.Silent)
		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		start := time.Now()
		r.fails(ctx, bearer(r.blue.Token("hasty")), model.IssuerUnreachable, "https://blue.test/id/B/.well-known", "no answer")
		if waited := time.Since(start); waited != time.Second {
			r.Errorf("a caller with one second waited %v", waited)
		}
		var callers sync.WaitGroup
		for range 50 {
			callers.Go(func() { r.accepts(bearer(r.blue.Token("patient"))) })
		}
		synctest.Wait()
		r.blue.Set(authntest.Up)
		callers.Wait()
		if n := r.blue.Requests(); n != 2 {
			r.Errorf("the issuer got %d requests, want discovery and the keys", n)
		}
	})
}

func TestKeyRotatedRightAfterTheFirstFetchIsAccepted(t *testing.T) {
	run(t, func(r *rig) {
		start := time.Now()
		r.accepts(bearer(r.blue.Token("ci")))
		r.blue.Rotate()
		r.accepts(bearer(r.blue.Token("ci")))
		r.wantFetches(2)
		if waited := time.Since(start); waited != 0 {
			r.Errorf("waited %v", waited)
		}
	})
}

func TestKeyRotatedDuringAFetchIsAccepted(t *testing.T) {
	run(t, func(r *rig) {
		release := make(chan struct{})
		r.serve("slow.test", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			keys := r.blue.JWKS()
			<-release
			_, _ = w.Write(keys)
		}))
		entry := r.entry("blue", r.blue)
		entry.JWKSURL = "https://slow.test/keys"
		r.trust(entry)
		var callers sync.WaitGroup
		for range 2 {
			callers.Go(func() { r.accepts(bearer(r.blue.Token("ci"))) })
			synctest.Wait()
			r.blue.Rotate()
		}
		close(release)
		callers.Wait()
	})
}

func TestFloodOfUnknownKeysCausesFewFetches(t *testing.T) {
	run(t, func(r *rig) {
		r.accepts(bearer(r.blue.Token("ci")))
		for range 90 {
			r.denies(bearer(authntest.NewIssuer(r.blue.URL()).Token("ci")), "unknown key")
			time.Sleep(100 * time.Millisecond)
		}
		r.wantFetches(1 + 3)
		r.blue.Rotate()
		r.accepts(bearer(r.blue.Token("ci")))
	})
}

func TestIssuerDownIsNeverADenial(t *testing.T) {
	run(t, func(r *rig) {
		r.blue.Set(authntest.Down)
		old, oldAndUnseen := bearer(r.blue.Token("a")), bearer(r.blue.Token("b"))
		for range 20 {
			r.cannotCheck(old, "HTTP status 503")
		}
		if n := r.blue.Requests(); n != 1 {
			r.Errorf("a failing issuer got %d requests at once", n)
		}
		r.blue.Set(authntest.Up)
		time.Sleep(3 * time.Second)
		r.accepts(old)

		r.blue.Set(authntest.Down)
		r.blue.Rotate()
		rotated := bearer(r.blue.Token("a"))
		r.cannotCheck(rotated, "503")
		r.cannotCheck(rotated, "503")
		time.Sleep(30 * time.Minute)
		r.accepts(old)
		synctest.Wait()
		r.accepts(oldAndUnseen)

		r.blue.Set(authntest.Up)
		time.Sleep(3 * time.Second)
		r.accepts(rotated)
	})
}

func TestCacheControlIsObeyedWithinBounds(t *testing.T) {
	for header, lifetime := range map[string]time.Duration{
		"":                      10 * time.Minute,
		"max-age=soon":          10 * time.Minute,
		"public, Max-Age=300":   5 * time.Minute,
		"max-age=0":             time.Minute,
		"max-age=600, no-store": time.Minute,
		"max-age=604800":        time.Hour,
	} {
		t.Run(header, func(t *testing.T) {
			run(t, func(r *rig) {
				r.blue.SetCacheControl(header)
				token := bearer(r.blue.Token("ci", authntest.Claims{"exp": time.Now().Add(24 * time.Hour)}))
				r.accepts(token)
				r.blue.Rotate()
				r.blue.WithdrawOldKeys()
				time.Sleep(lifetime - time.Second)
				r.accepts(token)
				r.wantFetches(1)
				time.Sleep(time.Second)
				r.accepts(token)
				r.wantFetches(2)
				r.denies(token, "unknown key")
			})
		})
	}
}

func TestSilentIssuerDelaysNobodyWhoseKeyIsKnown(t *testing.T) {
	run(t, func(r *rig) {
		green := authntest.NewIssuer("https://green.test/")
		r.serve("green.test", green)
		r.trust(r.entry("blue", r.blue), r.entry("green", green))
		stale := bearer(r.blue.Token("ci"))
		r.accepts(stale)
		time.Sleep(20 * time.Minute)
		r.blue.Set(authntest.Silent)

		start := time.Now()
		r.accepts(stale)
		r.blue.Rotate()
		var waiter sync.WaitGroup
		waiter.Go(func() { r.cannotCheck(bearer(r.blue.Token("ci")), "connected, but no answer") })
		synctest.Wait()
		r.accepts(stale)
		r.accepts(bearer(green.Token("ci")))
		if waited := time.Since(start); waited != 0 {
			r.Errorf("waited %v", waited)
		}
		waiter.Wait()
	})
}

func TestReloadKeepsKeysOnlyFromTheSameSource(t *testing.T) {
	run(t, func(r *rig) {
		token, entry := bearer(r.blue.Token("ci")), r.entry("renamed", r.blue)
		r.accepts(token)
		r.blue.Set(authntest.Down)
		r.trust(entry)
		r.accepts(token)
		entry.JWKSURL = r.blue.JWKSURL()
		r.trust(entry)
		r.cannotCheck(token, "GET https://blue.test/id/B/keys")
	})
}

func TestCloseEndsFetches(t *testing.T) {
	run(t, func(r *rig) {
		r.blue.Set(authntest.Silent)
		token, start := bearer(r.blue.Token("ci")), time.Now()
		var waiter sync.WaitGroup
		waiter.Go(func() { r.cannotCheck(token, "shutting down") })
		synctest.Wait()
		r.Close()
		waiter.Wait()
		r.trust()
		r.trust(r.entry("blue", r.blue))
		r.cannotCheck(token, "shutting down")
		if waited := time.Since(start); waited != 0 {
			r.Errorf("waited %v", waited)
		}
	})
}

func TestFetchFailuresNameTheHop(t *testing.T) {
	const url = "https://bad.test"
	dials := func(dial dialer) func(*rig) { return func(r *rig) { r.hosts.Store("bad.test", dial) } }
	serves := func(h http.Handler) func(*rig) { return func(r *rig) { r.serve("bad.test", h) } }
	answers := func(body string) func(*rig) {
		return serves(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, body) }))
	}
	discovery := func(issuer, jwks string) func(*rig) {
		return answers(fmt.Sprintf(`{"issuer": %q, "jwks_uri": %q}`, issuer, jwks))
	}
	for says, arrange := range map[string]func(*rig){
		"DNS lookup failed": func(*rig) {},
		"could not connect": dials(func(context.Context) (net.Conn, error) { return nil, errors.New("connection refused") }),
		"no answer to the attempt to connect": dials(func(ctx context.Context) (net.Conn, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}),
		"no answer to the TLS handshake": dials(func(context.Context) (net.Conn, error) {
			conn, _ := net.Pipe()
			return conn, nil
		}),
		"HTTP status 404":                  serves(http.NotFoundHandler()),
		"HTTP status 302":                  serves(http.RedirectHandler("/again", http.StatusFound)),
		"redirects to a URL that is not":   serves(http.RedirectHandler("http://plain.test/", http.StatusFound)),
		"not an OpenID discovery document": answers("<html>"),
		"over 1 MiB":                       answers(strings.Repeat(" ", 2<<20)),
		"for another issuer":               discovery("https://other.test", url+"/keys"),
		"is not loopback":                  discovery(url, "http://plain.test/keys"),
		"from https:// to http://":         discovery(url, "http://localhost/keys"),
		"not a JSON Web Key Set":           discovery(url, url+"/keys"),
	} {
		t.Run(says, func(t *testing.T) {
			run(t, func(r *rig) {
				issuer := authntest.NewIssuer(url)
				arrange(r)
				r.trust(r.entry("bad", issuer))
				r.cannotCheck(bearer(issuer.Token("ci")), "GET "+url+"/", says)
			})
		})
	}
}

func TestRedirectWithinHTTPSIsFollowed(t *testing.T) {
	run(t, func(r *rig) {
		r.serve("moved.test", http.RedirectHandler(r.blue.JWKSURL(), http.StatusMovedPermanently))
		entry := r.entry("blue", r.blue)
		entry.JWKSURL = "https://moved.test"
		r.trust(entry)
		r.accepts(bearer(r.blue.Token("ci")))
	})
}

func TestDefaultDialerOnLoopback(t *testing.T) {
	r := &rig{T: t, Verifier: authn.New(authn.Options{}), ca: authntest.NewCA("not the server's")}
	defer r.Close()
	start := func(scheme string, start func(*httptest.Server)) *authntest.Issuer {
		server := httptest.NewUnstartedServer(nil)
		issuer := authntest.NewIssuer(scheme + "://" + server.Listener.Addr().String())
		server.Config.Handler, server.Config.ErrorLog = issuer, quiet
		start(server)
		t.Cleanup(server.Close)
		return issuer
	}
	plain, untrusted := start("http", (*httptest.Server).Start), start("https", (*httptest.Server).StartTLS)
	r.trust(r.entry("plain", plain), r.entry("untrusted", untrusted))
	r.accepts(bearer(plain.Token("ci")))
	r.cannotCheck(bearer(untrusted.Token("ci")), "TLS handshake failed", "unknown authority")
}

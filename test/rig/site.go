package rig

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/tgbroker/tgbroker/internal/authn/authntest"
	"github.com/tgbroker/tgbroker/internal/aws/awssim"
)

// Site runs the built broker on loopback, in real time.
type Site struct {
	T testing.TB
	// Dir holds the configuration and the store.
	Dir string
	// Endpoint is AWS's URL, and Env leads a process there.
	Endpoint string
	Env      []string
	// Blue is an issuer whose keys are in a file.
	Blue *authntest.Issuer
	// Broker is the latest process, and Addr and AdminAddr are where it listens.
	Broker          *Process
	Addr, AdminAddr string
	// Program and Flags, if set, replace the built broker and add to its command line.
	Program string
	Flags   []string
}

// NewSite returns a site whose brokers call the endpoint with these keys.
func NewSite(t testing.TB, endpoint string, keys awssim.Keys) *Site {
	s := &Site{T: t, Dir: t.TempDir(), Endpoint: endpoint, Blue: authntest.NewIssuer("https://blue.example"), Env: []string{
		"AWS_ENDPOINT_URL=" + endpoint, "AWS_REGION=us-east-1", "AWS_ACCESS_KEY_ID=" + keys.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + keys.SecretAccessKey,
	}}
	WriteFile(t, s.Dir, "blue.jwks", s.Blue.JWKS())
	return s
}

// Site serves the simulator on loopback, and returns a site that uses it.
func (a AWS) Site(t testing.TB) *Site {
	server := httptest.NewServer(a.Sim)
	t.Cleanup(server.Close)
	t.Cleanup(a.Sim.Close)
	return NewSite(t, server.URL, a.Identity.Keys())
}

// Replica returns a site for another broker, with the same AWS and issuer.
func (s *Site) Replica() *Site {
	twin := &Site{T: s.T, Dir: s.T.TempDir(), Endpoint: s.Endpoint, Env: s.Env, Blue: s.Blue, Program: s.Program}
	WriteFile(s.T, twin.Dir, "blue.jwks", s.Blue.JWKS())
	return twin
}

// Active reports whether the broker says so.
func (s *Site) Active() bool { return Succeeds("http://" + s.AdminAddr + "/activez") }

// Metric is like World.Metric.
func (s *Site) Metric(name string, labels ...string) float64 {
	s.T.Helper()
	_, page := Get(s.T, http.DefaultClient, "http://"+s.AdminAddr+"/metrics")
	return Metric(s.T, page, name, labels...)
}

// Configure writes the configuration, and returns its path. A broker that is started again keeps its address.
func (s *Site) Configure(config Config) string { return s.configure(config, "127.0.0.1:0") }

func (s *Site) configure(config Config, adminAddr string) string {
	config.Issuers = cmp.Or(config.Issuers, "\n  - {name: blue, issuer: \"https://blue.example\", audience: tgbroker, jwksFile: blue.jwks}")
	return WriteFile(s.T, s.Dir, "broker.yaml", config.text(cmp.Or(s.Addr, "127.0.0.1:0"), adminAddr))
}

// Start starts a broker, and waits until it serves.
func (s *Site) Start(config Config) {
	s.T.Helper()
	if s.Program == "" {
		s.Program = Binary(s.T, "broker")
	}
	s.Broker = Spawn(s.T, s.Env, s.Program, append([]string{"serve", "--config", s.Configure(config)}, s.Flags...)...)
	s.Broker.Await("the broker serves", func() bool {
		for raw := range strings.Lines(s.Broker.Stderr.String()) {
			var line struct {
				Msg, Listen string
				AdminListen string `json:"admin_listen"`
			}
			if json.Unmarshal([]byte(raw), &line) == nil && line.Msg == "serving" {
				s.Addr, s.AdminAddr = line.Listen, line.AdminListen
				return true
			}
		}
		return false
	})
}

// Operator returns a client that may do everything.
func (s *Site) Operator() *Client { return Connect(s.T, s.Addr, Fixed(OperatorToken)) }

// Pod returns a client for a pod of the service account shop/web.
func (s *Site) Pod(name string) *Client {
	return Connect(s.T, s.Addr, Fixed(s.PodToken(name)))
}

// PodToken returns that pod's token.
func (s *Site) PodToken(name string) string {
	return s.Blue.PodToken(authntest.Pod{Namespace: "shop", ServiceAccount: "web", Name: name})
}

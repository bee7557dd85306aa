package dial

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeFile(t *testing.T, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, content, 0o600))
	return path
}

// identity is a self-signed certificate for broker.test, and so its own CA.
type identity struct {
	certFile, keyFile string
	certificate       tls.Certificate
}

func newIdentity(t *testing.T, name string, notAfter time.Time) identity {
	t.Helper()
	public, private, err := ed25519.GenerateKey(rand.Reader)
	must(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, DNSNames: []string{"broker.test"}, NotAfter: notAfter}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	id := identity{
		certFile: writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})),
		keyFile:  writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})),
	}
	id.certificate, err = tls.LoadX509KeyPair(id.certFile, id.keyFile)
	must(t, err)
	return id
}

// listen returns a port that accepts connections and, unless served, never answers.
func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

func closedPort(t *testing.T) string {
	listener := listen(t)
	must(t, listener.Close())
	return listener.Addr().String()
}

func serve(t *testing.T, options ...grpc.ServerOption) string {
	listener, server := listen(t), grpc.NewServer(options...)
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

// serveTLS requires a client certificate, which must be the server's own.
func serveTLS(t *testing.T, id identity) string {
	clients := x509.NewCertPool()
	clients.AddCert(id.certificate.Leaf)
	return serve(t, grpc.Creds(credentials.NewTLS(&tls.Config{
		Certificates: []tls.Certificate{id.certificate}, ClientCAs: clients, ClientAuth: tls.RequireAndVerifyClientCert,
	})))
}

func wantConnectedTo(t *testing.T, address string, options Options) {
	t.Helper()
	conn, err := Connect(t.Context(), options)
	must(t, err)
	defer conn.Close()
	_, err = grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	must(t, err)
	if !strings.HasSuffix(conn.Target(), address) {
		t.Errorf("connected to %s, want %s", conn.Target(), address)
	}
}

func TestMutualTLS(t *testing.T) {
	id := newIdentity(t, "broker", time.Now().Add(time.Hour))
	address := serveTLS(t, id)
	wantConnectedTo(t, address, Options{
		Addresses: []string{address}, CAFile: id.certFile, ServerName: "broker.test", CertFile: id.certFile, KeyFile: id.keyFile,
	})
}

func TestARefusingAddressIsSkipped(t *testing.T) {
	address := serve(t)
	wantConnectedTo(t, address, Options{Addresses: []string{closedPort(t), address}, Plaintext: true})
}

func TestOnlyASilentAddressCostsAHeadStart(t *testing.T) {
	for first, want := range map[string]struct {
		tried []string
		took  time.Duration
	}{
		"ready":    {[]string{"ready"}, 0},
		"refusing": {[]string{"refusing", "ready"}, 0},
		"silent":   {[]string{"silent", "ready"}, headStart},
	} {
		synctest.Test(t, func(t *testing.T) {
			attempts, start := make(chan string, 3), time.Now()
			_, err := firstReady(t.Context(), []string{first, "ready", "spare"}, func(ctx context.Context, address string) (*grpc.ClientConn, error) {
				attempts <- address
				switch address {
				case "ready":
					return new(grpc.ClientConn), nil
				case "silent":
					<-ctx.Done()
				}
				return nil, errors.New("failed")
			})
			must(t, err)
			close(attempts)
			var tried []string
			for address := range attempts {
				tried = append(tried, address)
			}
			if took := time.Since(start); !slices.Equal(tried, want.tried) || took != want.took {
				t.Errorf("tried %v in %v, want %v in %v", tried, took, want.tried, want.took)
			}
		})
	}
}

func TestFailuresSayWhatToCheck(t *testing.T) {
	id, stranger := newIdentity(t, "broker", time.Now().Add(time.Hour)), newIdentity(t, "stranger", time.Now().Add(time.Hour))
	expired := newIdentity(t, "expired", time.Now().Add(-time.Hour))
	secure, plain := serveTLS(t, id), serve(t)
	admin := httptest.NewServer(http.NotFoundHandler())
	defer admin.Close()
	adminAddress := admin.Listener.Addr().String()

	for name, tc := range map[string]struct {
		address string
		options Options
		want    string
	}{
		"nothing listening":  {closedPort(t), Options{}, "nothing is listening"},
		"TLS to plaintext":   {plain, Options{}, "add --plaintext"},
		"plaintext to TLS":   {secure, Options{Plaintext: true}, "drop --plaintext"},
		"TLS to admin":       {adminAddress, Options{}, "adminListen"},
		"plaintext to admin": {adminAddress, Options{Plaintext: true}, "adminListen"},
		"unknown CA":         {secure, Options{CAFile: stranger.certFile, ServerName: "broker.test"}, "unknown authority; give the CA"},
		"wrong name":         {secure, Options{CAFile: id.certFile}, "is for broker.test, not 127.0.0.1"},
		"expired":            {serveTLS(t, expired), Options{CAFile: expired.certFile, ServerName: "broker.test"}, "has expired"},
		"untrusted client": {secure, Options{
			CAFile: id.certFile, ServerName: "broker.test", CertFile: stranger.certFile, KeyFile: stranger.keyFile,
		}, "refused this client's certificate"},
	} {
		tc.options.Addresses = []string{tc.address}
		_, err := Connect(t.Context(), tc.options)
		if status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), tc.address) || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s: got %v, want %q", name, err, tc.want)
		}
	}
}

func TestEveryAddressIsExplainedWhenTimeRunsOut(t *testing.T) {
	refusing, silent := closedPort(t), listen(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() {
		if conn, err := silent.Accept(); err == nil {
			_, _ = conn.Read(make([]byte, 1))
			cancel()
			t.Cleanup(func() { conn.Close() })
		}
	}()
	_, err := Connect(ctx, Options{Addresses: []string{refusing, silent.Addr().String()}})
	for _, want := range []string{refusing + ": connection refused", silent.Addr().String() + ": it accepted the connection but did not answer"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestBadFilesAreNamedButNeverQuoted(t *testing.T) {
	path := writeFile(t, []byte("s3cret\nsecond line\n"))
	for want, options := range map[string]Options{
		"must hold the token alone":         {TokenFile: path},
		"no such file":                      {TokenFile: path + ".absent"},
		"has no PEM certificate":            {CAFile: path},
		"are not a certificate and its key": {CertFile: path, KeyFile: path},
	} {
		options.Addresses = []string{serve(t)}
		_, err := Connect(t.Context(), options)
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

package dial

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"syscall"

	"google.golang.org/grpc/credentials"
)

// witness follows one attempt to connect. gRPC reports a failure only as text,
// and only to a call, so the witness keeps the first error in its original type.
type witness struct {
	plaintext bool

	mu        sync.Mutex
	connected bool
	answered  bool
	err       error
}

func (w *witness) note(connected, answered bool, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.connected = w.connected || connected
	w.answered = w.answered || answered
	if w.err == nil {
		w.err = err
	}
}

func (w *witness) dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	w.note(err == nil, false, err)
	return conn, err
}

type watchedTransport struct {
	credentials.TransportCredentials
	witness *witness
}

func (t watchedTransport) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := t.TransportCredentials.ClientHandshake(ctx, authority, raw)
	if err != nil {
		t.witness.note(true, false, err)
		return nil, nil, err
	}
	return watchedConn{conn, t.witness}, info, nil
}

func (t watchedTransport) Clone() credentials.TransportCredentials {
	return watchedTransport{t.TransportCredentials.Clone(), t.witness}
}

// watchedConn sees what follows the handshake, which in TLS 1.3 includes the
// refusal of a client certificate.
type watchedConn struct {
	net.Conn
	witness *witness
}

func (c watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.witness.note(true, n > 0, err)
	return n, err
}

// Write leaves a broken connection for Read to report. If gRPC saw the failed
// write first, it would close the connection with the peer's TLS alert unread.
func (c watchedConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) {
		return len(p), nil
	}
	return n, err
}

const checkPort = "check that --broker has the port of the broker's listen address, and not of adminListen"

// explain says what went wrong and what to check.
func (w *witness) explain(timedOut bool) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if dns, ok := errors.AsType[*net.DNSError](w.err); ok {
		return fmt.Sprintf("the DNS lookup failed (%s); check the host name in --broker", dns.Err)
	}
	if advice := explainTLS(w.err); advice != "" {
		return advice
	}
	switch {
	case errors.Is(w.err, syscall.ECONNREFUSED):
		return "connection refused, so nothing is listening there; check that the broker is running, and --broker or TGBROKER_BROKER"
	case !w.connected && timedOut:
		return "no answer to the attempt to connect; check the address, and the routes and firewalls on the way"
	case !w.connected:
		return fmt.Sprintf("%v; check the address and the network", w.err)
	case w.answered:
		return "it answered, but not in gRPC; " + checkPort + ", and whether it needs TLS"
	case timedOut:
		return "it accepted the connection but did not answer in time; check that it is a broker, and is healthy"
	case w.plaintext:
		return "it hung up on a plaintext connection, so it probably expects TLS; drop --plaintext or TGBROKER_PLAINTEXT"
	default:
		return fmt.Sprintf("the TLS connection failed (%v); if the broker has no TLS add --plaintext, else see its log", w.err)
	}
}

// explainTLS returns "" for an error that says nothing certain about TLS.
func explainTLS(err error) string {
	if record, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		if string(record.RecordHeader[:]) == "HTTP/" {
			return "it answered in plain HTTP, not TLS; " + checkPort
		}
		return "it does not speak TLS; if the broker runs in plaintext, add --plaintext"
	}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return "its certificate is signed by an unknown authority; give the CA that signed it with --ca-file"
	}
	if name, ok := errors.AsType[x509.HostnameError](err); ok {
		return fmt.Sprintf("its certificate is for %s, not %s; connect by a name that it has, or give one with --server-name",
			namesIn(name.Certificate), name.Host)
	}
	if invalid, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Sprintf("its certificate is not valid (%v); check the certificate, --ca-file and this machine's clock", invalid.Err)
	}
	// crypto/tls has no exported type for an alert that it received.
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" && strings.Contains(alert.Error(), "certificate") {
		return fmt.Sprintf("it refused this client's certificate (%v); --cert-file must be current, and signed by the broker's clientCAFile", alert.Err)
	}
	return ""
}

func namesIn(certificate *x509.Certificate) string {
	names := append([]string(nil), certificate.DNSNames...)
	for _, address := range certificate.IPAddresses {
		names = append(names, address.String())
	}
	if len(names) == 0 {
		return "no host (it has no subject alternative names)"
	}
	return strings.Join(names, ", ")
}

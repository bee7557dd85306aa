package authntest

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/url"
	"strings"
	"time"
)

// CA is a certificate authority.
type CA struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
	// chainPEM leads from this CA up to the root, which it leaves out.
	chainPEM []byte
}

// Certificate is a certificate, followed by any intermediates, and its key.
type Certificate struct{ CertPEM, KeyPEM []byte }

// Option changes a certificate before it is signed.
type Option func(*x509.Certificate)

// Valid sets when a certificate is valid. The default is from an hour ago, for a year.
func Valid(from, until time.Time) Option {
	return func(c *x509.Certificate) { c.NotBefore, c.NotAfter = from, until }
}

// NewCA returns a root CA.
func NewCA(name string, options ...Option) *CA {
	ca := &CA{key: newKey(), cert: caTemplate(name)}
	ca.cert = ca.sign(ca.cert, ca.key, options)
	return ca
}

// Intermediate returns a CA that this one has signed.
func (ca *CA) Intermediate(name string, options ...Option) *CA {
	child := &CA{key: newKey()}
	child.cert = ca.sign(caTemplate(name), child.key, options)
	child.chainPEM = append(child.PEM(), ca.chainPEM...)
	return child
}

func caTemplate(name string) *x509.Certificate {
	return &x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
}

// PEM returns the CA's own certificate.
func (ca *CA) PEM() []byte { return certificatePEM(ca.cert) }

// Pool returns a pool that trusts this CA alone.
func (ca *CA) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(ca.cert)
	return pool
}

// Server issues a server's certificate, good for loopback and for host.
func (ca *CA) Server(host string, options ...Option) Certificate {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: host}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = append(template.IPAddresses, ip)
	} else {
		template.DNSNames = append(template.DNSNames, host)
	}
	return ca.issue(template, options)
}

// Client issues a client's certificate. A name with "://" becomes its URI SAN,
// and any other its common name.
func (ca *CA) Client(name string, options ...Option) Certificate {
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	if strings.Contains(name, "://") {
		template.Subject.CommonName, template.URIs = "workload", []*url.URL{must(url.Parse(name))}
	}
	return ca.issue(template, options)
}

func (ca *CA) issue(template *x509.Certificate, options []Option) Certificate {
	key := newKey()
	template.KeyUsage = x509.KeyUsageDigitalSignature
	return Certificate{
		CertPEM: append(certificatePEM(ca.sign(template, key, options)), ca.chainPEM...),
		KeyPEM:  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))}),
	}
}

func (ca *CA) sign(template *x509.Certificate, key *ecdsa.PrivateKey, options []Option) *x509.Certificate {
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0)
	for _, option := range options {
		option(template)
	}
	return must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, ca.cert, key.Public(), ca.key))))
}

func certificatePEM(cert *x509.Certificate) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})
}

// TLS returns the certificate for a tls.Config.
func (c Certificate) TLS() tls.Certificate { return must(tls.X509KeyPair(c.CertPEM, c.KeyPEM)) }

// Chain returns the certificates as a TLS peer would receive them.
func (c Certificate) Chain() []*x509.Certificate {
	var chain []*x509.Certificate
	for _, der := range c.TLS().Certificate {
		chain = append(chain, must(x509.ParseCertificate(der)))
	}
	return chain
}

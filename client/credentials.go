package client

import (
	"context"
	"crypto/tls"
	"net"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/tgbroker/tgbroker/internal/dial"
)

// tokenFile reads the token for each call.
type tokenFile struct {
	files dial.Options
	// last stands in while the file is being rewritten, or once its volume has gone.
	last atomic.Pointer[dial.Bearer]
}

func (t *tokenFile) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	if token, err := t.files.Token(); err == nil {
		t.last.Store(&token)
	} else if t.last.Load() == nil {
		return nil, status.Error(codes.Unauthenticated, err.Error())
	}
	return t.last.Load().GetRequestMetadata(ctx)
}

// RequireTransportSecurity is false because plaintext is only ever an explicit choice.
func (*tokenFile) RequireTransportSecurity() bool { return false }

// freshTLS reads the TLS files for each handshake.
type freshTLS struct {
	credentials.TransportCredentials
	files dial.Options
}

func newTransport(files dial.Options) credentials.TransportCredentials {
	if files.Plaintext {
		return insecure.NewCredentials()
	}
	return freshTLS{credentials.NewTLS(&tls.Config{}), files}
}

func (t freshTLS) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	current, err := t.files.Transport()
	if err != nil {
		return nil, nil, err
	}
	if used, ok := conn.(*link); ok {
		authority = used.name
	}
	if t.files.ServerName != "" {
		authority = t.files.ServerName
	}
	return current.ClientHandshake(ctx, authority, conn)
}

func (t freshTLS) Clone() credentials.TransportCredentials { return t }

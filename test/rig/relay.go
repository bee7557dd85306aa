package rig

import (
	"io"
	"net"
	"sync"
	"testing"
)

// Relay is a piece of network on loopback that a test can cut or stall.
type Relay struct {
	Addr string

	// Each direction's bytes wait while its lock is held.
	outward, back sync.RWMutex
	conns         sync.Map
}

// NewRelay forwards to the address until the test ends.
func NewRelay(t testing.TB, to string) *Relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	r := &Relay{Addr: listener.Addr().String()}
	t.Cleanup(r.Cut)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			go r.forward(near, to)
		}
	}()
	return r
}

type gated struct {
	to   io.Writer
	gate *sync.RWMutex
}

func (g gated) Write(p []byte) (int, error) {
	g.gate.RLock()
	g.gate.RUnlock() //nolint:staticcheck // Passing through is all that is wanted.
	return g.to.Write(p)
}

// forward delivers all that the client sent even if it has gone, as a network would.
func (r *Relay) forward(near net.Conn, to string) {
	defer near.Close()
	far, err := net.Dial("tcp", to)
	if err != nil {
		return
	}
	defer far.Close()
	for _, conn := range []net.Conn{near, far} {
		r.conns.Store(conn, true)
		defer r.conns.Delete(conn)
	}
	go func() {
		_, _ = io.Copy(gated{far, &r.outward}, near)
		_ = far.(*net.TCPConn).CloseWrite()
	}()
	_, _ = io.Copy(gated{near, &r.back}, far)
	_, _ = io.Copy(io.Discard, far)
}

// Cut breaks every connection.
func (r *Relay) Cut() {
	r.conns.Range(func(conn, _ any) bool {
		_ = conn.(net.Conn).Close()
		return true
	})
}

// Stall holds back what clients send, and delivers it on release.
func (r *Relay) Stall() (release func()) {
	r.outward.Lock()
	return r.outward.Unlock
}

// StallAnswers is like Stall, for what the server sends.
func (r *Relay) StallAnswers() (release func()) {
	r.back.Lock()
	return r.back.Unlock
}

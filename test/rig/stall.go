package rig

import (
	"bytes"
	"errors"
	"os"
	"testing"
	"time"
)

// FullPipe returns a pipe that is full of empty lines, as if its reader had stopped.
func FullPipe(t *testing.T) (reader, writer *os.File) {
	reader, writer, err := os.Pipe()
	Must(t, err)
	t.Cleanup(func() { _, _ = reader.Close(), writer.Close() })
	Must(t, writer.SetWriteDeadline(time.Now().Add(time.Second)))
	written, err := writer.Write(bytes.Repeat([]byte("\n"), 2<<20))
	if written == 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("the pipe took %d bytes: %v", written, err)
	}
	return reader, writer
}

// ConfigureBlindly is like Configure, but gives the admin port a known address, since the log that names it cannot be read.
func (s *Site) ConfigureBlindly(config Config) string { return s.configure(config, s.AdminAddr) }

// StartInto starts a broker that logs all it can to these files, and returns once it is active.
func (s *Site) StartInto(stdout, stderr *os.File, config Config) {
	program := Binary(s.T, "broker")
	s.Addr, s.AdminAddr = FreeAddr(s.T), FreeAddr(s.T)
	env := append([]string{"GRPC_GO_LOG_SEVERITY_LEVEL=info"}, s.Env...)
	s.Broker = SpawnInto(s.T, stdout, stderr, env, program, "serve", "--log-level", "debug", "--config", s.ConfigureBlindly(config))
	s.Broker.Await("it is active", s.Active)
}

package rig

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

const pipeCapacity = 64 << 10

// pipe is buffered, unlike net.Pipe, on which both ends writing at once deadlock. gRPC's bufconn
// will not do either: its deadlines can strike after they were lifted, which breaks HTTP connections.
func pipe() (client, server net.Conn) {
	up, down := newStream(), newStream()
	return pipeEnd{in: down, out: up}, pipeEnd{in: up, out: down}
}

// stream is one direction of a pipe.
type stream struct {
	mu             sync.Mutex
	changed        *sync.Cond
	buffer         bytes.Buffer
	reader, writer streamEnd
}

type streamEnd struct {
	closed   bool
	deadline time.Time
	// alarm only wakes whoever waits.
	alarm *time.Timer
}

func newStream() *stream {
	s := &stream{}
	s.changed = sync.NewCond(&s.mu)
	return s
}

func (e *streamEnd) err() error {
	switch {
	case e.closed:
		return net.ErrClosed
	case !e.deadline.IsZero() && !time.Now().Before(e.deadline):
		return os.ErrDeadlineExceeded
	}
	return nil
}

func (s *stream) change(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.Broadcast()
}

func (s *stream) setDeadline(end *streamEnd, deadline time.Time) {
	s.change(func() {
		if end.deadline = deadline; end.alarm != nil {
			end.alarm.Stop()
		}
		if deadline.After(time.Now()) {
			end.alarm = time.AfterFunc(time.Until(deadline), func() { s.change(func() {}) })
		}
	})
}

type pipeEnd struct{ in, out *stream }

func (p pipeEnd) Read(into []byte) (int, error) {
	s := p.in
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.reader.err() == nil {
		if s.buffer.Len() > 0 {
			s.changed.Broadcast()
			return s.buffer.Read(into)
		} else if s.writer.closed {
			return 0, io.EOF
		}
		s.changed.Wait()
	}
	return 0, s.reader.err()
}

func (p pipeEnd) Write(data []byte) (written int, err error) {
	s := p.out
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.writer.err() == nil {
		if s.reader.closed {
			return written, io.ErrClosedPipe
		}
		n, _ := s.buffer.Write(data[written:min(len(data), written+pipeCapacity-s.buffer.Len())]) // It never fails.
		if written += n; n > 0 {
			s.changed.Broadcast()
		}
		if written == len(data) {
			return written, nil
		}
		s.changed.Wait()
	}
	return written, s.writer.err()
}

func (p pipeEnd) Close() error {
	p.in.change(func() { p.in.reader.closed = true })
	p.out.change(func() { p.out.writer.closed = true })
	return p.SetDeadline(time.Time{})
}

func (p pipeEnd) SetDeadline(t time.Time) error {
	return errors.Join(p.SetReadDeadline(t), p.SetWriteDeadline(t))
}

func (p pipeEnd) SetReadDeadline(t time.Time) error {
	p.in.setDeadline(&p.in.reader, t)
	return nil
}

func (p pipeEnd) SetWriteDeadline(t time.Time) error {
	p.out.setDeadline(&p.out.writer, t)
	return nil
}

func (pipeEnd) LocalAddr() net.Addr  { return address("pipe") }
func (pipeEnd) RemoteAddr() net.Addr { return address("pipe") }

package server

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/tgbroker/tgbroker/internal/model"
)

const (
	// requestTimeout is how long a caller has to send its request once it has opened the call.
	requestTimeout = 10 * time.Second
	// refusedRequestTimeout is that time for a refused caller, whose request is read but not carried out.
	refusedRequestTimeout = time.Second

	// maxReceiving bounds the memory of one sender's requests that are arriving, as each may be
	// maxTransportBytes long. Its other calls wait, and flow control holds their requests back.
	maxReceiving = 4
	// maxUnadmittedCalls bounds one sender's calls that the limiter has not admitted.
	maxUnadmittedCalls = 256
)

// senderKey is a verified caller at one address or, with a zero caller, everyone else at that address.
type senderKey struct {
	caller model.Holder
	source netip.Addr
	// admitted keeps a caller's calls from waiting behind its refused ones.
	admitted bool
	// publicMethod keeps a health check from waiting behind reflection, or behind calls that are being refused.
	publicMethod string
}

// senders has the senders with calls in progress.
type senders struct {
	mu    sync.Mutex
	byKey map[senderKey]*sender
}

type sender struct {
	owner *senders
	key   senderKey
	// calls counts the calls of join. senders.mu guards it.
	calls int
	// receiving has an element for each request that is being read.
	receiving chan struct{}
}

// join counts a call, until leave. The limiter has bounded those of an admitted caller already.
func (ss *senders) join(key senderKey) (*sender, error) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s := ss.byKey[key]
	if s == nil {
		s = &sender{owner: ss, key: key, receiving: make(chan struct{}, maxReceiving)}
		ss.byKey[key] = s
	}
	if !key.admitted && s.calls >= maxUnadmittedCalls {
		err := model.Errorf(model.RateLimited, "%s has %d calls without credentials in progress, which is the limit", key.source, s.calls)
		err.RetryAfter = time.Second
		return nil, err.WithFix("Close some")
	}
	s.calls++
	return s, nil
}

func (s *sender) leave() {
	s.owner.mu.Lock()
	defer s.owner.mu.Unlock()
	s.calls--
	if s.calls == 0 {
		delete(s.owner.byKey, s.key)
	}
}

// receive reads the stream's next message. It passes on gRPC's errors, for which gRPC has ended the call.
func (s *sender) receive(ctx context.Context, stream grpc.ServerStream, timeout time.Duration) (*encoded, error) {
	timer := time.NewTimer(timeout)
	defer timer.Stop()
	select {
	case s.receiving <- struct{}{}:
	case <-timer.C:
		return nil, notReceived()
	case <-ctx.Done():
		return nil, notReceived()
	}

	// RecvMsg has no timeout. It returns once the handler has, so the goroutine does not outlive the call.
	message := &encoded{}
	done := make(chan error, 1)
	go func() {
		err := stream.RecvMsg(message)
		<-s.receiving
		done <- err
	}()
	select {
	case err := <-done:
		return message, err
	case <-timer.C:
		return nil, notReceived()
	case <-ctx.Done():
		return nil, notReceived()
	}
}

// notReceived can be retried, since the cause may be a slow network.
func notReceived() error {
	err := model.Errorf(model.RateLimited, "the call was opened, but its request did not arrive in time; nothing was done")
	err.RetryAfter = time.Second
	return err.WithFix("Send each request within %v, and close calls that have none to send", requestTimeout)
}

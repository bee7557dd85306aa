package rig

import (
	"context"
	"slices"
	"strings"
	"sync"

	pb "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

// Watcher reads a Watch stream in the background.
type Watcher struct {
	// Stop ends the stream.
	Stop func()

	mu       sync.Mutex
	messages []*pb.WatchResponse
	end      Reply
}

// Watch opens a stream, and waits for its snapshot or its end.
func (c *Client) Watch(group string, targets ...string) *Watcher {
	ctx, cancel := context.WithCancel(context.Background())
	c.t.Cleanup(cancel)
	w := &Watcher{Stop: cancel, end: Reply{t: c.t}}
	stream, err := c.API.Watch(ctx, &pb.WatchRequest{TargetGroup: group, Targets: Targets(targets...)})
	Must(c.t, err)
	if w.receive(stream) {
		go func() {
			for more := true; more; {
				more = w.receive(stream)
			}
		}()
	}
	return w
}

func (w *Watcher) receive(stream pb.BrokerService_WatchClient) bool {
	message, err := stream.Recv()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.end.Err = err; err == nil {
		w.messages = append(w.messages, message)
	}
	return err == nil
}

// End returns how the stream ended. It has no error while the stream is open.
func (w *Watcher) End() Reply {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.end
}

// Messages returns all that has arrived.
func (w *Watcher) Messages() []*pb.WatchResponse {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.messages)
}

// Picture returns the group as the messages so far describe it.
func (w *Watcher) Picture() map[string]*pb.TargetStatus {
	picture := map[string]*pb.TargetStatus{}
	for _, message := range w.Messages() {
		for _, target := range message.GetTargets() {
			picture[Show(target.GetTarget())] = target
		}
		for _, target := range message.GetRemoved() {
			delete(picture, Show(target))
		}
	}
	return picture
}

// History returns the states that the target has been through, such as "initial healthy draining removed".
func (w *Watcher) History(target string) string {
	var states []string
	for _, message := range w.Messages() {
		for _, status := range message.GetTargets() {
			if Show(status.GetTarget()) == target {
				states = append(states, status.GetState())
			}
		}
		if slices.ContainsFunc(message.GetRemoved(), func(t *pb.Target) bool { return Show(t) == target }) {
			states = append(states, "removed")
		}
	}
	return strings.Join(slices.Compact(states), " ")
}

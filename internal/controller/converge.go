package controller

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kube "sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/tgbroker/tgbroker/client"
	"github.com/tgbroker/tgbroker/internal/model"
	pb "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

// settleTime is far more than EndpointSlices take to follow a Service that is new or has renamed a port.
const settleTime = 5 * time.Second

// converge gives the broker the binding's targets, if they have changed or are
// due. An error means that it got no further than finding out what they are.
func (r *reconciler) converge(ctx context.Context, b *Binding, p *progress) error {
	s, err := b.spec()
	if err != nil {
		return err
	}
	if err := r.findGroup(ctx, b, s, p); err != nil {
		return err
	}
	if p.group.Type == model.TypeInstance && s.TargetType == "" { // The webhook could not tell.
		r.gates.openAll(ctx, b, "the binding's targets are nodes")
	}
	want, err := readBackends(ctx, r.reader(), b, s, p.group)
	if err != nil {
		return err
	}
	if !want.unsettled {
		p.unsettledSince = time.Time{}
	} else if p.unsettledSince.IsZero() {
		p.unsettledSince = time.Now()
	}
	if settled := p.unsettledSince.Add(settleTime); time.Now().Before(settled) {
		p.due = settled
		return nil
	}
	if p.sent == gistOf(b, p.group, want) && time.Now().Before(p.due) && (r.broker.dryRun || controllerutil.ContainsFinalizer(b, finalizer)) {
		return nil
	}
	// Before everything is released, the API server itself must agree with the cache.
	if len(want.pods) == 0 && p.sent != gistOf(b, p.group, want) {
		if want, err = readBackends(ctx, r.live, b, s, p.group); err != nil {
			return err
		}
	}

	claimed := b.claimedGroups()
	if !slices.Contains(claimed, p.group.ARN) {
		claimed = append(claimed, p.group.ARN)
	}
	if err := r.recordClaims(ctx, b, claimed); err != nil {
		return err
	}
	p.sent, p.sentGeneration = gistOf(b, p.group, want), b.Generation
	r.conclude(p, asFault(r.sync(ctx, b, p, s, want)))
	return nil
}

// reader returns the cache, unless that may have stopped following the cluster.
func (r *reconciler) reader() kube.Reader {
	if r.watches.failing() {
		return r.live
	}
	return r.kube
}

// findGroup asks the broker what the binding's group is, unless that is known.
func (r *reconciler) findGroup(ctx context.Context, b *Binding, s spec, p *progress) error {
	ref, err := s.groupRef(b, r.defaults)
	if err != nil {
		return err
	}
	if ref != p.ref {
		p.ref, p.group = model.GroupRef{}, model.Group{}
		r.markPending(ctx, b, p)
		if p.group, err = r.broker.group(ctx, b, ref); err != nil {
			return err
		}
		p.ref = ref
	}
	return s.fits(p.group)
}

// gistOf changes whenever the broker or a pod's gate has something new to be told.
func gistOf(b *Binding, group model.Group, want backends) string {
	gist := fmt.Append(nil, b.Generation, group.ARN)
	for _, target := range want.targets() {
		if gist = fmt.Append(gist, " ", target); hasGate(want.pods[target], gateOf(b)) {
			gist = append(gist, want.pods[target].UID...)
		}
	}
	return string(gist)
}

// sync returns the first failure, and does the rest all the same.
func (r *reconciler) sync(ctx context.Context, b *Binding, p *progress, s spec, want backends) error {
	targets := want.targets()
	reply, err := r.broker.sync(ctx, b, p.group.ARN, targets, false)
	if err != nil {
		if client.ReasonOf(err) == client.TargetGroupNotFound {
			p.ref = model.GroupRef{} // Its name may lead to a successor.
		}
		r.hold(ctx, b, p, b.claimedGroups(), !asFault(err).passing)
		r.gates.explain(ctx, b, asFault(err), r.gates.waiting(ctx, b)...)
		return err
	}
	p.summary = fmt.Sprintf("%d targets are registered in %s", len(targets), p.group.ARN)
	if r.broker.dryRun {
		p.summary = fmt.Sprintf("would claim %v in %s, and release %v", namesOf(reply.GetResults()), p.group.ARN, namesOf(reply.GetReleased()))
	}

	var first *fault
	failed, unfinished, gated := 0, false, map[model.Target]*corev1.Pod{}
	for _, result := range slices.Concat(reply.GetResults(), reply.GetReleased()) {
		target := targetOf(result.GetTarget())
		pod, f := want.pods[target], asFault(failureOf(result))
		if f == nil {
			if hasGate(pod, gateOf(b)) {
				gated[target] = pod
			}
			continue
		}
		r.gates.explain(ctx, b, f, pod)
		unfinished = unfinished || f.passing
		if failed++; first == nil {
			first = &fault{reason: f.reason, message: describe(target, pod) + ": " + f.message}
		}
	}
	p.follower = r.gates.follow(p.follower, b, p.group.ARN, gated)

	summary, rulesErr := r.syncRules(ctx, b, p, s.Networking, want)
	if p.rules = (metav1.Condition{}); len(s.Networking.Ingress) > 0 || rulesErr != nil {
		p.rules = outcome(b, networkingReady, summary, asFault(rulesErr))
	}
	// Behind a closed port, the new group cannot take over from a former one.
	unfinished = unfinished || len(s.Networking.Ingress) > 0 && rulesErr != nil

	if len(targets) > 0 && !unfinished {
		err = r.leaveFormerGroups(ctx, b, p)
	}
	r.hold(ctx, b, p, p.formerGroups(b), true)
	if first != nil {
		first.message = fmt.Sprintf("%d of %d targets failed; %s", failed, len(reply.GetResults())+len(reply.GetReleased()), first.message)
		return first
	}
	return err
}

func describe(target model.Target, pod *corev1.Pod) string {
	if pod == nil {
		return target.String()
	}
	return fmt.Sprintf("%s (pod %s)", target, pod.Name)
}

// namesOf returns the targets that did not fail.
func namesOf(results []*pb.Result) (names []string) {
	for _, result := range results {
		if result.GetError() == nil {
			names = append(names, targetOf(result.GetTarget()).String())
		}
	}
	return names
}

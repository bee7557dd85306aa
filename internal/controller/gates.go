package controller

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kube "sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tgbroker/tgbroker/internal/model"
	pb "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

// gatePrefix, and then a binding's name, is the readiness gate that follows a pod's health in that binding's group.
const gatePrefix = "target-health.elbv2.k8s.aws/"

func gateOf(b *Binding) corev1.PodConditionType { return corev1.PodConditionType(gatePrefix + b.Name) }

func hasGate(pod *corev1.Pod, gate corev1.PodConditionType) bool {
	return pod != nil && slices.Contains(pod.Spec.ReadinessGates, corev1.PodReadinessGate{ConditionType: gate})
}

// conditionOf returns zero if the pod has none of that type.
func conditionOf(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	if i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return pod.Status.Conditions[i]
	}
	return corev1.PodCondition{}
}

// gates sets pods' readiness gates. Only the load balancer's word that a target
// fails closes an open one; an outage of the broker or the controller never does.
type gates struct {
	// lifetime ends every follower.
	lifetime context.Context
	kube     kube.Client
	broker   *broker
	log      *slog.Logger
}

// follower watches the health of one binding's gated pods.
type follower struct {
	group  model.GroupRef
	pods   map[model.Target]*corev1.Pod
	cancel context.CancelFunc
}

func (f *follower) stop() {
	if f != nil {
		f.cancel()
	}
}

// follow returns the follower for these pods: the current one if it has the same, and nil if there are none.
func (g *gates) follow(current *follower, b *Binding, group model.GroupRef, pods map[model.Target]*corev1.Pod) *follower {
	if current != nil && current.group == group && maps.EqualFunc(current.pods, pods, func(a, b *corev1.Pod) bool { return a.UID == b.UID }) {
		return current
	}
	if current.stop(); len(pods) == 0 || g.broker.dryRun {
		return nil
	}
	ctx, cancel := context.WithCancel(g.lifetime)
	f, b := &follower{group, pods, cancel}, b.clone()
	go func() {
		for failures := 0; ; failures++ {
			began := time.Now()
			err := g.watch(ctx, b, f)
			if time.Since(began) > time.Minute {
				failures = 0 // A stream ends in the ordinary course when its token does.
			} else if ctx.Err() == nil {
				g.log.Warn("cannot follow the health of gated pods, and retrying", "binding", b.note(), "error", err)
			}
			pause := min(250*time.Millisecond<<min(failures, 10), 10*time.Second)
			select {
			case <-time.After(pause - rand.N(pause/2)):
			case <-ctx.Done():
				return
			}
		}
	}()
	return f
}

// watch reads one stream. It ends it if a pod cannot be written, so that the next one's snapshot tries again.
func (g *gates) watch(ctx context.Context, b *Binding, f *follower) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	speaking, err := g.broker.tokens.as(ctx, b.Namespace)
	if err != nil {
		return err
	}
	stream, err := g.broker.api.Watch(speaking, &pb.WatchRequest{TargetGroup: f.group.String(), Targets: targetMessages(slices.Collect(maps.Keys(f.pods)))})
	for err == nil {
		var update *pb.WatchResponse
		update, err = stream.Recv()
		for _, status := range update.GetTargets() {
			target, health := targetOf(status.GetTarget()), healthOf(status)
			verdict := health.Readiness()
			err = errors.Join(err, g.set(ctx, f.pods[target], corev1.PodCondition{
				Type: gateOf(b), Status: statusOf(verdict.Ready), Reason: cmp.Or(string(health.Reason), "Target.Healthy"), Message: target.String() + " " + verdict.Words,
			}, health.Failing()))
		}
	}
	return err
}

func statusOf(open bool) corev1.ConditionStatus {
	if open {
		return corev1.ConditionTrue
	}
	return corev1.ConditionFalse
}

// explain tells those of the pods that wait at their gates why they are not registered.
func (g *gates) explain(ctx context.Context, b *Binding, f *fault, pods ...*corev1.Pod) {
	for _, pod := range pods {
		if hasGate(pod, gateOf(b)) {
			g.warn(b, g.set(ctx, pod, corev1.PodCondition{Type: gateOf(b), Status: corev1.ConditionFalse, Reason: string(f.reason), Message: f.message}, false))
		}
	}
}

// openAll opens the gates of a binding that will never register their pods.
func (g *gates) openAll(ctx context.Context, b *Binding, why string) {
	for _, pod := range g.waiting(ctx, b) {
		g.warn(b, g.set(ctx, pod, corev1.PodCondition{Type: gateOf(b), Status: corev1.ConditionTrue, Reason: "NotATarget", Message: why}, false))
	}
}

// waiting returns the pods that wait at the binding's gate. They are the cache's own, and must not be modified.
func (g *gates) waiting(ctx context.Context, b *Binding) (waiting []*corev1.Pod) {
	ctx, cancel := context.WithTimeout(ctx, time.Second) // Leases wait for this.
	defer cancel()
	pods := &corev1.PodList{}
	g.warn(b, g.kube.List(ctx, pods, kube.InNamespace(b.Namespace), kube.UnsafeDisableDeepCopy))
	for i := range pods.Items {
		if pod := &pods.Items[i]; hasGate(pod, gateOf(b)) && conditionOf(pod, gateOf(b)).Status != corev1.ConditionTrue {
			waiting = append(waiting, pod)
		}
	}
	return waiting
}

func (g *gates) warn(b *Binding, err error) {
	if err != nil {
		g.log.Warn("cannot set a readiness gate", "binding", b.note(), "error", err)
	}
}

// set gives the pod the condition. It closes an open gate only if told that it may.
func (g *gates) set(ctx context.Context, of *corev1.Pod, want corev1.PodCondition, mayClose bool) error {
	if of == nil || g.broker.dryRun {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, kubeTimeout)
	defer cancel()
	pod := &corev1.Pod{}
	if err := g.kube.Get(ctx, kube.ObjectKeyFromObject(of), pod); err != nil || pod.UID != of.UID {
		return kube.IgnoreNotFound(err)
	}
	have := conditionOf(pod, want.Type)
	if have.Status == want.Status && sameNews(have.Message, want.Message) || have.Status == corev1.ConditionTrue && want.Status == corev1.ConditionFalse && !mayClose {
		return nil
	}
	if want.LastTransitionTime = have.LastTransitionTime; have.Status != want.Status {
		want.LastTransitionTime = metav1.Now()
	}
	// The patch has this condition alone, and the UID, so that it cannot land on a successor of the same name.
	blank := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
	patched := blank.DeepCopy()
	patched.UID, patched.Status.Conditions = pod.UID, []corev1.PodCondition{want}
	if err := g.kube.Status().Patch(ctx, patched, kube.StrategicMergeFrom(blank)); err != nil {
		return kube.IgnoreNotFound(err)
	}
	g.awaitCache(ctx, pod)
	return nil
}

// awaitCache keeps the next decision from resting on the pod as it was before a patch.
func (g *gates) awaitCache(ctx context.Context, before *corev1.Pod) {
	now := &corev1.Pod{}
	for range 100 {
		if g.kube.Get(ctx, kube.ObjectKeyFromObject(before), now) != nil || now.ResourceVersion != before.ResourceVersion {
			return
		}
		time.Sleep(5 * time.Millisecond)
	}
}

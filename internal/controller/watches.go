package controller

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	kube "sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tgbroker/tgbroker/internal/model"
)

const (
	// workers only wait. With few, the bindings of a silent account would take
	// them all, and the broker would have little to merge.
	workers      = 1000
	serviceIndex = "serviceRef.name"
)

// watchHealth knows whether the cache may have stopped following the cluster.
type watchHealth struct{ failedAt atomic.Pointer[time.Time] }

func (h *watchHealth) noteFailure(ctx context.Context, reflector *toolscache.Reflector, err error) {
	if !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) && !errors.Is(err, io.EOF) {
		h.failedAt.Store(new(time.Now()))
	}
	toolscache.DefaultWatchErrorHandler(ctx, reflector, err)
}

// failing outlasts a reflector's longest pause between attempts, which is a minute.
func (h *watchHealth) failing() bool {
	at := h.failedAt.Load()
	return at != nil && time.Since(*at) < 70*time.Second
}

// changed leaves out the status, which the other controller may write too.
func changed(before, after kube.Object) bool {
	return before.GetGeneration() != after.GetGeneration() || before.GetUID() != after.GetUID() || !slices.Equal(before.GetFinalizers(), after.GetFinalizers()) ||
		!maps.Equal(before.GetLabels(), after.GetLabels()) || !maps.Equal(before.GetAnnotations(), after.GetAnnotations())
}

// watch has the manager call the reconciler whenever something that a binding rests on changes.
func (r *reconciler) watch(ctx context.Context, m manager.Manager) error {
	if err := m.GetFieldIndexer().IndexField(ctx, &Binding{}, serviceIndex, func(o kube.Object) []string {
		s, _ := o.(*Binding).spec() // One that cannot be read has no Service.
		return []string{s.ServiceRef.Name}
	}); err != nil {
		return err
	}
	ofService := func(ctx context.Context, namespace, name string) []reconcile.Request {
		return r.requests(ctx, func(spec) bool { return true }, kube.InNamespace(namespace), kube.MatchingFields{serviceIndex: name})
	}
	nodeMatters := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		before, after := e.ObjectOld.(*corev1.Node), e.ObjectNew.(*corev1.Node)
		return proxiesTraffic(before) != proxiesTraffic(after) || before.Spec.ProviderID != after.Spec.ProviderID || !maps.Equal(before.Labels, after.Labels)
	}}
	// Not For, which waits for every kind's cache. The index above has the manager wait for the bindings'.
	return builder.ControllerManagedBy(m).Named("targetgroupbinding").
		WithOptions(controller.Options{MaxConcurrentReconciles: workers}).
		WatchesRawSource(unawaited(m, &Binding{}, func(_ context.Context, o kube.Object) []reconcile.Request {
			return []reconcile.Request{{NamespacedName: kube.ObjectKeyFromObject(o)}}
		}, predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool { return changed(e.ObjectOld, e.ObjectNew) }})).
		WatchesRawSource(unawaited(m, &corev1.Service{}, func(ctx context.Context, o kube.Object) []reconcile.Request {
			return ofService(ctx, o.GetNamespace(), o.GetName())
		})).
		WatchesRawSource(unawaited(m, &discoveryv1.EndpointSlice{}, func(ctx context.Context, o kube.Object) []reconcile.Request {
			return ofService(ctx, o.GetNamespace(), o.GetLabels()[discoveryv1.LabelServiceName])
		})).
		WatchesRawSource(unawaited(m, &corev1.Node{}, func(ctx context.Context, _ kube.Object) []reconcile.Request {
			return r.requests(ctx, func(s spec) bool { return s.TargetType != model.TypeIP })
		}, nodeMatters)).
		WatchesRawSource(unawaited(m, &corev1.Pod{}, gatesOfPod)).
		Complete(r)
}

// unawaited watches a kind without waiting for its cache to fill. If that never
// does, bindings still get a status and keep their leases; reads of it fail.
func unawaited(m manager.Manager, kind kube.Object, affected handler.MapFunc, filters ...predicate.Predicate) source.Source {
	return source.Func(func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		informer, err := m.GetCache().GetInformer(ctx, kind, cache.BlockUntilSynced(false))
		if err != nil {
			return err
		}
		return (&source.Informer{Informer: informer, Handler: handler.EnqueueRequestsFromMapFunc(affected), Predicates: filters}).Start(ctx, queue)
	})
}

func (r *reconciler) requests(ctx context.Context, affected func(spec) bool, where ...kube.ListOption) (requests []reconcile.Request) {
	list := &BindingList{}
	if err := r.kube.List(ctx, list, append(where, kube.MatchingLabelsSelector{Selector: r.selector}, kube.UnsafeDisableDeepCopy)...); err != nil {
		r.log.Warn("cannot list bindings; they catch up when their leases are next renewed", "error", err)
	}
	for i := range list.Items {
		if s, err := list.Items[i].spec(); err == nil && affected(s) {
			requests = append(requests, reconcile.Request{NamespacedName: kube.ObjectKeyFromObject(&list.Items[i])})
		}
	}
	return requests
}

func gatesOfPod(_ context.Context, o kube.Object) (requests []reconcile.Request) {
	for _, gate := range o.(*corev1.Pod).Spec.ReadinessGates {
		if name, ours := strings.CutPrefix(string(gate.ConditionType), gatePrefix); ours {
			requests = append(requests, reconcile.Request{NamespacedName: kube.ObjectKey{Namespace: o.GetNamespace(), Name: name}})
		}
	}
	return requests
}

// trim keeps of a cached pod or node only what the controller reads.
func trim(object any) (any, error) {
	identity := func(m metav1.ObjectMeta) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: m.Namespace, Name: m.Name, UID: m.UID, ResourceVersion: m.ResourceVersion, DeletionTimestamp: m.DeletionTimestamp}
	}
	switch o := object.(type) {
	case *corev1.Pod:
		pod := &corev1.Pod{ObjectMeta: identity(o.ObjectMeta), Spec: corev1.PodSpec{ReadinessGates: o.Spec.ReadinessGates}}
		if ports := namedPorts(o); len(ports) > 0 {
			pod.Spec.Containers = []corev1.Container{{Ports: ports}}
		}
		if len(pod.Spec.ReadinessGates) > 0 {
			pod.Status.Conditions = o.Status.Conditions
		}
		return pod, nil
	case *corev1.Node:
		node := &corev1.Node{ObjectMeta: identity(o.ObjectMeta), Spec: o.Spec, Status: corev1.NodeStatus{Conditions: o.Status.Conditions}}
		node.Labels = o.Labels
		return node, nil
	default:
		return cache.TransformStripManagedFields()(object)
	}
}

package controller

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
	kube "sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tgbroker/tgbroker/internal/model"
)

// kubeTimeout bounds a call to the API server, or a wait for a cache to fill.
const kubeTimeout = 10 * time.Second

// backends is what a binding wants registered.
type backends struct {
	// pods has every target, with its pod if it is one.
	pods map[model.Target]*corev1.Pod
	// unsettled means that the EndpointSlices have yet to catch up with the Service, so some targets may be missing.
	unsettled bool
}

func (b backends) targets() []model.Target {
	return slices.SortedFunc(maps.Keys(b.pods), model.Target.Compare)
}

// readBackends fails rather than return a set that a failed read has cut short.
func readBackends(ctx context.Context, from kube.Reader, b *Binding, s spec, group model.Group) (backends, error) {
	ctx, cancel := context.WithTimeout(ctx, kubeTimeout)
	defer cancel()
	service := &corev1.Service{}
	if err := from.Get(ctx, kube.ObjectKey{Namespace: b.Namespace, Name: s.ServiceRef.Name}, service); apierrors.IsNotFound(err) {
		return backends{}, faultf(serviceUnusable, "namespace %s has no Service %s: create it, or correct spec.serviceRef.name", b.Namespace, model.Quote(s.ServiceRef.Name))
	} else if err != nil {
		return backends{}, kubernetesFault("read Services", err)
	}
	port, err := portOf(service, s.ServiceRef.Port, group.Protocol)
	if err != nil {
		return backends{}, err
	}
	if group.Type == model.TypeInstance {
		return readNodes(ctx, from, s, service, port)
	}
	return readEndpoints(ctx, from, b, service, port, group.Family)
}

// portOf finds a Service's port. Of a TCP and a UDP one with the same number, it takes the group's.
func portOf(service *corev1.Service, ref intstr.IntOrString, protocol model.Protocol) (corev1.ServicePort, error) {
	matches := slices.DeleteFunc(slices.Clone(service.Spec.Ports), func(p corev1.ServicePort) bool {
		return (p.Name == "" || p.Name != ref.StrVal) && p.Port != int32(ref.IntValue())
	})
	if len(matches) == 0 {
		return corev1.ServicePort{}, faultf(serviceUnusable, "Service %s has no port %s: correct spec.serviceRef.port", service.Name, model.Quote(ref.String()))
	}
	return matches[max(0, slices.IndexFunc(matches, func(p corev1.ServicePort) bool {
		return (p.Protocol == corev1.ProtocolUDP) == (protocol.Transports()[0] == model.UDP)
	}))], nil
}

func readEndpoints(ctx context.Context, from kube.Reader, b *Binding, service *corev1.Service, port corev1.ServicePort, family model.Family) (backends, error) {
	list := &discoveryv1.EndpointSliceList{}
	if err := from.List(ctx, list, kube.InNamespace(b.Namespace), kube.MatchingLabels{discoveryv1.LabelServiceName: service.Name}); err != nil {
		return backends{}, kubernetesFault("read EndpointSlices", err)
	}
	addressType := discoveryv1.AddressTypeIPv4
	if family == model.IPv6 {
		addressType = discoveryv1.AddressTypeIPv6
	}
	ofFamily := slices.DeleteFunc(slices.Clone(list.Items), func(slice discoveryv1.EndpointSlice) bool { return slice.AddressType != addressType })
	// Kubernetes gives a Service with a selector a slice even if it has no pods.
	if len(list.Items) == 0 && len(service.Spec.Selector) > 0 {
		return backends{}, faultf(serviceUnusable, "Service %s has no EndpointSlice yet: if this lasts, check kube-controller-manager", service.Name)
	}
	if len(ofFamily) == 0 && len(list.Items) > 0 {
		return backends{}, faultf(serviceUnusable, "Service %s has no %s endpoints, which the target group needs: set its ipFamilies, or use a group of its family", service.Name, addressType)
	}

	found := backends{pods: map[model.Target]*corev1.Pod{}, unsettled: len(ofFamily) == 0}
	served, unserved := false, false
	for _, slice := range ofFamily {
		i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool { return ptr.Deref(p.Name, "") == port.Name && p.Port != nil })
		if i < 0 {
			unserved = unserved || len(slice.Endpoints) > 0
			continue
		}
		served = true
		for _, endpoint := range slice.Endpoints {
			pod, err := podOf(ctx, from, b.Namespace, endpoint)
			if err != nil {
				return backends{}, err
			}
			if !takesTraffic(endpoint, pod, gateOf(b)) {
				continue
			}
			// An endpoint's addresses are interchangeable, and the API server has checked them.
			if id, err := model.ParseTargetID(endpoint.Addresses[0]); err == nil {
				found.pods[model.Target{ID: id, Port: model.Port(*slice.Ports[i].Port)}] = pod
			}
		}
	}
	if unserved && !served {
		return backends{}, faultf(serviceUnusable, "no endpoint of Service %s has its port %d: check that port's name and targetPort against the pods", service.Name, port.Port)
	}
	found.unsettled = found.unsettled || unserved
	return found, nil
}

// podOf returns nil if the endpoint is no pod, or one that has gone.
func podOf(ctx context.Context, from kube.Reader, namespace string, endpoint discoveryv1.Endpoint) (*corev1.Pod, error) {
	ref, pod := endpoint.TargetRef, &corev1.Pod{}
	if ref == nil || ref.Kind != "Pod" {
		return nil, nil
	}
	if err := from.Get(ctx, kube.ObjectKey{Namespace: namespace, Name: ref.Name}, pod); kube.IgnoreNotFound(err) != nil {
		return nil, kubernetesFault("read pods", err)
	} else if apierrors.IsNotFound(err) || ref.UID != "" && ref.UID != pod.UID {
		return nil, nil
	}
	return pod, nil
}

// takesTraffic is true of a ready endpoint, and of one with this binding's gate that waits only for load balancers.
func takesTraffic(endpoint discoveryv1.Endpoint, pod *corev1.Pod, gate corev1.PodConditionType) bool {
	unmet := func(kind corev1.PodConditionType) bool { return conditionOf(pod, kind).Status != corev1.ConditionTrue }
	switch {
	case ptr.Deref(endpoint.Conditions.Terminating, false):
		return false
	case ptr.Deref(endpoint.Conditions.Ready, true):
		return true
	}
	return hasGate(pod, gate) && pod.DeletionTimestamp == nil && !unmet(corev1.ContainersReady) &&
		!slices.ContainsFunc(pod.Spec.ReadinessGates, func(g corev1.PodReadinessGate) bool {
			return !strings.HasPrefix(string(g.ConditionType), gatePrefix) && unmet(g.ConditionType)
		})
}

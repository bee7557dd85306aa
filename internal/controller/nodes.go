package controller

import (
	"context"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	kube "sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tgbroker/tgbroker/internal/model"
)

var (
	excludingLabels = []string{
		corev1.LabelNodeExcludeBalancers, "alpha.service-controller.kubernetes.io/exclude-balancer", "node-role.kubernetes.io/master",
	}
	// These taints announce that an autoscaler is about to take the node away.
	excludingTaints = []string{"ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"}
)

// proxiesTraffic is true of a node that has only fallen silent: the load balancer's own checks will tell.
func proxiesTraffic(node *corev1.Node) bool {
	return node.DeletionTimestamp == nil && node.Labels["eks.amazonaws.com/compute-type"] != "fargate" &&
		!slices.ContainsFunc(excludingLabels, labels.Set(node.Labels).Has) &&
		!slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return slices.Contains(excludingTaints, t.Key) }) &&
		!slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionFalse
		})
}

func readNodes(ctx context.Context, from kube.Reader, s spec, service *corev1.Service, port corev1.ServicePort) (backends, error) {
	if port.NodePort == 0 {
		return backends{}, faultf(serviceUnusable, "port %d of Service %s has no nodePort, which a group of instances needs: make its type NodePort", port.Port, service.Name)
	}
	selector := labels.Everything()
	if s.NodeSelector != nil {
		var err error
		if selector, err = metav1.LabelSelectorAsSelector(s.NodeSelector); err != nil {
			return backends{}, faultf(invalidSpec, "spec.nodeSelector: %v", err)
		}
	}
	list := &corev1.NodeList{}
	if err := from.List(ctx, list, kube.MatchingLabelsSelector{Selector: selector}); err != nil {
		return backends{}, kubernetesFault("read nodes", err)
	}
	found := backends{pods: map[model.Target]*corev1.Pod{}}
	for i := range list.Items {
		// A provider id is aws:///ZONE/INSTANCE. A new node has none for a moment.
		if id, err := model.ParseTargetID(path.Base(list.Items[i].Spec.ProviderID)); err == nil && id.Type() == model.TypeInstance && proxiesTraffic(&list.Items[i]) {
			found.pods[model.Target{ID: id, Port: model.Port(port.NodePort)}] = nil
		}
	}
	return found, nil
}

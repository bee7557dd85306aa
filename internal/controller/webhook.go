package controller

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"gomodules.xyz/jsonpatch/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	kube "sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/tgbroker/tgbroker/internal/model"
)

const (
	webhookPath = "/inject-readiness-gates"
	// webhookPatience is within the timeout that the chart gives the API server.
	webhookPatience = 2 * time.Second
)

// injector gives a new pod the gate of each binding whose Service selects it. It never refuses a pod.
type injector struct {
	kube     kube.Reader
	selector labels.Selector
}

// Handle answers the API server.
func (in injector) Handle(ctx context.Context, req admission.Request) admission.Response {
	ctx, cancel := context.WithTimeout(ctx, webhookPatience)
	defer cancel()
	pod := &corev1.Pod{}
	err := json.Unmarshal(req.Object.Raw, pod)
	var missing []corev1.PodReadinessGate
	if err == nil {
		missing, err = in.missingGates(ctx, req.Namespace, pod)
	}
	switch {
	case err != nil:
		return admission.Allowed("").WithWarnings(shorten("tgbroker added no readiness gate: "+err.Error(), 200))
	case len(missing) == 0:
		return admission.Allowed("")
	default:
		return admission.Patched("", jsonpatch.NewOperation("add", "/spec/readinessGates", slices.Concat(pod.Spec.ReadinessGates, missing)))
	}
}

func (in injector) missingGates(ctx context.Context, namespace string, pod *corev1.Pod) (missing []corev1.PodReadinessGate, err error) {
	bindings := &BindingList{}
	if err := in.kube.List(ctx, bindings, kube.InNamespace(namespace), kube.MatchingLabelsSelector{Selector: in.selector}); err != nil {
		return nil, err
	}
	for i := range bindings.Items {
		b, service := &bindings.Items[i], &corev1.Service{}
		s, unreadable := b.spec()
		// A binding that has never worked would only hold up the rollout.
		working := unreadable == nil && controllerutil.ContainsFinalizer(b, finalizer) && b.DeletionTimestamp == nil
		if !working || s.TargetType == model.TypeInstance || hasGate(pod, gateOf(b)) || len(validation.IsQualifiedName(string(gateOf(b)))) > 0 {
			continue
		}
		if err := in.kube.Get(ctx, kube.ObjectKey{Namespace: namespace, Name: s.ServiceRef.Name}, service); kube.IgnoreNotFound(err) != nil {
			return nil, err
		}
		if len(service.Spec.Selector) > 0 && labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(pod.Labels)) {
			missing = append(missing, corev1.PodReadinessGate{ConditionType: gateOf(b)})
		}
	}
	return missing, nil
}

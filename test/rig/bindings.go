package rig

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// ControllerChart is the chart's path in the project, and ControllerRelease its name and that of its objects.
const (
	ControllerChart   = "deploy/charts/tgbroker-controller"
	ControllerRelease = "tgbroker-controller"
)

// InstallController installs the controller's chart in the namespace default. The
// function that it returns starts the program, with the chart's RBAC and no AWS setting.
func (c Cluster) InstallController(values ...string) (start func(broker string, flags ...string) *Process) {
	return c.InstallControllerProgram(Binary(c.t, "broker-controller"), values...)
}

// InstallControllerProgram is InstallController for another build of the program.
func (c Cluster) InstallControllerProgram(program string, values ...string) (start func(broker string, flags ...string) *Process) {
	c.Helm("install", ControllerRelease, ProjectPath(c.t, ControllerChart), "-n", "default",
		"--set", strings.Join(append(values, "image.repository=none,image.tag=none,broker.address=none:1"), ","))
	token := strings.TrimSpace(c.Kubectl("-n", "default", "create", "token", ControllerRelease))
	kubeconfig := WriteFile(c.t, c.t.TempDir(), "kubeconfig", c.Kubeconfig(token))
	return func(broker string, flags ...string) *Process {
		return Spawn(c.t, nil, program, append([]string{"--kubeconfig", kubeconfig, "--broker", broker, "--plaintext"}, flags...)...)
	}
}

// Namespace plays the part of a team, and of Kubernetes' own controllers.
type Namespace struct {
	Cluster
	Name string
}

// Namespace makes one that has the service accounts default and tgbroker.
func (c Cluster) Namespace(name string) Namespace {
	n := Namespace{c, name}
	c.Apply("/api/v1/namespaces/"+name, "{apiVersion: v1, kind: Namespace}")
	for _, account := range []string{"default", "tgbroker"} {
		c.Apply(n.Path("serviceaccounts", account), "{apiVersion: v1, kind: ServiceAccount}")
	}
	return n
}

// Path returns where an object of the namespace is.
func (n Namespace) Path(resource, name string) string {
	api := map[string]string{"endpointslices": "/apis/discovery.k8s.io/v1", "targetgroupbindings": "/apis/elbv2.k8s.aws/v1beta1"}[resource]
	if api == "" {
		api = "/api/v1"
	}
	return api + "/namespaces/" + n.Name + "/" + resource + "/" + name
}

// Service makes a Service whose port 80, "http", leads to port 8080 of these endpoints.
func (n Namespace) Service(name string, endpoints ...string) {
	n.t.Helper()
	n.Select(name, "app: "+name, endpoints...)
}

// Endpoints replaces the Service's IPv4 EndpointSlice. Each is an address, and then any more of an endpoint's keys.
func (n Namespace) Endpoints(service string, endpoints ...string) {
	n.t.Helper()
	n.Slice(service, service, "IPv4", "{name: http, port: 8080}", endpoints...)
}

// Slice is Endpoints for any slice.
func (n Namespace) Slice(name, service, family, ports string, endpoints ...string) {
	n.t.Helper()
	var entries []string
	for _, endpoint := range endpoints {
		address, more, _ := strings.Cut(endpoint, " ")
		entries = append(entries, fmt.Sprintf("{addresses: [%q], %s}", address, more))
	}
	n.Apply(n.Path("endpointslices", name), fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {labels: {kubernetes.io/service-name: %s}},
addressType: %s, ports: [%s], endpoints: [%s]}`, service, family, ports, strings.Join(entries, ", ")))
}

// Managed is the metadata of a binding that the controller takes by default.
const Managed = `labels: {tgbroker/managed: "true"}`

// Bind applies a managed binding of the Service of the same name to the group, with any more keys of its spec.
func (n Namespace) Bind(name, arn string, more ...string) {
	n.t.Helper()
	n.ApplyBinding(name, Managed, fmt.Sprintf("targetGroupARN: %q, serviceRef: {name: %s, port: 80}, %s", arn, name, strings.Join(more, ", ")))
}

// ApplyBinding applies a binding with these keys in its metadata and its spec.
func (n Namespace) ApplyBinding(name, metadata, spec string) {
	n.t.Helper()
	n.Apply(n.Path("targetgroupbindings", name), "{apiVersion: elbv2.k8s.aws/v1beta1, kind: TargetGroupBinding, metadata: {"+metadata+"}, spec: {"+spec+"}}")
}

// Condition returns "STATUS REASON MESSAGE". It is empty if the object has none of that type, or has changed since.
func (n Namespace) Condition(resource, name, kind string) string {
	n.t.Helper()
	var object struct {
		Metadata struct{ Generation int }
		Status   struct {
			ObservedGeneration int
			Conditions         []struct{ Type, Status, Reason, Message string }
		}
	}
	Must(n.t, json.Unmarshal([]byte(n.Get(n.Path(resource, name))), &object))
	for _, c := range object.Status.Conditions {
		if c.Type == kind && (resource == "pods" || object.Status.ObservedGeneration == object.Metadata.Generation) {
			return c.Status + " " + c.Reason + " " + c.Message
		}
	}
	return ""
}

// AwaitReady waits until the binding's Ready condition says all these things.
func (n Namespace) AwaitReady(binding string, says ...string) {
	n.t.Helper()
	n.AwaitCondition(binding, "Ready", says...)
}

// AwaitEvent waits until the namespace's events say all these things.
func (n Namespace) AwaitEvent(says ...string) {
	n.t.Helper()
	AwaitText(n.t, func() string { return n.Get("/api/v1/namespaces/" + n.Name + "/events") }, says...)
}

// Unbind deletes the binding, and waits until it has gone.
func (n Namespace) Unbind(name string) {
	n.t.Helper()
	n.Delete(n.Path("targetgroupbindings", name))
	Eventually(n.t, "binding "+name+" has gone", func() bool { return !n.Exists(n.Path("targetgroupbindings", name)) })
}

// OnPort returns each address with the port.
func OnPort(port int, addresses ...string) []string {
	targets := slices.Clone(addresses)
	for i := range targets {
		targets[i] += fmt.Sprint(":", port)
	}
	return targets
}

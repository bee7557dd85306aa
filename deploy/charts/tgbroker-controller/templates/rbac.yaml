{{- $name := include "controller.name" . }}
{{- $clusterName := include "controller.clusterName" . }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ include "controller.metadata" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $clusterName | quote }}, labels: {{ include "controller.labels" . }}}
rules:
  - {apiGroups: [""], resources: [services, pods, nodes], verbs: [get, list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch]}
  - {apiGroups: [elbv2.k8s.aws], resources: [targetgroupbindings], verbs: [get, list, watch]}
  # It can speak for this one account of each namespace, and for no workload's.
  - {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [tgbroker], verbs: [create]}
  {{- if not .Values.dryRun }}
  - {apiGroups: [elbv2.k8s.aws], resources: [targetgroupbindings, targetgroupbindings/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $clusterName | quote }}, labels: {{ include "controller.labels" . }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterName | quote }}}
subjects: [{kind: ServiceAccount, name: {{ $name | quote }}, namespace: {{ .Release.Namespace | quote }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ include "controller.metadata" . }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ include "controller.metadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name | quote }}}
subjects: [{kind: ServiceAccount, name: {{ $name | quote }}, namespace: {{ .Release.Namespace | quote }}}]

{{- define "controller.name" -}}
{{- if contains .Chart.Name .Release.Name }}{{ .Release.Name }}{{ else }}{{ printf "%s-%s" .Release.Name .Chart.Name | trunc 63 | trimSuffix "-" }}{{ end }}
{{- end }}

{{/* For objects outside any namespace. */}}
{{- define "controller.clusterName" -}}
{{ .Release.Namespace }}-{{ include "controller.name" . }}
{{- end }}

{{- define "controller.labels" -}}
{{ dict "app.kubernetes.io/name" .Chart.Name "app.kubernetes.io/instance" .Release.Name | toJson }}
{{- end }}

{{- define "controller.metadata" -}}
{name: {{ include "controller.name" . | quote }}, namespace: {{ .Release.Namespace | quote }}, labels: {{ include "controller.labels" . }}}
{{- end }}

{{/* A dry run would never open the gates that it added. */}}
{{- define "controller.hasWebhook" -}}
{{ if and .Values.webhook.enabled (not .Values.dryRun) }}true{{ end }}
{{- end }}

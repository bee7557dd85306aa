{{- $name := include "tgbroker.name" . }}
{{- define "tgbroker.monitoringLabels" }}
{{- range $key, $value := . }}
    {{ $key }}: {{ $value | quote }}
{{- end }}
{{- end }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "tgbroker.metadata" (list . $name) | nindent 2 }}
  {{- include "tgbroker.monitoringLabels" .Values.monitoring.labels }}
spec:
  selector:
    matchLabels:
      {{- include "tgbroker.selector" . | nindent 6 }}
      app.kubernetes.io/component: replicas
  endpoints:
    - {port: admin, path: /metrics, interval: 15s}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tgbroker.metadata" (list . $name) | nindent 2 }}
  {{- include "tgbroker.monitoringLabels" .Values.monitoring.labels }}
spec:
  {{- /* Each release then alerts for itself alone, also when it has vanished and another has not. */}}
  {{- $own := printf "job=%q, namespace=%q" $name .Release.Namespace }}
  {{- .Files.Get "monitoring/alerts.yaml" | replace "job=~\".+\"" $own | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tgbroker.metadata" (list . (print $name "-grafana")) | nindent 2 }}
  {{- include "tgbroker.monitoringLabels" (merge (deepCopy .Values.monitoring.labels) (dict "grafana_dashboard" "1")) }}
data:
  tgbroker.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}

{{- if .Values.monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "controller.name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (include "controller.labels" . | fromJson) .Values.monitoring.labels | toJson }}
spec:
  selector:
    matchLabels: {{ include "controller.labels" . }}
  podMetricsEndpoints: [{port: metrics}]
{{- end }}

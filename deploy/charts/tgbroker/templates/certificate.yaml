{{- if .Values.tls.certManager.issuerRef.name }}
{{- $name := include "tgbroker.name" . }}
{{- $service := printf "%s.%s.svc" $name .Release.Namespace }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "tgbroker.metadata" (list . $name) | nindent 2 }}
spec:
  secretName: {{ include "tgbroker.tlsSecret" . | quote }}
  issuerRef: {{ toJson .Values.tls.certManager.issuerRef }}
  dnsNames: {{ concat .Values.tls.certManager.dnsNames (list $service (print $service ".cluster.local")) | toJson }}
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
{{- end }}

{{- $annotations := deepCopy .Values.serviceAccount.annotations }}
{{- with .Values.aws.roleArn }}{{ $_ := set $annotations "eks.amazonaws.com/role-arn" . }}{{ end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tgbroker.metadata" (list . (include "tgbroker.serviceAccount" .)) | nindent 2 }}
  annotations: {{ toJson $annotations }}
# The broker never calls the Kubernetes API. IRSA and Pod Identity mount tokens of their own.
automountServiceAccountToken: false

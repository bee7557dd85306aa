{{- if .Values.importing }}
apiVersion: v1
kind: Pod
metadata:
  {{- include "tgbroker.metadata" (list . (print (include "tgbroker.name" .) "-fill")) | nindent 2 }}
spec:
  restartPolicy: Never
  {{- include "tgbroker.pod" . | nindent 2 }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- $balancer := list }}
{{- $callers := list }}
{{- if .Values.nlb.enabled }}
{{- range .Values.nlb.subnetCIDRs }}{{ $balancer = append $balancer (dict "ipBlock" (dict "cidr" .)) }}{{ end }}
{{- if .Values.nlb.preserveClientIP }}
{{- range .Values.nlb.sourceRanges }}{{ $callers = append $callers (dict "ipBlock" (dict "cidr" .)) }}{{ end }}
{{- end }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tgbroker.metadata" (list . (include "tgbroker.name" .)) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tgbroker.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 8443}]
      {{- with .Values.networkPolicy.apiFrom }}
      from: {{ concat . $balancer $callers | toJson }}
      {{- end }}
    {{- with concat (.Values.networkPolicy.adminFrom | default list) $balancer }}
    - ports: [{port: 9090}]
      from: {{ toJson . }}
    {{- end }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53}, {port: 443}]
    {{- with .Values.postgres.url }}
    - ports:
        - port: 5432
        {{- range regexFindAll "(:|port=)[0-9]+([,/?&]|$)" . -1 }}
        {{- with regexFind "[0-9]+" . }}{{ if ne . "5432" }}
        - port: {{ . }}
        {{- end }}{{ end }}
        {{- end }}
    {{- end }}
    {{- if .Values.aws.podIdentity }}
    - ports: [{port: 80}]
      to: [{ipBlock: {cidr: 169.254.170.23/32}}, {ipBlock: {cidr: "fd00:ec2::23/128"}}]
    {{- end }}
    {{- range .Values.networkPolicy.extraEgress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}

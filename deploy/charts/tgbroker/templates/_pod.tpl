{{- define "tgbroker.pod" -}}
{{- $name := include "tgbroker.name" . -}}
serviceAccountName: {{ include "tgbroker.serviceAccount" . | quote }}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
containers:
  - name: broker
    image: {{ include "tgbroker.image" .Values.image | quote }}
    imagePullPolicy: {{ .Values.image.pullPolicy }}
    command: [/broker]
    {{- /* Server-side apply refuses a name that is there twice, so one in the values replaces the chart's. */}}
    {{- $given := list }}
    {{- range .Values.env }}
    {{- $given = append $given .name }}
    {{- end }}
    env:
      {{- if not (has "POD_IP" $given) }}
      - name: POD_IP
        valueFrom:
          fieldRef: {fieldPath: status.podIP}
      {{- end }}
      {{- if not (has "AWS_REGION" $given) }}
      - {name: AWS_REGION, value: {{ .Values.aws.region | quote }}}
      {{- end }}
      {{- if not (has "AWS_EC2_METADATA_DISABLED" $given) }}
      # A mistake in the broker's identity must not fall back on the node's.
      - {name: AWS_EC2_METADATA_DISABLED, value: "true"}
      {{- end }}
      {{- if and (dig "limits" "memory" "" (.Values.resources | default dict)) (not (has "GOMEMLIMIT" $given)) }}
      - name: GOMEMLIMIT
        valueFrom:
          resourceFieldRef: {resource: limits.memory}
      {{- end }}
      {{- if and .Values.postgres.caFile (not (has "PGSSLROOTCERT" $given)) }}
      - {name: PGSSLROOTCERT, value: {{ printf "/etc/tgbroker/%s" .Values.postgres.caFile | quote }}}
      {{- end }}
      {{- range .Values.env }}
      - {{ toJson . }}
      {{- end }}
    {{- if .Values.importing }}
    args: [store, import, --config=/etc/tgbroker/broker.yaml]
    stdin: true
    stdinOnce: true
    {{- else }}
    args:
      - serve
      - --config=/etc/tgbroker/broker.yaml
      - --advertise={{ .Values.ipv6 | ternary "[$(POD_IP)]" "$(POD_IP)" }}:8443
      - --log-level={{ .Values.logLevel }}
    ports:
      - {name: grpc, containerPort: 8443}
      - {name: admin, containerPort: 9090}
    startupProbe:
      httpGet: {path: /healthz, port: admin}
      periodSeconds: 2
      failureThreshold: 90
    readinessProbe:
      httpGet: {path: /readyz, port: admin}
      periodSeconds: 5
      timeoutSeconds: 3
    livenessProbe:
      httpGet: {path: /healthz, port: admin}
      timeoutSeconds: 5
      failureThreshold: 6
    {{- end }}
    resources: {{ toJson .Values.resources }}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
    volumeMounts:
      # No subPath: the kubelet would never update it.
      - {name: config, mountPath: /etc/tgbroker, readOnly: true}
      - {name: tmp, mountPath: /tmp}
      {{- if not .Values.postgres.url }}
      - {name: store, mountPath: /var/lib/tgbroker}
      {{- end }}
volumes:
  # One volume, so that the configuration and the files that it names change together.
  - name: config
    projected:
      defaultMode: 0440
      sources:
        - configMap: {name: {{ $name | quote }}}
        - secret:
            name: {{ include "tgbroker.tlsSecret" . | quote }}
            items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
        {{- with include "tgbroker.passwordFile" . }}
        - secret:
            name: {{ $.Values.postgres.passwordSecret.name | quote }}
            items: [{key: {{ $.Values.postgres.passwordSecret.key | quote }}, path: {{ . }}}]
        {{- end }}
        {{- range .Values.configMaps }}
        - configMap: {name: {{ . | quote }}}
        {{- end }}
        {{- range .Values.secrets }}
        - secret: {name: {{ . | quote }}}
        {{- end }}
  - name: tmp
    emptyDir: {}
  {{- if not .Values.postgres.url }}
  - name: store
    persistentVolumeClaim: {claimName: {{ .Values.persistence.existingClaim | default $name | quote }}}
  {{- end }}
topologySpreadConstraints:
  {{- range $key, $rule := dict "topology.kubernetes.io/zone" .Values.zoneSpread "kubernetes.io/hostname" "ScheduleAnyway" }}
  - topologyKey: {{ $key }}
    maxSkew: 1
    whenUnsatisfiable: {{ $rule }}
    matchLabelKeys: [pod-template-hash]
    labelSelector:
      matchLabels:
        {{- include "tgbroker.selector" $ | nindent 8 }}
  {{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with $value }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

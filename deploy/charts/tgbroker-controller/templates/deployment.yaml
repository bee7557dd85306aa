{{- $v := .Values }}
{{- $name := include "controller.name" . }}
{{- if not (and $v.image.repository (or $v.image.tag $v.image.digest) $v.broker.address) }}
{{- fail "set broker.address, image.repository, and image.tag or image.digest: no image is published, so build one from the Dockerfile" }}
{{- else if and $v.broker.plaintext $v.broker.ca }}
{{- fail "broker.plaintext turns TLS off, but broker.ca needs it: drop one" }}
{{- else if and (not (kindIs "string" $v.defaultAccount)) (lt (int64 $v.defaultAccount) 100000000000) }}
{{- fail "defaultAccount must be twelve digits, in quotes if it starts with 0: Helm has read it as a number" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{ include "controller.metadata" . }}
spec:
  replicas: {{ $v.replicas }}
  selector:
    matchLabels: {{ include "controller.labels" . }}
  template:
    metadata:
      labels: {{ merge (include "controller.labels" . | fromJson) $v.podLabels | toJson }}
      annotations: {{ toJson $v.podAnnotations }}
    spec:
      serviceAccountName: {{ $name | quote }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: "{{ $v.image.repository }}{{ with $v.image.tag }}:{{ . }}{{ end }}{{ with $v.image.digest }}@{{ . }}{{ end }}"
          imagePullPolicy: {{ $v.image.pullPolicy }}
          command: [/broker-controller]
          args:
            - {{ print "--broker=" $v.broker.address | quote }}
            - {{ print "--audience=" $v.broker.audience | quote }}
            - {{ print "--selector=" $v.selector | quote }}
            - --ttl={{ $v.ttl }}
            - --log-level={{ $v.logLevel }}
            - --metrics-listen=:8080
            - --health-listen=:8081
            {{- if $v.broker.plaintext }}
            - --plaintext
            {{- else if $v.broker.ca }}
            - --ca-file=/etc/tgbroker/ca.crt
            {{- end }}
            {{- with $v.defaultAccount }}
            - --default-account={{ kindIs "string" . | ternary . (int64 .) }}
            {{- end }}
            {{- with $v.defaultRegion }}
            - --default-region={{ . }}
            {{- end }}
            {{- if $v.dryRun }}
            - --dry-run
            {{- end }}
            {{- if include "controller.hasWebhook" . }}
            - --webhook-listen=:9443
            - --webhook-cert-dir=/etc/webhook
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
            - {name: webhook, containerPort: 9443}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson $v.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: ca, mountPath: /etc/tgbroker, readOnly: true}
            {{- if include "controller.hasWebhook" . }}
            - {name: webhook, mountPath: /etc/webhook, readOnly: true}
            {{- end }}
      volumes:
        - {name: ca, configMap: {name: {{ $name | quote }}}}
        {{- if include "controller.hasWebhook" . }}
        - {name: webhook, secret: {secretName: {{ $name | quote }}, defaultMode: 0440}}
        {{- end }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {{ include "controller.labels" . }}}
      {{- with $v.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      {{- range $key, $value := pick $v "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with $value }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{ include "controller.metadata" . }}
data:
  ca.crt: {{ toJson $v.broker.ca }}
{{- if gt (int $v.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{ include "controller.metadata" . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ include "controller.labels" . }}
{{- end }}

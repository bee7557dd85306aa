{{- $name := include "tgbroker.name" . }}
{{- /* The broker reloads everything else, so only these keys and its role replace the pods. */}}
{{- $restartOn := list (include "tgbroker.store" .) .Values.config.activeLease .Values.aws | toJson | sha256sum }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tgbroker.metadata" (list . $name) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if .Values.postgres.url }}
  minReadySeconds: 15 # A balancer takes a while to know a new replica.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  {{- else }}
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels:
      {{- include "tgbroker.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "tgbroker.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/restart" $restartOn) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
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
          args:
            - serve
            - --config=/etc/tgbroker/broker.yaml
            - --advertise=$(POD_IP):8443
            - --log-level={{ .Values.logLevel }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - {name: AWS_REGION, value: {{ .Values.aws.region | quote }}}
            # A mistake in the broker's identity must not fall back on the node's.
            - {name: AWS_EC2_METADATA_DISABLED, value: "true"}
            {{- with .Values.postgres.passwordSecret.name }}
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {{ toJson $.Values.postgres.passwordSecret }}
            {{- end }}
            {{- with .Values.postgres.caFile }}
            - {name: PGSSLROOTCERT, value: {{ printf "/etc/tgbroker/%s" . | quote }}}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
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
              {{- include "tgbroker.selector" $ | nindent 14 }}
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

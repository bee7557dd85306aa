# An app that registers itself behind an ALB. It needs Kubernetes 1.29 or later,
# and a ConfigMap tgbroker-ca with the broker's CA as ca.crt. Put in your own
# images, group and broker. docs/grace-periods.md explains the timings.
apiVersion: v1
kind: ServiceAccount
metadata: {name: web, namespace: shop}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      serviceAccountName: web
      terminationGracePeriodSeconds: 90 # --drain-timeout, --settle, and 15 s for the app
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: tgbroker
          image: broker-sidecar:latest
          restartPolicy: Always # This makes it a sidecar.
          command: [/broker-sidecar]
          args:
            - --target-group=222222222222/us-east-1/shop-web
            - --ip=$(POD_IPS)
            - --port=8080
            - --settle=15s
            - --drain-timeout=60s
            # Set the group's health check to port 8081 and path /healthz.
            - --app-health-url=http://127.0.0.1:8080/healthz
          env:
            - name: POD_IPS
              valueFrom:
                fieldRef: {fieldPath: status.podIPs}
            - {name: TGBROKER_BROKER, value: "broker.example:8443"}
            - {name: TGBROKER_TOKEN_FILE, value: /var/run/tgbroker/token}
            - {name: TGBROKER_CA_FILE, value: /var/run/tgbroker/ca.crt}
          ports:
            - {name: tgbroker, containerPort: 8081}
          # No startup probe on /readyz: the app would never start, and so never be healthy.
          readinessProbe:
            httpGet: {path: /readyz, port: 8081}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /livez, port: 8081}
            timeoutSeconds: 5
            failureThreshold: 6
            terminationGracePeriodSeconds: 5 # A failed probe runs the preStop hook, which would otherwise wait 90 s.
          lifecycle:
            preStop:
              exec: {command: [/broker-sidecar, drain]}
          resources:
            requests: {cpu: 5m, memory: 24Mi}
            limits: {memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tgbroker, mountPath: /var/run/tgbroker, readOnly: true}
      containers:
        - name: web
          image: shop-web:latest
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /healthz, port: 8080}
          # If you add a liveness or startup probe, give it terminationGracePeriodSeconds: 5 too.
          lifecycle:
            preStop:
              httpGet: {path: /drained, port: 8081} # Holds back SIGTERM.
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: tgbroker
          projected:
            sources:
              # It is not refreshed during termination, and may then have only a fifth of this left.
              - serviceAccountToken: {audience: tgbroker, expirationSeconds: 3600, path: token}
              - configMap: {name: tgbroker-ca}

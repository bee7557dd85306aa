image:
  # Required. Build it from the Dockerfile's target "broker".
  repository: ""
  # Give one of these.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The broker's configuration (docs/configuration.md), less the keys that the chart
# sets: listen, adminListen, tls, plaintext and store. The audit log goes to standard output.
config:
  accounts: []
  identities: {}
  grants: []

# Public files that appear beside the configuration, by name: an issuer's keys, a CA, files for config.include.
files: {}
# ConfigMaps that you manage yourself, whose keys appear there too.
configMaps: []
# Secrets whose keys appear there too: external ids.
secrets: []

aws:
  # Required. Where the broker calls STS.
  region: ""
  # Give one of these: the role for IRSA, or true if a Pod Identity association names the service account.
  roleArn: ""
  podIdentity: false

tls:
  # Give one of these: a Secret with tls.crt and tls.key, or a cert-manager issuer.
  secretName: ""
  certManager:
    issuerRef: {}
    # The names that other clusters call. Those of the headless Service are added.
    dnsNames: []
  # One of the files above, to accept client certificates.
  clientCAFile: ""

# More than one needs postgres.url.
replicas: 1

postgres:
  # Such as postgres://tgbroker@db.example/tgbroker?sslmode=verify-full. Empty means SQLite on a volume.
  url: ""
  # Mounted as a file, so a new password needs no restart.
  passwordSecret: {name: "", key: password}
  # One of the files above, if the system's CAs will not do.
  caFile: ""

# The volume for SQLite. It outlives `helm uninstall`.
persistence:
  existingClaim: ""
  # A new EKS cluster has no default class, and needs the EBS CSI driver.
  storageClass: ""
  size: 1Gi

# Replaces the broker with a pod that fills an empty store from its standard input.
importing: false

# Set it if the pods have IPv6 addresses.
ipv6: false

nlb:
  enabled: false
  # For EKS Auto Mode: eks.amazonaws.com/nlb
  loadBalancerClass: service.k8s.aws/nlb
  # Required. The callers' ranges.
  sourceRanges: []
  # Required with the network policy. The balancer's subnets, from which it checks the admin port.
  subnetCIDRs: []
  # Lets the broker see callers' own addresses.
  preserveClientIP: false
  # How long a rollout waits for the NLB to take up each new replica.
  minReadySeconds: 300
  annotations: {}

networkPolicy:
  enabled: true
  # Who may reach the API. Empty means anyone.
  apiFrom: []
  # Who may reach the admin port, which has no authentication.
  adminFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  # DNS, HTTPS, PostgreSQL's port and the Pod Identity agent are allowed already.
  extraEgress: []

monitoring:
  # These two need the Prometheus operator.
  serviceMonitor: false
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # For all three, such as the label that your Prometheus selects.
  labels: {}

serviceAccount:
  # The release's full name by default.
  name: ""
  annotations: {}

logLevel: info
# More variables, such as HTTPS_PROXY or OTEL_EXPORTER_OTLP_ENDPOINT. Open their ports in networkPolicy.extraEgress.
# One that the chart sets too, such as GOMEMLIMIT, replaces the chart's.
env: []
# The requests suit about 2,500 sidecars, and the limit 20,000 (docs/performance.md#sizing).
resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 1Gi}
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# DoNotSchedule makes the spread over zones a requirement.
zoneSpread: ScheduleAnyway

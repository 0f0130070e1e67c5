# docs/deploying.md explains these, and has examples.

# Required. No image is published: build the Dockerfile, push it, and give it as NAME:TAG or NAME@DIGEST.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# Each entry takes one key of an existing Secret, and becomes the file secrets/ENTRY.
# "store" and "transport" hold those URLs, and need no line in config.
#
#   store: {name: shop-database, key: uri}
#   transport: {name: shop-broker, key: url}
secrets: {}

# The relay's configuration file; see docs/configuration.md. It goes in a ConfigMap, so
# give secrets as files, such as "bearer-token-file: secrets/partner-token".
config:
  log-format: json

# Runs "evtoutbox migrate" before each install and upgrade.
migration:
  enabled: true
  # These replace entries of secrets for the job alone, as with a login that owns the tables.
  secrets: {}
  # The default is the relays'.
  serviceAccountName: ""
  podAnnotations: {}
  # Keep it below helm's --timeout, which is five minutes by default.
  activeDeadlineSeconds: 280

replicas: 2

# A new relay counts as available only once its stores and destinations have all worked, so a
# wrong address stops a rollout. Turn this off to roll out or drain nodes during an outage.
requireReadyAtStart: true

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# For the probes, the metrics and the dashboard.
port: 9464

# Runs "evtoutbox dashboard" in a pod of its own, with a Service.
dashboard:
  enabled: false
  # Required: the key of an existing Secret that holds the token for signing in.
  token: {name: "", key: ""}
  # The names by which browsers reach it, beside localhost.
  hosts: []
  # Lets it retry, discard and pause. By default it only reads.
  actions: false
  # These replace entries of secrets for the dashboard alone, as with an operator's login.
  secrets: {}

# These two need the Prometheus Operator. The labels are those by which it selects them.
podMonitor:
  enabled: false
  labels: {}
  interval: 15s
prometheusRule:
  enabled: false
  labels: {}
  # The rules of alerts.yml cover every outbox that Prometheus sees. Leave them on in one release.
  shared: true

# A ConfigMap with grafana.json, for a Grafana that loads dashboards by label.
grafanaDashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# The rest apply to every pod, except that the job has its own podAnnotations and only relays are spread.
resources:
  requests:
    cpu: 100m
    memory: 128Mi
  limits:
    memory: 512Mi

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# An existing account, as for a cloud's workload identity. Its API token is never mounted.
serviceAccountName: ""

# Variables for libraries, such as OTEL_* and AWS_*. The relay's own settings go in config.
env: []

podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# The default prefers different nodes.
topologySpreadConstraints: []

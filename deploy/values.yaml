# docs/deploying.md has an example. An unknown or malformed value fails the install.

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
# give secrets as files, such as "bearer-token-file: secrets/partner-token". A change replaces
# the pods one at a time. They get the longest shutdown-timeout here, plus 20 s, to stop.
config:
  log-format: json

# Runs "evtoutbox migrate" before each install and upgrade. If it fails, Helm changes nothing else.
# If the database or its Secret comes from a parent chart in the same install, it does not exist
# yet: turn this off, and set "migrate: true" in config.
migration:
  enabled: true
  # These replace entries of secrets for the job alone, so that only its login can change tables:
  #
  #   store: {name: shop-owner, key: uri}
  #
  # The relays start right after the first migration, so grant their rights in advance. On
  # PostgreSQL this covers every table that the role migrator creates, so use it for nothing else:
  #
  #   GRANT USAGE, CREATE ON SCHEMA public TO migrator;
  #   ALTER DEFAULT PRIVILEGES FOR ROLE migrator GRANT SELECT, INSERT, UPDATE, DELETE ON TABLES TO relay;
  secrets: {}
  # The default is the relays'.
  serviceAccountName: ""
  podAnnotations: {}
  # Keep it below helm's --timeout, which is five minutes by default.
  activeDeadlineSeconds: 280

replicas: 2

# Stops a rollout if a new relay cannot use its store, is set up wrongly, or cannot reach a
# destination that the running relays can. A destination that is down for all of them stops nothing.
startupProbe:
  enabled: true

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# For the probes, the metrics and the dashboard.
port: 9464

# Runs "evtoutbox dashboard" in a pod of its own, which stays up when no relay can start, with a Service.
dashboard:
  enabled: false
  # Required: the key of an existing Secret that holds the token for signing in.
  token: {name: "", key: ""}
  # The names by which browsers reach it, beside localhost. For an Ingress, use TLS and add its name.
  hosts: []
  # Lets it retry, discard and pause. By default it only reads.
  actions: false
  # These replace entries of secrets for the dashboard alone, as with an operator's login.
  secrets: {}

# These two need the Prometheus Operator. The labels are those by which it selects them, often
# "release". Without the operator, scrape /metrics on the port above.
podMonitor:
  enabled: false
  labels: {}
  interval: 15s
prometheusRule:
  enabled: false
  labels: {}
  # The rules of alerts.yml cover every outbox that Prometheus sees. Leave them on in one release.
  # With podMonitor, each release also gets the alert OutboxRelaysAbsent.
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

# These meet the "restricted" Pod Security level. On OpenShift, set runAsUser, runAsGroup and fsGroup to null.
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

# Every value that adds to the manifests.
image: evtoutbox:test
imagePullSecrets: [{name: pull}]
secrets:
  shop: {name: shop-database, key: uri}
  broker: {name: shop-broker, key: url}
  partner: {name: shop-partner, key: url}
config:
  total-in-flight: 2000000
  outboxes:
    shop:
      store-file: secrets/shop
      shutdown-timeout: 1m30s
      subscriptions:
        broker: {topic: "*", transport-file: secrets/broker}
        partner: {topic: "orders.*", transport-file: secrets/partner, rate: 20/s}
migration:
  secrets:
    shop: {name: shop-owner, key: uri}
  serviceAccountName: default
  podAnnotations: {sidecar: "false"}
dashboard:
  enabled: true
  token: {name: shop-dashboard, key: token}
  hosts: [outbox.example]
  actions: true
podMonitor: {enabled: true, labels: {release: monitoring}}
prometheusRule: {enabled: true, labels: {release: monitoring}}
grafanaDashboard: {enabled: true}
serviceAccountName: default
env: [{name: OTEL_SERVICE_NAME, value: shop-relay}]
podLabels: {team: shop}
podAnnotations: {owner: shop}
priorityClassName: system-cluster-critical
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: spot, operator: Exists}]
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 1
        preference: {matchExpressions: [{key: spot, operator: DoesNotExist}]}

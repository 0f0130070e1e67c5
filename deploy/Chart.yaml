# The chart is this whole directory, so that it installs the very alerts.yml and
# grafana.json that are used without it.
apiVersion: v2
name: evtoutbox
description: Relays for a transactional outbox, and the job that migrates it
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"

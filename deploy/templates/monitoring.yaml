{{- $job := printf "%s/%s" .Release.Namespace (include "evtoutbox.name" .) }}
{{- if .Values.podMonitor.enabled }}
---
# It scrapes pods whether or not they are ready.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "evtoutbox.metadata" (dict "root" . "labels" .Values.podMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "evtoutbox.relaySelector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.podMonitor.interval }}
      relabelings:
        - action: replace
          targetLabel: job
          replacement: {{ quote $job }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
{{- $groups := list }}
{{- if .Values.prometheusRule.shared }}
{{- $groups = (.Files.Get "alerts.yml" | fromYaml).groups }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "evtoutbox.metadata" (dict "root" . "labels" .Values.prometheusRule.labels) | nindent 2 }}
spec:
  groups:
    {{- with $groups }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
    {{- if .Values.podMonitor.enabled }}
    # Only a release knows that it should have relays, even if none has ever started.
    - name: evtoutbox-release
      rules:
        - alert: OutboxRelaysAbsent
          expr: absent(evtoutbox_config_in_use{job={{ quote $job }}})
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: {{ printf "%s has no relay that Prometheus can scrape" $job | quote }}
            description: Its pods are missing, pending or crashing. Look at their events and their last logs.
    {{- end }}
{{- end }}
{{- if .Values.grafanaDashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "evtoutbox.metadata" (dict "root" . "suffix" "-grafana" "labels" .Values.grafanaDashboard.labels) | nindent 2 }}
data:
  evtoutbox.json: |
    {{- .Files.Get "grafana.json" | trim | nindent 4 }}
{{- end }}

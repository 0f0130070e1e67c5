{{- include "evtoutbox.prepare" . -}}
{{- if .Values.dashboard.enabled -}}
{{- $selector := merge (dict "app.kubernetes.io/component" "dashboard") (include "evtoutbox.release" . | fromYaml) -}}
# A pod of its own is still there to say why when no relay can start.
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "evtoutbox.metadata" (dict "root" . "suffix" "-dashboard") | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge dict $selector .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/config" (include "evtoutbox.config" . | sha256sum)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- $own := merge (dict "dashboard-token" .Values.dashboard.token) .Values.dashboard.secrets }}
      {{- $secrets := include "evtoutbox.storeSecrets" (dict "root" . "own" $own) | fromJson }}
      {{- include "evtoutbox.pod" (dict "root" . "account" .Values.serviceAccountName "configMap" (include "evtoutbox.name" .) "secrets" $secrets) | nindent 6 }}
      terminationGracePeriodSeconds: 30
      containers:
        - name: dashboard
          args:
            - dashboard
            - --listen=:{{ int .Values.port }}
            - --dashboard-token-file=secrets/dashboard-token
            - {{ concat (list "localhost" "127.0.0.1") (.Values.dashboard.hosts | default list) | join "," | print "--dashboard-hosts=" | quote }}
            - --dashboard-actions={{ .Values.dashboard.actions | default false }}
          {{- include "evtoutbox.container" . | nindent 10 }}
          ports:
            - name: http
              containerPort: {{ int .Values.port }}
          {{- include "evtoutbox.probes" . | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "evtoutbox.metadata" (dict "root" . "suffix" "-dashboard") | nindent 2 }}
spec:
  selector:
    {{- toYaml $selector | nindent 4 }}
  ports:
    - name: http
      port: {{ int .Values.port }}
      targetPort: http
{{- end }}

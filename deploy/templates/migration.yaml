{{- include "evtoutbox.prepare" . -}}
{{- if .Values.migration.enabled -}}
# A hook runs before the release's own ConfigMap is made or updated, so the job has a copy.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "evtoutbox.metadata" (dict "root" . "suffix" "-migrate") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  relay.yaml: |
    {{- include "evtoutbox.config" . | nindent 4 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "evtoutbox.metadata" (dict "root" . "suffix" "-migrate") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "0"
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  backoffLimit: 3
  activeDeadlineSeconds: {{ int .Values.migration.activeDeadlineSeconds }}
  ttlSecondsAfterFinished: 86400 # Its log says what it changed, or why it failed.
  template:
    metadata:
      labels:
        {{- merge (dict "app.kubernetes.io/component" "migration") (include "evtoutbox.release" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.migration.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- $account := .Values.migration.serviceAccountName | default .Values.serviceAccountName }}
      {{- $secrets := include "evtoutbox.storeSecrets" (dict "root" . "own" .Values.migration.secrets) | fromJson }}
      {{- include "evtoutbox.pod" (dict "root" . "account" $account "configMap" (printf "%s-migrate" (include "evtoutbox.name" .)) "secrets" $secrets) | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: migrate
          args: [migrate]
          {{- include "evtoutbox.container" . | nindent 10 }}
{{- end }}

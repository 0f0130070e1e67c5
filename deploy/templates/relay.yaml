{{- include "evtoutbox.prepare" . -}}
{{- include "evtoutbox.validate" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "evtoutbox.metadata" (dict "root" .) | nindent 2 }}
data:
  relay.yaml: |
    {{- include "evtoutbox.config" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "evtoutbox.metadata" (dict "root" .) | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  # A relay that finds a mistake in its set-up exits within this time, and the old ones stay.
  minReadySeconds: 20
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- include "evtoutbox.relaySelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "evtoutbox.relaySelector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- /* A running relay only logs a file that it refuses. A new pod fails the rollout. */}}
        {{- merge (dict "checksum/config" (include "evtoutbox.config" . | sha256sum)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "evtoutbox.pod" (dict "root" . "account" .Values.serviceAccountName "configMap" (include "evtoutbox.name" .) "secrets" .Values.secrets) | nindent 6 }}
      terminationGracePeriodSeconds: {{ include "evtoutbox.gracePeriod" . }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash] # Pods that a rollout is replacing do not count.
          labelSelector:
            matchLabels:
              {{- include "evtoutbox.relaySelector" . | nindent 14 }}
        {{- end }}
      containers:
        - name: relay
          args: [relay, "--listen=:{{ int .Values.port }}"]
          {{- include "evtoutbox.container" . | nindent 10 }}
          ports:
            - name: http
              containerPort: {{ int .Values.port }}
          {{- if .Values.startupProbe.enabled }}
          # It never gives up, since a restart would fix nothing and would interrupt the routes that work.
          startupProbe:
            httpGet: {path: /startupz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 100000000
          {{- end }}
          {{- include "evtoutbox.probes" . | nindent 10 }}
{{- if .Values.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "evtoutbox.metadata" (dict "root" .) | nindent 2 }}
spec:
  maxUnavailable: {{ int .Values.disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow # A relay that crashes must not hold up a drain.
  selector:
    matchLabels:
      {{- include "evtoutbox.relaySelector" . | nindent 6 }}
{{- end }}

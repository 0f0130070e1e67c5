{{/* What all the chart's pods share. It takes the root, an account, a ConfigMap's name and secrets. */}}
{{- define "evtoutbox.pod" -}}
automountServiceAccountToken: false
# A Service named evtoutbox would otherwise set variables that look like the relay's own.
enableServiceLinks: false
{{- with .account }}
serviceAccountName: {{ quote . }}
{{- end }}
securityContext:
  {{- toYaml .root.Values.podSecurityContext | nindent 2 }}
{{- range $key, $value := pick .root.Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ toYaml (dict $key $value) }}
{{- end }}
{{- end }}
volumes:
  - name: config
    configMap:
      name: {{ quote .configMap }}
  - name: secrets
    projected:
      defaultMode: 288 # 0440, for fsGroup
      sources:
        {{- range $file, $source := .secrets }}
        - secret:
            name: {{ quote $source.name }}
            items:
              - key: {{ quote $source.key }}
                path: {{ quote $file }}
        {{- else }} []
        {{- end }}
{{- end -}}

{{- define "evtoutbox.container" -}}
image: {{ quote .Values.image }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
workingDir: /etc/evtoutbox
env:
  # As a variable, it also reaches the commands of kubectl exec.
  - name: EVTOUTBOX_CONFIG
    value: /etc/evtoutbox/config/relay.yaml
  {{- with .Values.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
# Whole directories, since the kubelet never updates a subPath.
volumeMounts:
  - name: config
    mountPath: /etc/evtoutbox/config
    readOnly: true
  - name: secrets
    mountPath: /etc/evtoutbox/secrets
    readOnly: true
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  {{- toYaml .Values.securityContext | nindent 2 }}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
{{- end -}}

{{- define "evtoutbox.probes" -}}
# Not /readyz: an outage fails that on every relay at once, and the disruption
# budget protects only pods that are ready.
readinessProbe:
  httpGet: {path: /livez, port: http}
  periodSeconds: 5
  timeoutSeconds: 5
livenessProbe:
  httpGet: {path: /livez, port: http}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
{{- end -}}

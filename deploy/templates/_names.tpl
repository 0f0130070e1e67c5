{{/* It leaves room for "-dashboard" in a label's 63 characters. */}}
{{- define "evtoutbox.name" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) -}}
{{- if gt (len $name) 53 -}}
{{- $name = printf "%s-%s" (trunc 46 $name | trimAll "-.") (sha256sum $name | trunc 6) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{- define "evtoutbox.release" -}}
app.kubernetes.io/name: {{ .Chart.Name | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* The component keeps the chart's other pods out of the budget and the scraping. */}}
{{- define "evtoutbox.relaySelector" -}}
{{ include "evtoutbox.release" . }}
app.kubernetes.io/component: relay
{{- end -}}

{{- define "evtoutbox.labels" -}}
{{ include "evtoutbox.release" . }}
app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | quote }}
{{- end -}}

{{/* Takes the root, the suffix of the name, and any further labels. */}}
{{- define "evtoutbox.metadata" -}}
name: {{ print (include "evtoutbox.name" .root) (.suffix | default "") | quote }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- merge (include "evtoutbox.labels" .root | fromYaml) (.labels | default dict) | toYaml | nindent 2 }}
{{- end -}}

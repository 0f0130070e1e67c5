{{/* What the schema cannot say, or not clearly. No message repeats a value, which may be a secret. */}}
{{- define "evtoutbox.validate" -}}
{{- if not .Values.image -}}
  {{- fail "image is required, since none is published: build the Dockerfile, push it, and set image to NAME:TAG" -}}
{{- end -}}

{{- $has := dict -}}
{{- range (include "evtoutbox.settings" . | fromJson).all -}}
  {{- $_ := set $has (trimSuffix "file" .key) true -}}
  {{- $literal := regexReplaceAll `\$\{\w+\}` .value "" -}}
  {{- $isSecret := and (regexMatch "^(alarm)?(bearertoken|saslpassword|webhooksecret|dashboardtoken)$" .key) (trim $literal) -}}
  {{- $hasLogin := and (regexMatch "^(alarm)?(store|transport|wakeurl)$" .key) (regexMatch `(?i)[^:/]@|(password|pwd|token|secret|key|sig|signature)\s*=\s*[^&;\s]` $literal) -}}
  {{- $isHeader := and (hasSuffix "webhookheader" .key) (eq $literal .value) -}}
  {{- if or $isSecret $hasLogin $isHeader -}}
    {{- $path := regexReplaceAll `\[\d+\]$` .path "" -}}
    {{- fail (printf "%s would put a secret in a ConfigMap; add an entry NAME to secrets, and set %s-file to secrets/NAME" $path $path) -}}
  {{- end -}}
  {{- if regexMatch "(file|natscreds|tlsca|tlscert|tlskey)$" .key -}}
    {{- $file := trimPrefix "/etc/evtoutbox/" (clean .value) -}}
    {{- if not (or (hasPrefix "/" $file) (contains "${" $file) (and (eq (dir $file) "secrets") (hasKey $.Values.secrets (base $file)))) -}}
      {{- fail (printf "%s must be secrets/NAME, where NAME is an entry of secrets; those are: %s" .path (keys $.Values.secrets | sortAlpha | join ", " | default "none")) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- if not $has.store -}}
  {{- fail "there is no store: set secrets.store.name and secrets.store.key to the Secret that holds the database's URL, or give each of config.outboxes a store-file" -}}
{{- else if not $has.transport -}}
  {{- fail "there is no destination: set secrets.transport.name and secrets.transport.key to the Secret that holds its URL, or give a transport in config" -}}
{{- else if $has.listen -}}
  {{- fail "config.listen is the chart's to set; use port" -}}
{{- end -}}

{{- range $part := list "migration" "dashboard" -}}
  {{- range $file, $_ := (get $.Values $part).secrets -}}
    {{- if not (hasKey $.Values.secrets $file) -}}
      {{- fail (printf "%s.secrets.%s replaces no entry of secrets; those are: %s" $part $file (keys $.Values.secrets | sortAlpha | join ", " | default "none")) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- if and .Values.dashboard.enabled (not (and .Values.dashboard.token.name .Values.dashboard.token.key)) -}}
  {{- fail "the dashboard shows payloads, so it needs a token: set dashboard.token.name and dashboard.token.key to the Secret that holds one" -}}
{{- end -}}
{{- range .Values.env -}}
  {{- if hasPrefix "EVTOUTBOX_" .name -}}
    {{- fail (printf "env has %s; give the relay's settings in config, and its secrets in secrets" .name) -}}
  {{- end -}}
{{- end -}}
{{- if and .Values.prometheusRule.enabled (not .Values.prometheusRule.shared) (not .Values.podMonitor.enabled) -}}
  {{- fail "prometheusRule would be empty: turn on prometheusRule.shared or podMonitor.enabled" -}}
{{- end -}}
{{- end -}}

{{/*
Each template that reads these values begins with this, since Helm renders them
in no promised order. A null removes what an earlier values file gave, but Helm
applies that only to the chart's own defaults.
*/}}
{{- define "evtoutbox.prepare" -}}
{{- include "evtoutbox.dropNulls" (pick .Values "config" "secrets" "migration" "dashboard") -}}
{{- range $key := list "config" "secrets" "podLabels" "podAnnotations" -}}
  {{- $_ := set $.Values $key (get $.Values $key | default dict) -}}
{{- end -}}
{{- range list .Values.migration .Values.dashboard -}}
  {{- $_ := set . "secrets" (.secrets | default dict) -}}
{{- end -}}
{{- end -}}

{{- define "evtoutbox.dropNulls" -}}
{{- range $key, $value := . -}}
  {{- if kindIs "invalid" $value -}}
    {{- $_ := unset $ $key -}}
  {{- else if kindIs "map" $value -}}
    {{- include "evtoutbox.dropNulls" $value -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* The relay's file: config, with the secrets "store" and "transport" unless it places them itself. */}}
{{- define "evtoutbox.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- $written := toJson $config -}}
{{- range $key := list "store" "transport" -}}
  {{- $file := printf "secrets/%s" $key -}}
  {{- if and (hasKey $.Values.secrets $key) (not $config.outboxes) (not (contains (printf "%s\"" $file) $written)) -}}
    {{- if or (hasKey $config $key) (hasKey $config (printf "%s-file" $key)) -}}
      {{- fail (printf "both secrets.%s and config give the %s; remove one of them" $key $key) -}}
    {{- end -}}
    {{- $_ := set $config (printf "%s-file" $key) $file -}}
  {{- end -}}
{{- end -}}
{{- toYaml $config -}}
{{- end -}}

{{/* Every setting of that file, at any depth, as JSON: {"all": [{"path", "key", "value"}]}. */}}
{{- define "evtoutbox.settings" -}}
{{- $found := dict "all" list -}}
{{- include "evtoutbox.collect" (dict "found" $found "path" "config" "key" "" "value" (include "evtoutbox.config" . | fromYaml)) -}}
{{- toJson $found -}}
{{- end -}}

{{/* The relay takes max-failures, max_failures and MaxFailures for one key, so "key" is maxfailures. */}}
{{- define "evtoutbox.collect" -}}
{{- if and (kindIs "map" .value) (hasSuffix "webhookheader" .key) -}}
  {{- include "evtoutbox.collect" (set . "value" (values .value)) -}}
{{- else if kindIs "map" .value -}}
  {{- range $key, $value := .value -}}
    {{- include "evtoutbox.collect" (dict "found" $.found "path" (printf "%s.%s" $.path $key) "key" (regexReplaceAll "[-_]" (lower $key) "") "value" $value) -}}
  {{- end -}}
{{- else if kindIs "slice" .value -}}
  {{- range $i, $value := .value -}}
    {{- include "evtoutbox.collect" (dict "found" $.found "path" (printf "%s[%d]" $.path $i) "key" $.key "value" $value) -}}
  {{- end -}}
{{- else if not (kindIs "invalid" .value) -}}
  {{- $_ := set .found "all" (append .found.all (dict "path" .path "key" .key "value" (toString .value))) -}}
{{- end -}}
{{- end -}}

{{/*
The longest shutdown-timeout, and 20 s: a relay may then take 5 s to store outcomes, 3 s each
for its last alarms and traces, and a second each for its record and its port.
*/}}
{{- define "evtoutbox.gracePeriod" -}}
{{- $longest := 10 -}}
{{- range (include "evtoutbox.settings" . | fromJson).all -}}
  {{- if and (eq .key "shutdowntimeout") (ne .value "0") -}}
    {{- if not (regexMatch `^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$` .value) -}}
      {{- fail (printf "%s must be a duration such as 45s or 2m, since the grace period is worked out from it" .path) -}}
    {{- end -}}
    {{- $longest = max $longest (toDate "2006-01-02 Z07" "1970-01-01 Z" | mustDateModify .value | unixEpoch) -}}
  {{- end -}}
{{- end -}}
{{- add $longest 20 -}}
{{- end -}}

{{/*
The secrets of a pod that only opens the stores, as JSON. It takes the root, and the pod's own
entries. A file that config never names stays, since a store's URL may name it.
*/}}
{{- define "evtoutbox.storeSecrets" -}}
{{- $ofStores := list -}}
{{- $ofOthers := list -}}
{{- range (include "evtoutbox.settings" .root | fromJson).all -}}
  {{- if eq .key "storefile" -}}
    {{- $ofStores = append $ofStores (base .value) -}}
  {{- else if regexMatch "(file|natscreds)$" .key -}}
    {{- $ofOthers = append $ofOthers (base .value) -}}
  {{- end -}}
{{- end -}}
{{- $secrets := deepCopy .own -}}
{{- range $file, $source := .root.Values.secrets -}}
  {{- if and (not (hasKey $secrets $file)) (or (has $file $ofStores) (not (has $file $ofOthers))) -}}
    {{- $_ := set $secrets $file $source -}}
  {{- end -}}
{{- end -}}
{{- toJson $secrets -}}
{{- end -}}

{{/* Not empty if the webhook is installed. */}}
{{- define "tokentach.webhook.enabled" -}}
{{- if not (hasKey .Values "nativeHistograms") -}}
{{- fail "Some of this chart's default values are missing. Upgrade with --reset-then-reuse-values, not --reuse-values." -}}
{{- end -}}
{{- with .Values.webhook -}}
{{- if ternary .enabled $.Values.image (kindIs "bool" .enabled) }}true{{ end -}}
{{- end -}}
{{- end }}

{{- define "tokentach.webhook.name" -}}
{{ include "tokentach.fullname" . | trunc 55 | trimSuffix "-" }}-webhook
{{- end }}

{{- define "tokentach.webhook.host" -}}
{{ include "tokentach.webhook.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{/* The name of the objects that belong to no namespace. */}}
{{- define "tokentach.webhook.clusterName" -}}
{{ include "tokentach.webhook.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{/* Another name than the shared proxy's, whose Service would otherwise select these pods too. */}}
{{- define "tokentach.webhook.selectorLabels" -}}
app.kubernetes.io/name: tokentach-webhook
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tokentach.webhook.labels" -}}
{{ merge (include "tokentach.webhook.selectorLabels" . | fromYaml) (include "tokentach.labels" . | fromYaml) | toYaml }}
{{- end }}

{{- define "tokentach.webhook.metadata" -}}
name: {{ include "tokentach.webhook.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "tokentach.webhook.labels" . | nindent 2 }}
{{- end }}

{{/* The Secret that holds the certificate. Empty if the webhook generates its own. */}}
{{- define "tokentach.webhook.secret" -}}
{{- with .Values.webhook.certificate -}}
{{- if and .certManager .secretName }}{{ fail "webhook.certificate: choose certManager or secretName, not both" }}{{ end -}}
{{- ternary (include "tokentach.webhook.name" $) (default "" .secretName) (default false .certManager) -}}
{{- end -}}
{{- end }}

{{/* The defaults for sidecars, as flags. `$$` keeps the kubelet from expanding a variable in the webhook's pod. */}}
{{- define "tokentach.webhook.sidecarFlags" -}}
{{- $settings := dict "image" (include "tokentach.image" .) -}}
{{- with .Values.otlp -}}
{{- if .endpoint }}{{ $_ := set $settings "otlp-endpoint" .endpoint }}{{ end -}}
{{- if .metrics }}{{ $_ := set $settings "otlp-metrics" true }}{{ end -}}
{{- if .logs }}{{ $_ := set $settings "otlp-logs" true }}{{ end -}}
{{- end -}}
{{- /* Beside the PodMonitor, annotations could get a pod scraped twice. */ -}}
{{- $_ := set $settings "scrape-annotations" (not .Values.podMonitor.enabled) -}}
{{- range $name, $value := .Values.webhook.sidecar }}{{ $_ := set $settings $name $value }}{{ end -}}
{{- range $name, $value := $settings }}
{{- if kindIs "bool" $value }}
- --{{ ternary "" "no-" $value }}{{ $name }}
{{- else }}
{{- range ternary $value (list $value) (kindIs "slice" $value) }}
- {{ printf "--%s=%v" $name . | replace "$" "$$" | quote }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* Also the name of the Service, which allows 63 characters and no dots. */}}
{{- define "tokentach.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-tokentach" .Release.Name) (contains "tokentach" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "tokentach.selectorLabels" -}}
app.kubernetes.io/name: tokentach
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tokentach.labels" -}}
{{ include "tokentach.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Name, namespace and labels. Takes a list: the root context, then any maps of further labels. */}}
{{- define "tokentach.metadata" -}}
{{- $root := first . -}}
{{- $labels := include "tokentach.labels" $root | fromYaml -}}
{{- range rest . }}{{ $labels = mergeOverwrite $labels (default dict .) }}{{ end -}}
name: {{ include "tokentach.fullname" $root }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- toYaml $labels | nindent 2 }}
{{- end }}

{{- define "tokentach.prometheusLabels" -}}
{{- with .Values.prometheusRelease }}release: {{ quote . }}{{ end -}}
{{- end }}

{{- with $dashboards := .Values.dashboards }}
{{- if .enabled }}
{{- $pattern := ternary "files/dashboards/native/*.json" "files/dashboards/*.json" $.Values.nativeHistograms }}
{{- if not ($.Files.Glob $pattern) }}
{{- fail (printf "This copy of the chart lacks %s. Fetch it again, or set dashboards.enabled=false." $pattern) }}
{{- end }}
{{- range $path, $_ := $.Files.Glob $pattern }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tokentach.fullname" $ }}-{{ base $path | trimSuffix ".json" }}
  namespace: {{ default $.Release.Namespace $dashboards.namespace | quote }}
  labels:
    {{- mergeOverwrite (include "tokentach.labels" $ | fromYaml) (default dict $dashboards.labels) | toYaml | nindent 4 }}
  {{- with $dashboards.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{- /* Grafana's loader puts every chart's files into one folder, so `overview.json` would clash. */}}
  tokentach-{{ base $path }}: |
    {{- $.Files.Get $path | trim | nindent 4 }}
{{- end }}
{{- end }}
{{- end }}

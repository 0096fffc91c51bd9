{{- with .Values.prometheusRule }}
{{- if .enabled }}
{{- $rules := $.Files.Get "files/alerts.yaml" | fromYaml }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tokentach.metadata" (list $ (include "tokentach.prometheusLabels" $ | fromYaml) .labels) | nindent 2 }}
spec:
  groups:
    {{- required "files/alerts.yaml is a symbolic link: clone with git's core.symlinks=true" $rules.groups | toYaml | nindent 4 }}
{{- end }}
{{- end }}

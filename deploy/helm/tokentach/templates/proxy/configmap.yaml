{{- if .Values.proxy.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tokentach.metadata" (list .) | nindent 2 }}
data:
  config.yaml: |
    {{- default dict .Values.proxy.config | toYaml | nindent 4 }}
{{- end }}

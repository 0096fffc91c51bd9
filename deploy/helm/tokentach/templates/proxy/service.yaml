{{- with .Values.proxy }}
{{- if .enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "tokentach.metadata" (list $) | nindent 2 }}
  {{- with .service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector:
    {{- include "tokentach.selectorLabels" $ | nindent 4 }}
  ports:
    - {name: {{ dig "tls" "cert_file" "" (default dict .config) | empty | ternary "http" "https" }}, port: {{ .service.port }}, targetPort: http}
{{- end }}
{{- end }}

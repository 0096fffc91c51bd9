{{- with .Values.proxy.autoscaling }}
{{- if and $.Values.proxy.enabled .enabled }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}
{{- fail "proxy.autoscaling.minReplicas must not be above maxReplicas" }}
{{- end }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "tokentach.metadata" (list $) | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "tokentach.fullname" $ }}}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ .targetCPUUtilizationPercentage }}}
{{- end }}
{{- end }}

{{- if and (include "tokentach.webhook.enabled" .) .Values.podMonitor.enabled }}
{{- $metadata := include "tokentach.webhook.metadata" . | fromYaml }}
{{- $_ := mergeOverwrite $metadata.labels (include "tokentach.prometheus" (list $ "podMonitorSelector") | fromYaml).labels (default dict .Values.podMonitor.labels) }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "tokentach.webhook.selectorLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - {action: replace, targetLabel: job, replacement: tokentach-webhook}
{{- end }}

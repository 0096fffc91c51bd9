{{- if and .Values.proxy.enabled .Values.proxy.podDisruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "tokentach.metadata" (list .) | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.proxy.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "tokentach.selectorLabels" . | nindent 6 }}
{{- end }}

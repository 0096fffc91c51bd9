{{- with .Values.proxy.networkPolicy }}
{{- if and $.Values.proxy.enabled .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tokentach.metadata" (list $) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tokentach.selectorLabels" $ | nindent 6 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: 8642}]
      from:
        {{- toYaml .trafficFrom | nindent 8 }}
    - ports: [{port: 9642}]
      from:
        {{- toYaml .metricsFrom | nindent 8 }}
  {{- with .egress }}
  egress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}

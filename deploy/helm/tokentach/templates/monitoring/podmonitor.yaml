{{- with .Values.podMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "tokentach.metadata" (list $ (include "tokentach.prometheus" (list $ "podMonitorSelector") | fromYaml).labels .labels) | nindent 2 }}
spec:
  namespaceSelector:
    {{- if .namespaces }}
    matchNames:
      {{- ternary (append .namespaces $.Release.Namespace) .namespaces $.Values.proxy.enabled | uniq | toYaml | nindent 6 }}
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchExpressions:
      - {key: tokentach/proxy, operator: Exists}
  {{- with .podTargetLabels }}
  podTargetLabels:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- if $.Values.nativeHistograms }}
  convertClassicHistogramsToNHCB: true
  scrapeClassicHistograms: false
  {{- end }}
  {{- with .scrapeClass }}
  scrapeClass: {{ quote . }}
  {{- end }}
  podMetricsEndpoints:
    # A pod that pushes its metrics gives its port another name, so it is not scraped as well.
    - port: tokentach
      path: /metrics
      {{- with .interval }}
      interval: {{ . }}
      {{- end }}
      {{- if eq (default "http" .scheme) "https" }}
      scheme: https
      {{- end }}
      {{- with .tlsConfig }}
      tlsConfig:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: tokentach}
        - {action: replace, targetLabel: workload, sourceLabels: [__meta_kubernetes_pod_label_tokentach_workload]}
        {{- with .relabelings }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .metricRelabelings }}
      metricRelabelings:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- end }}

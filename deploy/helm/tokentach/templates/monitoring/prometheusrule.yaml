{{- with .Values.prometheusRule }}
{{- if .enabled }}
{{- $rules := $.Files.Get (ternary "files/alerts.yaml" "files/alerts-native.yaml" (not $.Values.nativeHistograms)) }}
{{- /* `--reuse-values` ignores the defaults in values.yaml, and an older release may lack some of them. */}}
{{- $settings := mergeOverwrite ($.Files.Get "files/alert-defaults.yaml" | fromYaml) . }}
{{- range $name, $value := $settings.thresholds }}
{{- $rules = replace (printf "__%s__" $name) (toString $value) $rules }}
{{- end }}
{{- $rules = fromYaml $rules }}
{{- /* After parsing, because a URL may hold characters that mean something in YAML. */}}
{{- range $rule := (first $rules.groups).rules }}
{{- $_ := set $rule.annotations "runbook_url" (replace "__runbookUrl__" $settings.runbookUrl $rule.annotations.runbook_url) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tokentach.metadata" (list $ (include "tokentach.prometheus" (list $ "ruleSelector") | fromYaml).labels .labels) | nindent 2 }}
spec:
  groups:
    {{- toYaml $rules.groups | nindent 4 }}
{{- end }}
{{- end }}

{{- with .Values.prometheusRule }}
{{- if .enabled }}
{{- $rules := $.Files.Get (ternary "files/alerts.yaml" "files/alerts-native.yaml" (not $.Values.nativeHistograms)) }}
{{- /* `--reuse-values` ignores the defaults in values.yaml, and an older release may lack some of them. */}}
{{- $settings := mergeOverwrite ($.Files.Get "files/alert-defaults.yaml" | fromYaml) . }}
{{- /* A limit that the user set applies whatever the proxy makes of the model. */}}
{{- range $name := list "firstTokenSeconds" "outputTokensPerSecond" }}
{{- if hasKey (default dict $.Values.prometheusRule.thresholds) $name }}
{{- $_ := set $settings.thresholds (print $name "SlowShare") -1 }}
{{- end }}
{{- end }}
{{- range $name, $value := $settings.thresholds }}
{{- $rules = replace (printf "__%s__" $name) (toString $value) $rules }}
{{- end }}
{{- $rules = fromYaml $rules }}
{{- $wanted := list }}
{{- /* After parsing, because a URL may hold characters that mean something in YAML. */}}
{{- range $rule := (first $rules.groups).rules }}
{{- $_ := set $rule.annotations "runbook_url" (replace "__runbookUrl__" $settings.runbookUrl $rule.annotations.runbook_url) }}
{{- if or (include "tokentach.webhook.enabled" $) (ne $rule.alert "TokentachWebhookDown") }}
{{- $wanted = append $wanted $rule }}
{{- end }}
{{- end }}
{{- $_ := set (first $rules.groups) "rules" $wanted }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tokentach.metadata" (list $ (include "tokentach.prometheus" (list $ "ruleSelector") | fromYaml).labels .labels) | nindent 2 }}
spec:
  groups:
    {{- toYaml $rules.groups | nindent 4 }}
{{- end }}
{{- end }}

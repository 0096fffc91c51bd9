{{/* Also the name of the Service, which allows 63 characters, no dots and no digit first. */}}
{{- define "tokentach.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-tokentach" .Release.Name) (contains "tokentach" .Release.Name) -}}
{{- if regexMatch "^[0-9]" $name }}{{ $name = printf "tokentach-%s" .Release.Name }}{{ end -}}
{{- $name | replace "." "-" | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "tokentach.selectorLabels" -}}
app.kubernetes.io/name: tokentach
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tokentach.labels" -}}
{{ include "tokentach.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Name, namespace and labels. Takes a list: the root context, then any maps of further labels. */}}
{{- define "tokentach.metadata" -}}
{{- $root := first . -}}
{{- $labels := include "tokentach.labels" $root | fromYaml -}}
{{- range rest . }}{{ $labels = mergeOverwrite $labels (default dict .) }}{{ end -}}
name: {{ include "tokentach.fullname" $root }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- toYaml $labels | nindent 2 }}
{{- end }}

{{- define "tokentach.image" -}}
{{- with .Values.image }}{{ . }}{{ if not (regexMatch "[:@][^/]+$" .) }}:{{ $.Chart.AppVersion }}{{ end }}{{ end -}}
{{- end }}

{{/* The name of the shared proxy's admin port. The PodMonitor scrapes `tokentach`, which a proxy that pushes avoids. */}}
{{- define "tokentach.adminPort" -}}
{{- $env := dict -}}
{{- range include "tokentach.env" . | fromYamlArray }}{{ $_ := set $env .name (default "" .value) }}{{ end -}}
{{- $exporter := get $env "OTEL_METRICS_EXPORTER" | lower -}}
{{- $pushes := or (contains "otlp" $exporter) (and (not $exporter) (hasKey $env "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT")) -}}
{{- ternary "tokentach-admin" "tokentach" $pushes -}}
{{- end }}

{{/* The part of the configuration that a running proxy does not reload. */}}
{{- define "tokentach.restartConfig" -}}
{{- omit (default dict .Values.proxy.config) "routes" "builtin_routes" "upstream" "objectives" "models" "prices" | toYaml -}}
{{- end }}

{{- define "tokentach.fingerprintSecret" -}}
{{- default (printf "%s-fingerprint" (include "tokentach.fullname" .)) .Values.proxy.fingerprintSecret -}}
{{- end }}

{{- define "tokentach.ownEnv" -}}
{{- $otlp := .Values.otlp -}}
{{- with .Values.proxy -}}
- name: POD_IP
  valueFrom: {fieldRef: {fieldPath: status.podIP}}
- name: TOKENTACH_FINGERPRINT_KEY
  valueFrom:
    secretKeyRef: {name: {{ include "tokentach.fingerprintSecret" $ | quote }}, key: TOKENTACH_FINGERPRINT_KEY}
- {name: TOKENTACH_LISTEN, value: "[$(POD_IP)]:8642"}
- {name: TOKENTACH_ADMIN_LISTEN, value: "[$(POD_IP)]:9642"}
- {name: TOKENTACH_CONFIG, value: /etc/tokentach/config.yaml}
- {name: TOKENTACH_LIMITS_ACCEPT_AFTER_SIGNAL_SECONDS, value: "{{ int .shutdown.acceptSeconds }}"}
- {name: TOKENTACH_LIMITS_DRAIN_SECONDS, value: "{{ int .shutdown.drainSeconds }}"}
- {name: TOKENTACH_LIMITS_FLUSH_SECONDS, value: "{{ int .shutdown.flushSeconds }}"}
- {name: TOKENTACH_WORKLOAD, value: {{ include "tokentach.fullname" $ | quote }}}
- {name: TOKENTACH_NAMESPACE, value: {{ $.Release.Namespace | quote }}}
{{- if $otlp.metrics }}
- {name: OTEL_METRICS_EXPORTER, value: otlp}
- {name: OTEL_METRIC_EXPORT_INTERVAL, value: "15000"}
{{- else }}
- name: TOKENTACH_METRICS_FINAL_SCRAPE_SECONDS
  value: "{{ add .shutdown.acceptSeconds .shutdown.drainSeconds .shutdown.flushSeconds | min 60 }}"
{{- end }}
{{- if $otlp.logs }}
- {name: OTEL_LOGS_EXPORTER, value: otlp}
{{- end }}
{{- with default $otlp.endpoint .otlpEndpoint }}
- name: POD_NAME
  valueFrom: {fieldRef: {fieldPath: metadata.name}}
- name: NODE_IP
  valueFrom: {fieldRef: {fieldPath: status.hostIP}}
- {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ quote . }}}
{{- if regexMatch ":4317/?$" . }}
- {name: OTEL_EXPORTER_OTLP_PROTOCOL, value: grpc}
{{- end }}
- name: OTEL_RESOURCE_ATTRIBUTES
  value: k8s.pod.name=$(POD_NAME),k8s.namespace.name={{ $.Release.Namespace }}
{{- end }}
{{- end }}
{{- end }}

{{/* Server-side apply refuses a repeated name, so proxy.env replaces. A $(NAME) must follow its variable. */}}
{{- define "tokentach.env" -}}
{{- $given := default list .Values.proxy.env -}}
{{- $names := list -}}
{{- range $given }}{{ $names = append $names .name }}{{ end -}}
{{- $fields := list -}}
{{- $values := list -}}
{{- range include "tokentach.ownEnv" . | fromYamlArray -}}
{{- if not (has .name $names) -}}
{{- if .valueFrom }}{{ $fields = append $fields . }}{{ else }}{{ $values = append $values . }}{{ end -}}
{{- end -}}
{{- end -}}
{{- concat $fields $given $values | toYaml -}}
{{- end }}

{{/*
A Prometheus ignores, in silence, every object that lacks the labels in its selector. This gives those `labels`
and, if it was found in the cluster, its `name` and its selector of `namespaces`.
Takes a list: the root context and the selector's field.
`helm template` and Argo CD cannot look into the cluster, so they get kube-prometheus-stack's usual label.
*/}}
{{- define "tokentach.prometheus" -}}
{{- $root := first . -}}
{{- $field := last . -}}
{{- $usual := dict "release" "kube-prometheus-stack" -}}
{{- $found := dict "labels" $usual -}}
{{- if kindIs "string" $root.Values.prometheusRelease -}}
{{- $found = dict "labels" (dict) -}}
{{- with $root.Values.prometheusRelease }}{{ $_ := set $found.labels "release" . }}{{ end -}}
{{- else if $root.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/Prometheus" -}}
{{- range (lookup "monitoring.coreos.com/v1" "Prometheus" "" "").items -}}
{{- $namespaces := get .spec ($field | replace "Selector" "NamespaceSelector") -}}
{{- $looksHere := or (kindIs "map" $namespaces) (eq .metadata.namespace $root.Release.Namespace) -}}
{{- if and $looksHere (kindIs "map" (get .spec $field)) -}}
{{- $labels := default (dict) (get .spec $field).matchLabels -}}
{{- range (get .spec $field).matchExpressions -}}
{{- if and (has .operator (list "In" "Exists")) (not (hasKey $labels .key)) -}}
{{- $_ := set $labels .key (first (default (list "tokentach") .values)) -}}
{{- end -}}
{{- end -}}
{{- $labels = default $usual $labels -}}
{{- if or (not $found.name) (deepEqual $labels $usual) -}}
{{- $name := printf "%s/%s" .metadata.namespace .metadata.name -}}
{{- $found = dict "name" $name "labels" $labels "namespaces" $namespaces -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- toYaml $found -}}
{{- end }}

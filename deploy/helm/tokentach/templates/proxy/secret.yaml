{{- if and .Values.proxy.enabled (not .Values.proxy.fingerprintSecret) }}
{{- $metadata := include "tokentach.metadata" (list .) | fromYaml }}
{{- $_ := set $metadata "name" (include "tokentach.fingerprintSecret" .) }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace $metadata.name }}
apiVersion: v1
kind: Secret
metadata:
  {{- toYaml $metadata | nindent 2 }}
data:
  TOKENTACH_FINGERPRINT_KEY: {{ dig "data" "TOKENTACH_FINGERPRINT_KEY" (randAlphaNum 48 | b64enc) $installed | quote }}
{{- end }}

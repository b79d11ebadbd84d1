{{- if .Values.namespace.create }}
apiVersion: v1
kind: Namespace
{{ include "daemongate.clusterMetadata" (list . .Release.Namespace) }}
    pod-security.kubernetes.io/enforce: restricted
{{- end }}

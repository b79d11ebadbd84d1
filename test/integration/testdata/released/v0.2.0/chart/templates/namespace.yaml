{{- if .Values.namespace.create }}
{{- /* No stricter level admits the host's network. */}}
{{- $level := ternary "restricted" "privileged" (empty .Values.hostNetwork) }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Release.Namespace | quote }}
  labels:
    {{- include "daemongate.labelsOf" (list . "daemongate" (dict "pod-security.kubernetes.io/enforce" $level)) | nindent 4 }}
{{- end }}

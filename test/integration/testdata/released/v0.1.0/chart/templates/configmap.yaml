apiVersion: v1
kind: ConfigMap
{{ include "daemongate.metadata" . }}
data:
  config.yaml: |
    {{- include "daemongate.config" . | nindent 4 }}

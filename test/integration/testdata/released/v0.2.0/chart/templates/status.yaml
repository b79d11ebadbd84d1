# The leader publishes its view here. The chart sets no data, so that an upgrade or a sync keeps it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemongate-status
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "daemongate.labels" . | nindent 4 }}

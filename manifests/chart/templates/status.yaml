# The leader publishes its view and its configuration here. The chart sets no data, so that an upgrade or a sync keeps it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "daemongate.lease" . }}-status
  namespace: {{ include "daemongate.leaseNamespace" . }}
  labels:
    {{- include "daemongate.labels" . | nindent 4 }}

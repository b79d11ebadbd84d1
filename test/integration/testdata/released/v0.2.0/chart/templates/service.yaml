{{- $service := .Values.monitoring.service | default dict }}
{{- if or $service.enabled (.Values.monitoring.serviceMonitor).enabled }}
apiVersion: v1
kind: Service
{{ include "daemongate.metadata" . }}
  {{- with $service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  clusterIP: None
  selector:
    {{- include "daemongate.selector" . | nindent 4 }}
  ports:
    - {name: https, port: {{ include "daemongate.port" . }}, targetPort: https}
{{- end }}
{{- if and $service.enabled (include "daemongate.runsController" .) }}
---
apiVersion: v1
kind: Service
{{ include "daemongate.metadataOf" (list . "daemongate-controller") }}
  {{- with $service.controllerAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: daemongate-controller
  ports:
    - {name: http, port: {{ include "daemongate.controllerPort" . }}, targetPort: http}
{{- end }}

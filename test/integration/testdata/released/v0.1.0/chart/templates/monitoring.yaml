{{- with .Values.monitoring.serviceMonitor }}{{ if .enabled }}
apiVersion: v1
kind: Service
{{ include "daemongate.metadata" $ }}
spec:
  clusterIP: None
  selector:
    {{- include "daemongate.selector" $ | nindent 4 }}
  ports:
    - {name: https, port: 10259, targetPort: https}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "daemongate.metadata" $ }}
    {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "daemongate.selector" $ | nindent 6 }}
  endpoints:
    - port: https
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      # Like kube-scheduler, it serves a self-signed certificate.
      tlsConfig: {insecureSkipVerify: true}
{{- end }}{{ end }}
{{- with .Values.monitoring.rules }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "daemongate.metadata" $ }}
    {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}{{ end }}
{{- with .Values.monitoring.dashboard }}{{ if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemongate-dashboard
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- merge (include "daemongate.labels" $ | fromYaml) .labels | toYaml | nindent 4 }}
data:
  daemongate.json: |
    {{- $.Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}{{ end }}

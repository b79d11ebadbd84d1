{{- with .Values.monitoring.serviceMonitor }}{{ if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "daemongate.metadataOf" (list $ "daemongate" .labels) }}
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
{{- if include "daemongate.runsController" $ }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "daemongate.metadataOf" (list $ "daemongate-controller" .labels) }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: daemongate-controller
  podMetricsEndpoints:
    - port: http
{{- end }}
{{- end }}{{ end }}
{{- with .Values.monitoring.rules }}{{ if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "daemongate.metadataOf" (list $ "daemongate" .labels) }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | nindent 2 }}
{{- if include "daemongate.runsController" $ }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "daemongate.metadataOf" (list $ "daemongate-controller" .labels) }}
spec:
  {{- $.Files.Get "files/controller-alerts.yaml" | nindent 2 }}
{{- end }}
{{- end }}{{ end }}
{{- with .Values.monitoring.dashboard }}{{ if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemongate-dashboard
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "daemongate.labelsOf" (list $ "daemongate" (omit (.labels | default dict) "app.kubernetes.io/name" "app.kubernetes.io/version")) | nindent 4 }}
data:
  daemongate.json: |
    {{- $.Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}{{ end }}

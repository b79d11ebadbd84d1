{{- with .Values.monitoring.serviceMonitor }}{{ if .enabled }}
# OpenShift's user monitoring and Alloy send no token from their own files, so the scrape has an identity of its own.
apiVersion: v1
kind: ServiceAccount
{{ include "daemongate.metadataOf" (list $ "daemongate-scraper") }}
automountServiceAccountToken: false
---
# Kubernetes fills in the token.
apiVersion: v1
kind: Secret
{{ include "daemongate.metadataOf" (list $ "daemongate-scraper") }}
  annotations:
    kubernetes.io/service-account.name: daemongate-scraper
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "daemongate.clusterMetadata" (list $ "daemongate-scraper") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: daemongate-metrics-reader}
subjects:
  - {kind: ServiceAccount, name: daemongate-scraper, namespace: {{ $.Release.Namespace | quote }}}
---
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
      authorization:
        type: Bearer
        credentials: {name: daemongate-scraper, key: token}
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
  {{- include "daemongate.rules" (list $ "files/alerts.yaml") | nindent 2 }}
{{- if include "daemongate.runsController" $ }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "daemongate.metadataOf" (list $ "daemongate-controller" .labels) }}
spec:
  {{- include "daemongate.rules" (list $ "files/controller-alerts.yaml") | nindent 2 }}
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

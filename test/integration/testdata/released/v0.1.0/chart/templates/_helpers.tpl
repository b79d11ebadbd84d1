{{/* Names are fixed: a cluster has one scheduler called daemongate. */}}

{{- define "daemongate.selector" -}}
app.kubernetes.io/name: daemongate
{{- end }}

{{- define "daemongate.labels" -}}
{{ include "daemongate.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | replace "+" "_" | quote }}
{{- end }}

{{/* Ends in the labels, so that a template can add more. */}}
{{- define "daemongate.metadata" -}}
metadata:
  name: daemongate
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "daemongate.labels" . | nindent 4 }}
{{- end }}

{{/* Takes a list of the root and a name. */}}
{{- define "daemongate.clusterMetadata" -}}
metadata:
  name: {{ index . 1 | quote }}
  labels:
    {{- include "daemongate.labels" (index . 0) | nindent 4 }}
{{- end }}

{{- define "daemongate.config" -}}
{{- $plugins := deepCopy .Values.plugins }}
{{- $multiPoint := $plugins.multiPoint | default dict }}
{{- $ours := dict "name" "AgentReadiness" }}
{{- $_ := set $multiPoint "enabled" (append (without ($multiPoint.enabled | default list) $ours) $ours) }}
{{- $_ = set $plugins "multiPoint" $multiPoint }}
{{- $pluginConfig := prepend .Values.extraPluginConfig (dict "name" "AgentReadiness" "args" .Values.args) -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: true
  resourceName: daemongate
  resourceNamespace: {{ .Release.Namespace | quote }}
  {{- toYaml .Values.leaderElection | nindent 2 }}
clientConnection:
  {{- toYaml .Values.clientConnection | nindent 2 }}
profiles:
  - schedulerName: daemongate
    plugins:
      {{- toYaml $plugins | nindent 6 }}
    pluginConfig:
      {{- toYaml $pluginConfig | nindent 6 }}
  {{- with .Values.extraProfiles }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

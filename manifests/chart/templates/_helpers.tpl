{{/* Names are fixed: a cluster has one scheduler called daemongate. */}}

{{- define "daemongate.selector" -}}
app.kubernetes.io/name: daemongate
{{- end }}

{{/*
Those that end in "Of" take a list of the root, a program's name and, optionally, further labels.
The others are the scheduler's.
*/}}
{{- define "daemongate.labelsOf" -}}
{{- $root := first . }}
{{- $own := dict "app.kubernetes.io/name" (index . 1) "app.kubernetes.io/version" ($root.Chart.AppVersion | replace "+" "_") }}
{{- $further := slice . 2 | first | default dict }}
{{- mergeOverwrite (dict) ($root.Values.commonLabels | default dict) $own $further | toYaml }}
{{- end }}

{{- define "daemongate.labels" -}}
{{ include "daemongate.labelsOf" (list . "daemongate") }}
{{- end }}

{{- define "daemongate.metadataOf" -}}
metadata:
  name: {{ index . 1 }}
  namespace: {{ (first .).Release.Namespace | quote }}
  labels:
    {{- include "daemongate.labelsOf" . | nindent 4 }}
{{- end }}

{{- define "daemongate.metadata" -}}
{{ include "daemongate.metadataOf" (list . "daemongate") }}
{{- end }}

{{/* Not empty if any feature needs the controller. Values that were stored with 0.1.0 have none of these keys. */}}
{{- define "daemongate.runsController" -}}
{{- if or (.Values.clusterAutoscaler).placeholders (.Values.karpenter).brake (.Values.karpenter).replaceStuckNodes (.Values.repair).enabled (.Values.repair).report }}true{{ end }}
{{- end }}

{{/* Argo CD drops the suffix of the version, but passes the API groups on. */}}
{{- define "daemongate.platform" -}}
{{- $apis := .Capabilities.APIVersions }}
{{- if .Values.platform }}{{ .Values.platform }}
{{- else if $apis.Has "security.openshift.io/v1" }}OpenShift
{{- else if or (contains "gke" .Capabilities.KubeVersion.Version) ($apis.Has "networking.gke.io/v1") ($apis.Has "nodemanagement.gke.io/v1alpha1") }}GKE
{{- end }}
{{- end }}

{{- define "daemongate.port" -}}
{{ .Values.port | default 10259 | int }}
{{- end }}

{{- define "daemongate.controllerPort" -}}
{{ (.Values.controller).port | default 8080 | int }}
{{- end }}

{{/* Takes a list of the root and a name. */}}
{{- define "daemongate.clusterMetadata" -}}
metadata:
  name: {{ index . 1 | quote }}
  labels:
    {{- include "daemongate.labels" (index . 0) | nindent 4 }}
{{- end }}

{{/* Whom the scheduler runs as. kubectl daemongate finds the release's namespace by the first. */}}
{{- define "daemongate.subjects" -}}
- {kind: ServiceAccount, name: daemongate, namespace: {{ .Release.Namespace | quote }}}
{{- if .Values.onlyScheduler }}
- {kind: User, name: "system:kube-scheduler", apiGroup: rbac.authorization.k8s.io}
{{- end }}
{{- end }}

{{/* The only scheduler takes kube-scheduler's Lease, so that the two never lead at once while control planes change over. */}}
{{- define "daemongate.lease" -}}
{{ if .Values.onlyScheduler }}kube-scheduler{{ else }}daemongate{{ end }}
{{- end }}

{{- define "daemongate.leaseNamespace" -}}
{{ if .Values.onlyScheduler }}kube-system{{ else }}{{ .Release.Namespace | quote }}{{ end }}
{{- end }}

{{/* Takes a list of the root and a rule file. The files hold the default runbook, so that they work without Helm too. */}}
{{- define "daemongate.rules" -}}
{{- $root := first . }}
{{- $default := "https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md" }}
{{- $root.Files.Get (last .) | replace $default ($root.Values.monitoring.rules.runbookURL | default $default) }}
{{- end }}

{{- define "daemongate.config" -}}
{{- $plugins := deepCopy .Values.plugins }}
{{- $multiPoint := $plugins.multiPoint | default dict }}
{{- $ours := dict "name" "AgentReadiness" }}
{{- $_ := set $multiPoint "enabled" (append (without ($multiPoint.enabled | default list) $ours) $ours) }}
{{- $_ = set $plugins "multiPoint" $multiPoint }}
{{- $args := .Values.args }}
{{- if (.Values.prepull).enabled }}
{{- $args = set (deepCopy ($args | default dict)) "prepull" (dict "namespace" "daemongate-prepull") }}
{{- else if ($args).prepull }}
{{- fail "set prepull.enabled=true in place of args.prepull: the pullers need their namespace, rights and admission policy" }}
{{- end }}
{{- $pluginConfig := prepend .Values.extraPluginConfig (dict "name" "AgentReadiness" "args" $args) -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: true
  resourceName: {{ include "daemongate.lease" . }}
  resourceNamespace: {{ include "daemongate.leaseNamespace" . }}
  {{- toYaml .Values.leaderElection | nindent 2 }}
clientConnection:
  {{- toYaml .Values.clientConnection | nindent 2 }}
profiles:
  {{- /* The second serves the pods that still name it. */}}
  {{- range .Values.onlyScheduler | default false | ternary (list "default-scheduler" "daemongate") (list "daemongate") }}
  - schedulerName: {{ . }}
    plugins:
      {{- toYaml $plugins | nindent 6 }}
    pluginConfig:
      {{- toYaml $pluginConfig | nindent 6 }}
  {{- end }}
  {{- with .Values.extraProfiles }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

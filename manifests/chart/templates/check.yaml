{{- /*
Before an upgrade, the new image checks the new configuration against the cluster. Argo CD runs this as a PreSync hook, also
at the first sync, so it brings its own rights. Helm skips it while no replica is Ready: its pod might not start either, and
the upgrade may be the cure.
*/}}
{{- $installed := lookup "apps/v1" "Deployment" .Release.Namespace "daemongate" }}
{{- $isDown := and $installed (not ($installed.status).readyReplicas) }}
{{- if and (ne (toString .Values.upgradeCheck) "false") (not $isDown) (not .Values.onlyScheduler) }}
{{- $self := list . "daemongate-check" }}
{{- $hook := dict "helm.sh/hook" "pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $first := merge (dict "helm.sh/hook-weight" "-1") $hook | toJson }}
apiVersion: v1
kind: ServiceAccount
{{ include "daemongate.metadataOf" $self }}
  annotations: {{ $first }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "daemongate.clusterMetadata" $self }}
  annotations: {{ $first }}
rules:
  - {apiGroups: [""], resources: [namespaces, nodes, pods], verbs: [list]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [daemongate, daemongate-status], verbs: [get]}
  {{- with .Values.rbac.extraRules }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "daemongate.clusterMetadata" $self }}
  annotations: {{ $first }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: daemongate-check}
subjects:
  - {kind: ServiceAccount, name: daemongate-check, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: v1
kind: ConfigMap
{{ include "daemongate.metadataOf" $self }}
  annotations: {{ $first }}
data:
  config.yaml: |
    {{- include "daemongate.config" . | nindent 4 }}
---
apiVersion: batch/v1
kind: Job
{{ include "daemongate.metadataOf" $self }}
  annotations: {{ merge (dict "helm.sh/hook-output-log-policy" "hook-failed") $hook | toJson }}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 240
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      labels:
        {{- /* A mesh's sidecar would keep the Job from ending. */}}
        {{- include "daemongate.labelsOf" (append $self (merge (dict "daemongate.io/enabled" "false" "sidecar.istio.io/inject" "false") (omit (.Values.podLabels | default dict) "app.kubernetes.io/name" "app.kubernetes.io/version"))) | nindent 8 }}
      annotations:
        linkerd.io/inject: disabled
    spec:
      restartPolicy: Never
      {{- include "daemongate.podSpec" $self | nindent 6 }}
      containers:
        - name: check
          {{- include "daemongate.container" $self | nindent 10 }}
          args:
            - --config=/etc/daemongate/config.yaml
            - --check-config
            {{- range .Values.extraFlags }}
            - {{ . | quote }}
            {{- end }}
          {{- with .Values.env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          resources:
            requests: {cpu: 10m, memory: 128Mi}
{{- end }}

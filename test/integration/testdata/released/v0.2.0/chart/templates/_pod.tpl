{{/* What the scheduler's pods and the controller's have in common. Each of these takes a list of the root and the program's name. */}}

{{- define "daemongate.podMetadata" -}}
{{- $root := first . }}
{{- $labels := omit ($root.Values.podLabels | default dict) "app.kubernetes.io/name" "app.kubernetes.io/version" -}}
labels:
  {{- include "daemongate.labelsOf" (append . $labels) | nindent 2 }}
annotations:
  {{- merge (dict "checksum/config" (include "daemongate.config" $root | sha256sum)) $root.Values.podAnnotations | toYaml | nindent 2 }}
{{- end }}

{{- define "daemongate.podSpec" -}}
{{- $values := (first .).Values -}}
schedulerName: default-scheduler
serviceAccountName: {{ last . }}
priorityClassName: {{ $values.priorityClassName | quote }}
{{- with $values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- if $values.hostNetwork }}
hostNetwork: true
{{- end }}
{{- /* On the host's network the pod may run before the cluster's DNS does. */}}
{{- with $values.dnsPolicy | default (ternary "" "Default" (empty $values.hostNetwork)) }}
dnsPolicy: {{ . }}
{{- end }}
{{- $context := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- /* OpenShift assigns the IDs, and refuses a pod that names others. */}}
{{- if ne (include "daemongate.platform" (first .)) "OpenShift" }}
{{- $context = merge $context (dict "runAsUser" 65532 "runAsGroup" 65532) }}
{{- end }}
securityContext:
  {{- mergeOverwrite $context ($values.podSecurityContext | default dict) | toYaml | nindent 2 }}
volumes:
  - name: config
    configMap: {name: daemongate}
nodeSelector:
  {{- toYaml $values.nodeSelector | nindent 2 }}
tolerations:
  {{- toYaml $values.tolerations | nindent 2 }}
affinity:
  {{- with $values.affinity }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        preference:
          matchExpressions:
            - {key: karpenter.sh/nodepool, operator: DoesNotExist}
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      # The spread by zone ignores nodes that have no zone label.
      - weight: 100
        podAffinityTerm:
          topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: {{ last . }}
  {{- end }}
topologySpreadConstraints:
  - topologyKey: topology.kubernetes.io/zone
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        app.kubernetes.io/name: {{ last . }}
    matchLabelKeys: [pod-template-hash]
{{- end }}

{{- define "daemongate.container" -}}
{{- $root := first . }}
{{- with $root.Values.image -}}
image: {{ ternary (printf "%s@%s" .repository .digest) (printf "%s:%s" .repository (.tag | default $root.Chart.AppVersion)) (not (empty .digest)) | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
{{- $context := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
securityContext:
  {{- mergeOverwrite $context ($root.Values.securityContext | default dict) | toYaml | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  - {name: config, mountPath: /etc/daemongate, readOnly: true}
{{- end }}

{{/* On the host's network a further pod would need a further node, since the old ones hold the port on theirs. */}}
{{- define "daemongate.rollingUpdate" -}}
{{- if (first .).Values.hostNetwork }}{maxSurge: 0, maxUnavailable: 1}{{ else }}{maxSurge: 1, maxUnavailable: 0}{{ end }}
{{- end }}

{{- define "daemongate.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "daemongate.metadataOf" . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ last . }}
{{- end }}

{{- if and (contains "gke" .Capabilities.KubeVersion.Version) (hasPrefix "system-" .Values.priorityClassName) }}
# GKE admits a critical pod outside kube-system only where a quota covers its class.
apiVersion: v1
kind: ResourceQuota
{{ include "daemongate.metadata" . }}
spec:
  hard: {pods: "100"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName | quote }}]}
{{- end }}

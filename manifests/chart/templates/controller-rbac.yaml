{{- if include "daemongate.runsController" . }}
{{- $self := list . "daemongate-controller" }}
{{- $karpenter := .Values.karpenter | default dict }}
apiVersion: v1
kind: ServiceAccount
{{ include "daemongate.metadataOf" $self }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "daemongate.clusterMetadata" $self }}
rules:
  - {apiGroups: [""], resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [csidrivers, csinodes, storageclasses], verbs: [list, watch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  # To tell whether a pod's replacement would be gated.
  - apiGroups: [admissionregistration.k8s.io, policies.kyverno.io]
    resources: [mutatingadmissionpolicies, mutatingadmissionpolicybindings, mutatingpolicies]
    resourceNames: [daemongate-routing, daemongate-routing-wait]
    verbs: [get]
  {{- if (.Values.clusterAutoscaler).placeholders }}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [list, watch]}
  {{- end }}
  {{- if (.Values.repair).enabled }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [apps], resources: [daemonsets, replicasets, statefulsets], verbs: [get]}
  {{- end }}
  {{- if $karpenter.replaceStuckNodes }}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get{{ if not $karpenter.dryRun }}, delete{{ end }}]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "daemongate.clusterMetadata" $self }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: daemongate-controller}
subjects:
  - {kind: ServiceAccount, name: daemongate-controller, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "daemongate.metadataOf" $self }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [daemongate-controller], verbs: [get, update]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [daemongate-status], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [daemongate-overrides], verbs: [get, list, watch]}
  {{- if (.Values.repair).enabled }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [daemongate], verbs: [get]}
  {{- end }}
  {{- if $karpenter.brake }}
  # For its own pods, whose names are not known here. Unlike the right to patch pods, this cannot change an image.
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  {{- end }}
  {{- if and $karpenter.replaceStuckNodes (not $karpenter.dryRun) }}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [daemongate-controller], verbs: [get, update]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "daemongate.metadataOf" $self }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: daemongate-controller}
subjects:
  - {kind: ServiceAccount, name: daemongate-controller, namespace: {{ .Release.Namespace | quote }}}
{{- end }}

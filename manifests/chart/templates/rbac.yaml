apiVersion: v1
kind: ServiceAccount
{{ include "daemongate.metadata" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "daemongate.clusterMetadata" (list . "daemongate") }}
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods, replicationcontrollers, services]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, replicasets, statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [get, list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceslices]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # Preemption.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  # Volume binding.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [update]
  # Dynamic resource allocation.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [create, update, patch, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status, resourceclaims/binding]
    verbs: [update, patch]
  - apiGroups: [""]
    resources: [pods/finalizers]
    verbs: [update]
  # Kubernetes' own gangs, behind the feature gate GenericWorkload.
  - apiGroups: [scheduling.k8s.io]
    resources: [podgroups, compositepodgroups]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [podgroups/status, compositepodgroups/status]
    verbs: [update, patch]
  # The API server's metrics say which feature gates are on.
  - nonResourceURLs: [/metrics]
    verbs: [get]
  # Checking who asks for /metrics.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  {{- with .Values.rbac.extraRules }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "daemongate.clusterMetadata" (list . "daemongate") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: daemongate}
subjects:
  {{- include "daemongate.subjects" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "daemongate.metadata" . }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [daemongate]
    verbs: [get, update]
  # While no controller leads, the scheduler deletes its placeholders.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [daemongate-controller]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [daemongate-status]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [daemongate-overrides]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "daemongate.metadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: daemongate}
subjects:
  {{- include "daemongate.subjects" . | nindent 2 }}

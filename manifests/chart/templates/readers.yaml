# What `kubectl daemongate` reads.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "daemongate.clusterMetadata" (list . "daemongate-viewer") }}
rules:
  - apiGroups: [""]
    resources: [events, namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods, replicationcontrollers, services]
    verbs: [get, list]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [get, list]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [list]
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [get, list]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, storageclasses]
    verbs: [get, list]
  - apiGroups: [admissionregistration.k8s.io]
    resources:
      - mutatingadmissionpolicies
      - mutatingadmissionpolicybindings
      - mutatingwebhookconfigurations
      - validatingadmissionpolicybindings
      - validatingwebhookconfigurations
    verbs: [get, list]
  - apiGroups: [policies.kyverno.io]
    resources: [mutatingpolicies]
    verbs: [get, list]
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [get, list]
  - apiGroups: [readiness.node.x-k8s.io]
    resources: [nodereadinessrules]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [daemongate, daemongate-status, daemongate-overrides, daemongate-placeholders, kube-scheduler-status, cilium-config]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
    verbs: [list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [daemongate, daemongate-controller, kube-scheduler]
    verbs: [get]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    resourceNames: [daemongate]
    verbs: [get]
---
# What a scraper of the scheduler's metrics needs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "daemongate.clusterMetadata" (list . "daemongate-metrics-reader") }}
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
{{- $viewers := concat (.Values.rbac.viewers | default list) (.Values.rbac.operators | default list) | uniq }}
{{- range $role, $subjects := dict "daemongate-viewer" $viewers "daemongate-metrics-reader" .Values.rbac.metricsReaders }}
{{- if $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "daemongate.clusterMetadata" (list $ $role) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }}}
subjects:
  {{- toYaml $subjects | nindent 2 }}
{{- end }}
{{- end }}

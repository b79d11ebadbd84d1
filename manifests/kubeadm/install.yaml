# Rendered from manifests/chart by 'make manifests'. Do not edit.
---
apiVersion: v1
kind: Namespace
metadata:
  name: "daemongate-system"
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: daemongate
  namespace: "daemongate-system"
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemongate
  namespace: "daemongate-system"
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    leaderElection:
      leaderElect: true
      resourceName: kube-scheduler
      resourceNamespace: kube-system
      leaseDuration: 15s
      renewDeadline: 10s
      retryPeriod: 2s
    clientConnection:
      burst: 2000
      qps: 1000
    profiles:
      - schedulerName: default-scheduler
        plugins:
          multiPoint:
            enabled:
            - name: AgentReadiness
        pluginConfig:
          - args: {}
            name: AgentReadiness
      - schedulerName: daemongate
        plugins:
          multiPoint:
            enabled:
            - name: AgentReadiness
        pluginConfig:
          - args: {}
            name: AgentReadiness
---
# The leader publishes its view and its configuration here. The chart sets no data, so that an upgrade or a sync keeps it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: kube-scheduler-status
  namespace: kube-system
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "daemongate"
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods, replicationcontrollers, services]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, replicasets, statefulsets]
    verbs: [get, list, watch]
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
---
# What `kubectl daemongate` reads.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "daemongate-viewer"
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
rules:
  - apiGroups: [""]
    resources: [events, namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods, replicationcontrollers, services]
    verbs: [get, list]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [get, list]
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
    resourceNames: [daemongate, daemongate-status, kube-scheduler-status, cilium-config]
    verbs: [get]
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
metadata:
  name: "daemongate-metrics-reader"
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "daemongate"
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: daemongate}
subjects:
  - {kind: ServiceAccount, name: daemongate, namespace: "daemongate-system"}
  - {kind: User, name: "system:kube-scheduler", apiGroup: rbac.authorization.k8s.io}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: daemongate-status
  namespace: kube-system
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kube-scheduler-status], verbs: ["get","patch"]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-scheduler], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: daemongate-controller-status
  namespace: kube-system
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kube-scheduler-status], verbs: ["get"]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-scheduler], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: daemongate
  namespace: "daemongate-system"
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [daemongate]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [daemongate-status]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: daemongate-status
  namespace: kube-system
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: daemongate-status}
subjects:
  - {kind: User, name: "system:kube-scheduler", apiGroup: rbac.authorization.k8s.io}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: daemongate-controller-status
  namespace: kube-system
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: daemongate-controller-status}
subjects:
  - {kind: ServiceAccount, name: daemongate-controller, namespace: "daemongate-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: daemongate
  namespace: "daemongate-system"
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: daemongate}
subjects:
  - {kind: ServiceAccount, name: daemongate, namespace: "daemongate-system"}
---
# The built-in FlowSchemas favour the schedulers in kube-system only. These give ours the same levels.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: "daemongate-leader-election"
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 210
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: daemongate, namespace: "daemongate-system"}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, update]
          namespaces: ["daemongate-system"]
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: "daemongate"
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
spec:
  priorityLevelConfiguration: {name: workload-high}
  matchingPrecedence: 810
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: daemongate, namespace: "daemongate-system"}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {nonResourceURLs: ["*"], verbs: ["*"]}

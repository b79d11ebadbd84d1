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
# The placeholders have a namespace of their own, so that they go with the release.
apiVersion: v1
kind: Namespace
metadata:
  name: daemongate-placeholders
  labels:
    app.kubernetes.io/name: daemongate-placeholders
    app.kubernetes.io/version: v0.3.0
    istio-injection: disabled
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: daemongate-controller
  namespace: "daemongate-system"
  labels:
    app.kubernetes.io/name: daemongate-controller
    app.kubernetes.io/version: v0.3.0
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: daemongate-controller
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: daemongate-controller
  namespace: "daemongate-system"
  labels:
    app.kubernetes.io/name: daemongate-controller
    app.kubernetes.io/version: v0.3.0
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
# The controller publishes its decision on each closed node here.
apiVersion: v1
kind: ConfigMap
metadata:
  name: daemongate-placeholders
  namespace: daemongate-placeholders
  labels:
    app.kubernetes.io/name: daemongate-placeholders
    app.kubernetes.io/version: v0.3.0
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
  name: "daemongate-controller"
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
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
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [list, watch]}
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
  name: "daemongate-controller"
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: daemongate-controller}
subjects:
  - {kind: ServiceAccount, name: daemongate-controller, namespace: "daemongate-system"}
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
  name: daemongate-controller
  namespace: "daemongate-system"
  labels:
    app.kubernetes.io/name: daemongate-controller
    app.kubernetes.io/version: v0.3.0
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [daemongate-controller], verbs: [get, update]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [daemongate-status], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [daemongate-overrides], verbs: [get, list, watch]}
  # For its own pods, whose names are not known here. Unlike the right to patch pods, this cannot change an image.
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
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
  - {apiGroups: [""], resources: [configmaps], resourceNames: [daemongate-overrides], verbs: [get, list, watch]}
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
  - {apiGroups: [""], resources: [configmaps], resourceNames: [daemongate-overrides], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-scheduler], verbs: [get]}
---
# What `kubectl daemongate open` and `close` write. The ConfigMap is not in the chart, so that an upgrade or a sync leaves it alone.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: daemongate-operator
  namespace: kube-system
  labels:
    app.kubernetes.io/name: daemongate-operator
    app.kubernetes.io/version: v0.3.0
rules:
  # A server-side apply that creates an object is authorized with its name. A plain create has none, and is refused.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [daemongate-overrides]
    verbs: [get, patch, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: daemongate-placeholders
  namespace: daemongate-placeholders
  labels:
    app.kubernetes.io/name: daemongate-placeholders
    app.kubernetes.io/version: v0.3.0
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [daemongate-placeholders], verbs: [patch]}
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
metadata:
  name: daemongate-controller
  namespace: "daemongate-system"
  labels:
    app.kubernetes.io/name: daemongate-controller
    app.kubernetes.io/version: v0.3.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: daemongate-controller}
subjects:
  - {kind: ServiceAccount, name: daemongate-controller, namespace: "daemongate-system"}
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
  name: daemongate-placeholders
  namespace: daemongate-placeholders
  labels:
    app.kubernetes.io/name: daemongate-placeholders
    app.kubernetes.io/version: v0.3.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: daemongate-placeholders}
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
  - {kind: User, name: "system:kube-scheduler", apiGroup: rbac.authorization.k8s.io}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: daemongate-controller
  namespace: "daemongate-system"
  labels:
    app.kubernetes.io/name: daemongate-controller
    app.kubernetes.io/version: v0.3.0
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: daemongate-controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: daemongate-controller
        app.kubernetes.io/version: v0.3.0
      annotations:
        checksum/config: 0f21f53551a61117555c0298fd27ce096afeb7b7bf68c47ae4e688f41b0ed51e
    spec:
      schedulerName: default-scheduler
      serviceAccountName: daemongate-controller
      priorityClassName: "system-cluster-critical"
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      volumes:
        - name: config
          configMap: {name: daemongate}
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - key: CriticalAddonsOnly
          operator: Exists
      affinity:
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
                    app.kubernetes.io/name: daemongate-controller
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: daemongate-controller
          matchLabelKeys: [pod-template-hash]
      containers:
        - name: controller
          image: "daemongate:v0.3.0"
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/daemongate, readOnly: true}
          command: [/daemongate-controller]
          args:
            - --config=/etc/daemongate/config.yaml
            - "--namespace=daemongate-system"
            - --pod-name=$(POD_NAME)
            - --listen=:8080
            - --cluster-autoscaler-placeholders
            - --karpenter-brake
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 50m
              memory: 1Gi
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
---
# It runs once for each of the controller's pods, and every Ready one must agree.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "daemongate-karpenter-brake"
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
    objectSelector:
      matchExpressions:
        - {key: karpenter.sh/initialized, operator: Exists}
  matchConditions:
    - name: marks-the-node-initialized-or-disrupted
      expression: >-
        'karpenter.sh/registered' in oldObject.metadata.?labels.orValue({}) && (
        !('karpenter.sh/initialized' in oldObject.metadata.?labels.orValue({})) ||
        object.spec.?taints.orValue([]).exists(t, t.key == 'karpenter.sh/disrupted') &&
        !oldObject.spec.?taints.orValue([]).exists(t, t.key == 'karpenter.sh/disrupted'))
    # A node that is being deleted, as for a spot interruption, is always drained.
    - name: the-node-is-not-being-deleted
      expression: "!has(oldObject.metadata.deletionTimestamp)"
    - name: the-replica-is-ready
      expression: >-
        params != null && !has(params.metadata.deletionTimestamp) &&
        params.?status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'True')
  # A replica that has no such conditions was started without the brake.
  validations:
    - expression: >-
        'karpenter.sh/initialized' in oldObject.metadata.labels ||
        params.status.conditions.all(c,
        c.type != 'daemongate.io/ClearedNodes' ||
        c.?message.orValue('') == '*;' || c.?message.orValue('').contains(oldObject.metadata.uid))
      messageExpression: >-
        'daemongate does not see the agents of this node ready yet: kubectl daemongate status ' + oldObject.metadata.name
      reason: Forbidden
    - expression: >-
        !('karpenter.sh/initialized' in oldObject.metadata.labels) ||
        !params.status.conditions.exists(c,
        c.type == 'daemongate.io/KeptNodes' && c.?message.orValue('').contains(oldObject.metadata.uid.substring(0, 8) + ';'))
      message: "pods of this node could be moved to a node whose agents are not ready: kubectl daemongate status"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "daemongate-placeholders"
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: daemongate-placeholders}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
  validations:
    - message: a placeholder keeps its scheduling gate, so that it can never run
      expression: object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'daemongate.io/never')
    - message: a placeholder belongs to no scheduler
      expression: object.spec.schedulerName == 'daemongate-placeholder'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "daemongate-karpenter-brake"
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
spec:
  policyName: daemongate-karpenter-brake
  validationActions: [Deny]
  paramRef:
    namespace: "daemongate-system"
    selector:
      matchLabels:
        app.kubernetes.io/name: daemongate-controller
    parameterNotFoundAction: Allow
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "daemongate-placeholders"
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
spec:
  policyName: daemongate-placeholders
  validationActions: [Deny]

# Rendered from manifests/chart by 'make manifests'. Do not edit.
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: "daemongate-prepull"
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
description: Below every workload, so that any pod can take a puller's place.
value: -2147483648
preemptionPolicy: Never
---
# The pullers need the host's network, which only a privileged namespace admits. The policy below takes its place.
apiVersion: v1
kind: Namespace
metadata:
  name: daemongate-prepull
  labels:
    app.kubernetes.io/name: daemongate-prepull
    app.kubernetes.io/version: v0.3.0
    istio-injection: disabled
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: daemongate-prepull
  namespace: daemongate-prepull
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: daemongate-prepull
  namespace: daemongate-prepull
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: daemongate-prepull
  namespace: daemongate-prepull
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: daemongate-prepull}
subjects:
  - {kind: ServiceAccount, name: daemongate, namespace: "daemongate-system"}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "daemongate-prepull"
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: daemongate-prepull}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods, pods/ephemeralcontainers], operations: [CREATE, UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], resourceNames: [never-created], operations: [CREATE]}
  validations:
    - message: the pullers rely on this ConfigMap's absence
      expression: object.kind == 'Pod'
    - message: a puller's containers must be unable to start
      expression: >-
        !has(object.spec.initContainers) && !has(object.spec.ephemeralContainers) && size(object.spec.containers) <= 4 &&
        object.spec.containers.all(c,
          c.?securityContext.?runAsNonRoot.orValue(false) && c.?securityContext.?runAsUser.orValue(1) == 0 &&
          c.?envFrom.orValue([]).exists(e, e.?configMapRef.?name.orValue('') == 'never-created' && !e.configMapRef.?optional.orValue(false)))
    - message: a puller has no volume, token, secret, device or privilege
      expression: >-
        !has(object.spec.volumes) && !has(object.spec.imagePullSecrets) && !has(object.spec.resourceClaims) && !has(object.spec.runtimeClassName) &&
        !object.spec.?automountServiceAccountToken.orValue(true) &&
        !object.spec.?hostPID.orValue(false) && !object.spec.?hostIPC.orValue(false) && !has(object.spec.os) &&
        object.spec.containers.all(c, !c.?securityContext.?privileged.orValue(false) && !has(c.env))
    - message: a puller has the label by which it is cleaned up, and ends by itself
      expression: >-
        object.metadata.?labels[?'app.kubernetes.io/name'].orValue('') == 'daemongate-prepull' && object.spec.?activeDeadlineSeconds.orValue(601) <= 600
    - message: a puller names its node, has the lowest priority, and takes no port or resource
      expression: >-
        object.spec.?nodeName.orValue('') != '' && object.spec.?priorityClassName.orValue('') == 'daemongate-prepull' && !has(object.spec.resources) &&
        object.spec.containers.all(c, !has(c.ports) && size(c.?resources.?requests.orValue({})) == 0)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "daemongate-prepull"
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
spec:
  policyName: daemongate-prepull
  validationActions: [Deny]

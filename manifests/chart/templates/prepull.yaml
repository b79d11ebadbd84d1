{{- if (.Values.prepull).enabled }}
{{- $name := "daemongate-prepull" }}
# The pullers need the host's network, which only a privileged namespace admits. The policy below takes its place.
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $name }}
  labels:
    {{- include "daemongate.labelsOf" (list . $name (dict "pod-security.kubernetes.io/enforce" "privileged" "istio-injection" "disabled")) | nindent 4 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ $name }}
  labels:
    {{- include "daemongate.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
{{ include "daemongate.clusterMetadata" (list . $name) }}
description: Below every workload, so that any pod can take a puller's place.
value: -2147483648
preemptionPolicy: Never
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "daemongate.clusterMetadata" (list . $name) }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ $name }}}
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
        object.metadata.?labels[?'app.kubernetes.io/name'].orValue('') == '{{ $name }}' && object.spec.?activeDeadlineSeconds.orValue(601) <= 600
    - message: a puller names its node, has the lowest priority, and takes no port or resource
      expression: >-
        object.spec.?nodeName.orValue('') != '' && object.spec.?priorityClassName.orValue('') == '{{ $name }}' && !has(object.spec.resources) &&
        object.spec.containers.all(c, !has(c.ports) && size(c.?resources.?requests.orValue({})) == 0)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "daemongate.clusterMetadata" (list . $name) }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ $name }}
  labels:
    {{- include "daemongate.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ $name }}
  labels:
    {{- include "daemongate.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  {{- include "daemongate.subjects" . | nindent 2 }}
{{- end }}

{{- if (.Values.clusterAutoscaler).placeholders }}
{{- $name := "daemongate-placeholders" }}
# The placeholders have a namespace of their own, so that they go with the release.
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $name }}
  labels:
    {{- include "daemongate.labelsOf" (list . $name (dict "pod-security.kubernetes.io/enforce" "restricted" "istio-injection" "disabled")) | nindent 4 }}
---
# The controller publishes its decision on each closed node here.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ $name }}
  labels:
    {{- include "daemongate.labelsOf" (list . $name) | nindent 4 }}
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
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
  validations:
    - message: a placeholder keeps its scheduling gate, so that it can never run
      expression: object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == 'daemongate.io/never')
    - message: a placeholder belongs to no scheduler
      expression: object.spec.schedulerName == 'daemongate-placeholder'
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
    {{- include "daemongate.labelsOf" (list . $name) | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name }}], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ $name }}
  labels:
    {{- include "daemongate.labelsOf" (list . $name) | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: daemongate-controller, namespace: {{ .Release.Namespace | quote }}}
{{- end }}

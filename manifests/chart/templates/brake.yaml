{{- if (.Values.karpenter).brake }}
# It runs once for each of the controller's pods, and every Ready one must agree.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "daemongate.clusterMetadata" (list . "daemongate-karpenter-brake") }}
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
kind: ValidatingAdmissionPolicyBinding
{{ include "daemongate.clusterMetadata" (list . "daemongate-karpenter-brake") }}
spec:
  policyName: daemongate-karpenter-brake
  validationActions: [Deny]
  paramRef:
    namespace: {{ .Release.Namespace | quote }}
    selector:
      matchLabels:
        app.kubernetes.io/name: daemongate-controller
    parameterNotFoundAction: Allow
{{- end }}

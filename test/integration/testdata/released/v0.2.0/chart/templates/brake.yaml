{{- if (.Values.karpenter).brake }}
# It runs once for each of the controller's pods, and every Ready one must have cleared the node.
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
    - name: marks-the-node-initialized
      expression: >-
        'karpenter.sh/registered' in oldObject.metadata.?labels.orValue({}) &&
        !('karpenter.sh/initialized' in oldObject.metadata.?labels.orValue({}))
    - name: the-replica-is-ready
      expression: >-
        params != null && !has(params.metadata.deletionTimestamp) &&
        params.?status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'True')
  validations:
    # A replica that has no such condition was started without the brake.
    - expression: >-
        params.status.conditions.all(c,
          c.type != 'daemongate.io/ClearedNodes' ||
          c.?message.orValue('').contains(oldObject.metadata.uid + '@' + oldObject.metadata.resourceVersion + ';'))
      messageExpression: >-
        'daemongate does not see the agents of this node ready yet: kubectl daemongate status ' + oldObject.metadata.name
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

{{/* The part that Kubernetes' policy and Kyverno's have in common. */}}
{{- define "daemongate.routing" -}}
failurePolicy: Fail
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  namespaceSelector:
    matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values: {{ prepend (ternary .Values.routing.excludeNamespaces list .Values.routing.allNamespaces) .Release.Namespace | toJson }}
      {{- if .Values.routing.allNamespaces }}
      - {key: daemongate.io/enabled, operator: NotIn, values: ["false"]}
      {{- else }}
      - {key: daemongate.io/enabled, operator: In, values: ["true"]}
      {{- end }}
  objectSelector:
    matchExpressions:
      - {key: daemongate.io/enabled, operator: NotIn, values: ["false"]}
matchConditions:
  - name: names-no-other-scheduler
    expression: object.spec.?schedulerName.orValue('') in ['', 'default-scheduler']
  - name: is-not-bound-or-a-mirror
    expression: >-
      object.spec.?nodeName.orValue('') == '' &&
      !('kubernetes.io/config.mirror' in object.metadata.?annotations.orValue({}))
  # What brings nodes, agents or daemongate itself up must not depend on daemongate.
  - name: is-not-cluster-critical
    expression: object.spec.?priorityClassName.orValue('') != 'system-cluster-critical'
  - name: is-no-autoscaler-or-part-of-the-network
    expression: >-
      !('linkerd.io/control-plane-component' in object.metadata.?labels.orValue({})) &&
      !['app.kubernetes.io/name', 'k8s-app', 'app', 'name'].exists(key,
        object.metadata.?labels[?key].orValue('') in [
          'karpenter', 'cluster-autoscaler', 'aws-cluster-autoscaler', 'azure-cluster-autoscaler',
          'gce-cluster-autoscaler', 'clusterapi-cluster-autoscaler',
          'kube-dns', 'coredns', 'node-local-dns', 'kube-proxy', 'aws-node', 'multus', 'flannel',
          'cilium', 'cilium-agent', 'cilium-operator',
          'calico-node', 'calico-typha', 'calico-kube-controllers', 'tigera-operator', 'istiod'])
  {{- if .Values.routing.daemonSets }}
  - name: is-no-other-cni
    expression: >-
      !(object.spec.?hostNetwork.orValue(false) && object.spec.?priorityClassName.orValue('') == 'system-node-critical')
  {{- else }}
  - name: is-no-daemonset-pod
    expression: "!object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet')"
  {{- end }}
mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: "[JSONPatch{op: 'add', path: '/spec/schedulerName', value: 'daemongate'}]"
{{- end }}

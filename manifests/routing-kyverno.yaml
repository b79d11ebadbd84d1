# Rendered from manifests/chart by 'make manifests'. Do not edit.
---
apiVersion: policies.kyverno.io/v1
kind: MutatingPolicy
metadata:
  name: "daemongate-routing"
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
spec:
  # Pods only. A schedulerName in a template would outlive this policy.
  autogen:
    podControllers: {controllers: []}
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["daemongate-system"]
        - {key: daemongate.io/enabled, operator: In, values: ["true"]}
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
        !['app.kubernetes.io/name', 'k8s-app', 'app', 'name'].exists(key, object.metadata.?labels[?key].orValue('') in [
          'karpenter', 'cluster-autoscaler', 'aws-cluster-autoscaler', 'azure-cluster-autoscaler',
          'gce-cluster-autoscaler', 'clusterapi-cluster-autoscaler', 'kube-proxy', 'aws-node', 'multus', 'flannel',
          'cilium', 'cilium-agent', 'cilium-operator', 'calico-node', 'calico-typha', 'tigera-operator', 'kube-dns',
          'coredns', 'node-local-dns', 'calico-kube-controllers', 'istiod'])
    - name: is-no-daemonset-pod
      expression: "!object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet')"
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: "[JSONPatch{op: 'add', path: '/spec/schedulerName', value: 'daemongate'}]"

# Rendered from manifests/chart by 'make manifests'. Do not edit.
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: "daemongate-routing"
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
spec:
  reinvocationPolicy: Never
  paramKind: {apiVersion: v1, kind: Pod}
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    namespaceSelector:
      matchExpressions:
        - {key: daemongate.io/enabled, operator: NotIn, values: ["false"]}
    objectSelector:
      matchExpressions:
        - {key: daemongate.io/enabled, operator: NotIn, values: ["false"]}
  matchConditions:
    # The policy runs once for each of daemongate's pods.
    - name: a-replica-is-ready
      expression: >-
        params != null && !has(params.metadata.deletionTimestamp) &&
        params.?status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'True')
    - name: names-no-other-scheduler
      expression: object.spec.?schedulerName.orValue('') in ['', 'default-scheduler']
    - name: is-not-bound-or-a-mirror
      expression: >-
        object.spec.?nodeName.orValue('') == '' &&
        !('kubernetes.io/config.mirror' in object.metadata.?annotations.orValue({}))
    # A dead replica can look Ready for a minute, so what daemongate needs in order to start is never routed.
    - name: is-not-daemongate
      expression: >-
        !(request.namespace == "daemongate-system" && object.metadata.?labels[?'app.kubernetes.io/name'].orValue('') in ['daemongate', 'daemongate-controller'])
    - name: is-no-autoscaler-or-cni
      expression: >-
        !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet' && owner.name in ['aws-node', 'cilium', 'calico-node', 'kube-proxy']) &&
        !['app.kubernetes.io/name', 'k8s-app', 'app', 'name'].exists(key, object.metadata.?labels[?key].orValue('') in [
          'karpenter', 'cluster-autoscaler', 'aws-cluster-autoscaler', 'azure-cluster-autoscaler',
          'gce-cluster-autoscaler', 'clusterapi-cluster-autoscaler', 'kube-proxy', 'aws-node', 'multus', 'flannel',
          'cilium', 'cilium-agent', 'cilium-operator', 'calico-node', 'calico-typha', 'tigera-operator'])
    - name: is-no-cloud-controller-manager
      expression: >-
        !(object.spec.?hostNetwork.orValue(false) &&
          object.spec.?tolerations.orValue([]).exists(t, t.?key.orValue('') == 'node.cloudprovider.kubernetes.io/uninitialized'))
    # While one that fails closed is down, or the tunnel to it, daemongate's own pods cannot be created.
    - name: is-no-known-pod-webhook
      expression: >-
        !(request.namespace in ['kueue-system', 'kyverno', 'gatekeeper-system']) &&
        !('gatekeeper.sh/system' in object.metadata.?labels.orValue({})) &&
        !(object.metadata.?labels[?'app.kubernetes.io/component'].orValue('') == 'admission-controller') &&
        !['app.kubernetes.io/name', 'k8s-app', 'app', 'name'].exists(key, object.metadata.?labels[?key].orValue('') in [
          'kueue', 'volcano-admission', 'konnectivity-agent'])
    - name: is-no-other-cni
      expression: >-
        !(object.spec.?hostNetwork.orValue(false) && object.spec.?priorityClassName.orValue('') == 'system-node-critical')
  variables:
    - name: agentsDependOnIt
      expression: >-
        ['app.kubernetes.io/name', 'k8s-app', 'app', 'name'].exists(key, object.metadata.?labels[?key].orValue('') in [
          'kube-dns', 'coredns', 'node-local-dns', 'calico-kube-controllers', 'istiod']) ||
        !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet') && (
        request.namespace in ["kube-system","calico-system","tigera-operator","istio-system","linkerd","linkerd-cni","karpenter","kyverno"] ||
        object.spec.?priorityClassName.orValue('').startsWith('system-') ||
        ['control-plane', 'linkerd.io/control-plane-component'].exists(key, key in object.metadata.?labels.orValue({})) ||
        ['app.kubernetes.io/name', 'app.kubernetes.io/component', 'app', 'name'].exists(key,
          object.metadata.?labels[?key].orValue('').matches('(^|-)(operator|webhook)$')))
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: "[JSONPatch{op: 'add', path: '/spec/schedulerName', value: 'daemongate'}]"
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          !variables.agentsDependOnIt || 'daemongate.io/bootstrap' in object.metadata.?annotations.orValue({}) ? [] :
          has(object.metadata.annotations) ?
          [JSONPatch{op: 'add', path: '/metadata/annotations/daemongate.io~1bootstrap', value: 'true'}] :
          [JSONPatch{op: 'add', path: '/metadata/annotations', value: {'daemongate.io/bootstrap': 'true'}}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: "daemongate-routing-wait"
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
spec:
  reinvocationPolicy: Never
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    namespaceSelector:
      matchExpressions:
        - {key: daemongate.io/enabled, operator: NotIn, values: ["false"]}
        - {key: daemongate.io/when-down, operator: In, values: [wait]}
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
    # A dead replica can look Ready for a minute, so what daemongate needs in order to start is never routed.
    - name: is-not-daemongate
      expression: >-
        !(request.namespace == "daemongate-system" && object.metadata.?labels[?'app.kubernetes.io/name'].orValue('') in ['daemongate', 'daemongate-controller'])
    - name: is-no-autoscaler-or-cni
      expression: >-
        !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet' && owner.name in ['aws-node', 'cilium', 'calico-node', 'kube-proxy']) &&
        !['app.kubernetes.io/name', 'k8s-app', 'app', 'name'].exists(key, object.metadata.?labels[?key].orValue('') in [
          'karpenter', 'cluster-autoscaler', 'aws-cluster-autoscaler', 'azure-cluster-autoscaler',
          'gce-cluster-autoscaler', 'clusterapi-cluster-autoscaler', 'kube-proxy', 'aws-node', 'multus', 'flannel',
          'cilium', 'cilium-agent', 'cilium-operator', 'calico-node', 'calico-typha', 'tigera-operator'])
    - name: is-no-cloud-controller-manager
      expression: >-
        !(object.spec.?hostNetwork.orValue(false) &&
          object.spec.?tolerations.orValue([]).exists(t, t.?key.orValue('') == 'node.cloudprovider.kubernetes.io/uninitialized'))
    # While one that fails closed is down, or the tunnel to it, daemongate's own pods cannot be created.
    - name: is-no-known-pod-webhook
      expression: >-
        !(request.namespace in ['kueue-system', 'kyverno', 'gatekeeper-system']) &&
        !('gatekeeper.sh/system' in object.metadata.?labels.orValue({})) &&
        !(object.metadata.?labels[?'app.kubernetes.io/component'].orValue('') == 'admission-controller') &&
        !['app.kubernetes.io/name', 'k8s-app', 'app', 'name'].exists(key, object.metadata.?labels[?key].orValue('') in [
          'kueue', 'volcano-admission', 'konnectivity-agent'])
    - name: is-no-other-cni
      expression: >-
        !(object.spec.?hostNetwork.orValue(false) && object.spec.?priorityClassName.orValue('') == 'system-node-critical')
  variables:
    - name: agentsDependOnIt
      expression: >-
        ['app.kubernetes.io/name', 'k8s-app', 'app', 'name'].exists(key, object.metadata.?labels[?key].orValue('') in [
          'kube-dns', 'coredns', 'node-local-dns', 'calico-kube-controllers', 'istiod']) ||
        !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet') && (
        request.namespace in ["kube-system","calico-system","tigera-operator","istio-system","linkerd","linkerd-cni","karpenter","kyverno"] ||
        object.spec.?priorityClassName.orValue('').startsWith('system-') ||
        ['control-plane', 'linkerd.io/control-plane-component'].exists(key, key in object.metadata.?labels.orValue({})) ||
        ['app.kubernetes.io/name', 'app.kubernetes.io/component', 'app', 'name'].exists(key,
          object.metadata.?labels[?key].orValue('').matches('(^|-)(operator|webhook)$')))
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: "[JSONPatch{op: 'add', path: '/spec/schedulerName', value: 'daemongate'}]"
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          !variables.agentsDependOnIt || 'daemongate.io/bootstrap' in object.metadata.?annotations.orValue({}) ? [] :
          has(object.metadata.annotations) ?
          [JSONPatch{op: 'add', path: '/metadata/annotations/daemongate.io~1bootstrap', value: 'true'}] :
          [JSONPatch{op: 'add', path: '/metadata/annotations', value: {'daemongate.io/bootstrap': 'true'}}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: "daemongate-routing"
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
spec:
  policyName: daemongate-routing
  paramRef:
    namespace: "daemongate-system"
    selector:
      matchLabels:
        app.kubernetes.io/name: daemongate
    parameterNotFoundAction: Allow
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: "daemongate-routing-wait"
  labels:
    app.kubernetes.io/name: daemongate
    app.kubernetes.io/version: v0.3.0
spec:
  policyName: daemongate-routing-wait

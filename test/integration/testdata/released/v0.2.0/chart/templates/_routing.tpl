{{/* The chart's default for routing.excludeNamespaces, which a user's list replaces. */}}
{{- define "daemongate.systemNamespaces" -}}
[kube-system, calico-system, tigera-operator, istio-system, linkerd, linkerd-cni, karpenter, kyverno]
{{- end }}

{{/* The entries of routing.excludeNamespaces that the user added, as JSON. */}}
{{- define "daemongate.addedNamespaces" -}}
{{- $added := .Values.routing.excludeNamespaces | default list }}
{{- range include "daemongate.systemNamespaces" . | fromYamlArray }}
{{- $added = without $added . }}
{{- end }}
{{- toJson $added }}
{{- end }}

{{/* One line for each routing value that does not do what it seems to. Stored values keep their meaning, so none is an error. */}}
{{- define "daemongate.routingWarnings" -}}
{{- $routing := .Values.routing }}
{{- $dropped := without (include "daemongate.systemNamespaces" . | fromYamlArray) "kyverno" }}
{{- range $routing.excludeNamespaces }}
{{- $dropped = without $dropped . }}
{{- end }}
{{- if not $routing.enabled }}
{{- if $routing.wholeCluster }}
WARNING: routing.wholeCluster has no effect without routing.enabled=true.
{{- end }}
{{- else if $routing.wholeCluster }}
{{- else if and (not $routing.allNamespaces) (include "daemongate.addedNamespaces" . | fromJsonArray) }}
WARNING: routing.excludeNamespaces has no effect without routing.allNamespaces. Use routing.extraExcludeNamespaces.
{{- else if and $routing.allNamespaces $dropped }}
WARNING: routing.excludeNamespaces replaces the default list, so these are routed: {{ join ", " $dropped }}. To add to it, use routing.extraExcludeNamespaces.
{{- end }}
{{- end }}

{{/* CEL: whether one of the labels that name an application has one of the given values. */}}
{{- define "daemongate.isNamed" -}}
['app.kubernetes.io/name', 'k8s-app', 'app', 'name'].exists(key, object.metadata.?labels[?key].orValue('') in [
  {{- printf "'%s'" (join "', '" .) | wrap 110 | nindent 2 }}])
{{- end }}

{{/*
The part that Kubernetes' policy and Kyverno's have in common. It takes a list of the root and
a scope: "always", "whileReady", or "waiting" for the namespaces that are routed all the same.
*/}}
{{- define "daemongate.routing" -}}
{{- $root := index . 0 }}
{{- $scope := index . 1 }}
{{- $routing := $root.Values.routing }}
{{- $everyNamespace := or $routing.allNamespaces $routing.wholeCluster }}
{{- $excluded := list $root.Release.Namespace }}
{{- if $routing.wholeCluster }}
{{- $excluded = include "daemongate.addedNamespaces" $root | fromJsonArray }}
{{- else if $routing.allNamespaces }}
{{- $excluded = concat $excluded ($routing.excludeNamespaces | default list) }}
{{- end }}
{{- $excluded = concat $excluded ($routing.extraExcludeNamespaces | default list) }}
{{- $autoscalers := list "karpenter" "cluster-autoscaler" "aws-cluster-autoscaler" "azure-cluster-autoscaler" "gce-cluster-autoscaler" "clusterapi-cluster-autoscaler" }}
{{- $cnis := list "kube-proxy" "aws-node" "multus" "flannel" "cilium" "cilium-agent" "cilium-operator" "calico-node" "calico-typha" "tigera-operator" }}
{{- $dependencies := list "kube-dns" "coredns" "node-local-dns" "calico-kube-controllers" "istiod" -}}
failurePolicy: Fail
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  namespaceSelector:
    matchExpressions:
      {{- with $excluded }}
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values: {{ toJson . }}
      {{- end }}
      {{- if $everyNamespace }}
      - {key: daemongate.io/enabled, operator: NotIn, values: ["false"]}
      {{- else }}
      - {key: daemongate.io/enabled, operator: In, values: ["true"]}
      {{- end }}
      {{- if eq $scope "waiting" }}
      - {key: daemongate.io/when-down, operator: In, values: [wait]}
      {{- end }}
  objectSelector:
    matchExpressions:
      - {key: daemongate.io/enabled, operator: NotIn, values: ["false"]}
matchConditions:
  {{- if eq $scope "whileReady" }}
  # The policy runs once for each of daemongate's pods.
  - name: a-replica-is-ready
    expression: >-
      params != null && !has(params.metadata.deletionTimestamp) &&
      params.?status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'True')
  {{- end }}
  - name: names-no-other-scheduler
    expression: object.spec.?schedulerName.orValue('') in ['', 'default-scheduler']
  - name: is-not-bound-or-a-mirror
    expression: >-
      object.spec.?nodeName.orValue('') == '' &&
      !('kubernetes.io/config.mirror' in object.metadata.?annotations.orValue({}))
  {{- if $routing.wholeCluster }}
  # A dead replica can look Ready for a minute, so what daemongate needs in order to start is never routed.
  - name: is-not-daemongate
    expression: >-
      !(request.namespace == {{ toJson $root.Release.Namespace }} && object.metadata.?labels[?'app.kubernetes.io/name'].orValue('') in ['daemongate', 'daemongate-controller'])
  - name: is-no-autoscaler-or-cni
    expression: >-
      !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet' && owner.name in ['aws-node', 'cilium', 'calico-node', 'kube-proxy']) &&
      !{{ include "daemongate.isNamed" (concat $autoscalers $cnis) | indent 6 | trim }}
  - name: is-no-cloud-controller-manager
    expression: >-
      !(object.spec.?hostNetwork.orValue(false) &&
        object.spec.?tolerations.orValue([]).exists(t, t.?key.orValue('') == 'node.cloudprovider.kubernetes.io/uninitialized'))
  {{- else }}
  # What brings nodes, agents or daemongate itself up must not depend on daemongate.
  - name: is-not-cluster-critical
    expression: object.spec.?priorityClassName.orValue('') != 'system-cluster-critical'
  - name: is-no-autoscaler-or-part-of-the-network
    expression: >-
      !('linkerd.io/control-plane-component' in object.metadata.?labels.orValue({})) &&
      !{{ include "daemongate.isNamed" (concat $autoscalers $cnis $dependencies) | indent 6 | trim }}
  {{- end }}
  {{- if $everyNamespace }}
  # While one that fails closed is down, or the tunnel to it, daemongate's own pods cannot be created.
  - name: is-no-known-pod-webhook
    expression: >-
      !(request.namespace in ['kueue-system', 'kyverno', 'gatekeeper-system']) &&
      !('gatekeeper.sh/system' in object.metadata.?labels.orValue({})) &&
      !(object.metadata.?labels[?'app.kubernetes.io/component'].orValue('') == 'admission-controller') &&
      !{{ include "daemongate.isNamed" (list "kueue" "volcano-admission" "konnectivity-agent") | indent 6 | trim }}
  {{- end }}
  {{- if or $routing.daemonSets $routing.wholeCluster }}
  - name: is-no-other-cni
    expression: >-
      !(object.spec.?hostNetwork.orValue(false) && object.spec.?priorityClassName.orValue('') == 'system-node-critical')
  {{- else }}
  - name: is-no-daemonset-pod
    expression: "!object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet')"
  {{- end }}
{{- if $routing.wholeCluster }}
variables:
  - name: agentsDependOnIt
    expression: >-
      {{ include "daemongate.isNamed" $dependencies | indent 6 | trim }} ||
      !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet') && (
      request.namespace in {{ include "daemongate.systemNamespaces" $root | fromYamlArray | toJson }} ||
      object.spec.?priorityClassName.orValue('').startsWith('system-') ||
      ['control-plane', 'linkerd.io/control-plane-component'].exists(key, key in object.metadata.?labels.orValue({})) ||
      ['app.kubernetes.io/name', 'app.kubernetes.io/component', 'app', 'name'].exists(key,
        object.metadata.?labels[?key].orValue('').matches('(^|-)(operator|webhook)$')))
{{- end }}
mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: "[JSONPatch{op: 'add', path: '/spec/schedulerName', value: 'daemongate'}]"
  {{- if $routing.wholeCluster }}
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        !variables.agentsDependOnIt || 'daemongate.io/bootstrap' in object.metadata.?annotations.orValue({}) ? [] :
        has(object.metadata.annotations) ?
        [JSONPatch{op: 'add', path: '/metadata/annotations/daemongate.io~1bootstrap', value: 'true'}] :
        [JSONPatch{op: 'add', path: '/metadata/annotations', value: {'daemongate.io/bootstrap': 'true'}}]
  {{- end }}
{{- end }}

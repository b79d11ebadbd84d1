{{- $routing := .Values.routing }}
{{- $fallsBack := or $routing.wholeCluster (eq ($routing.whenDown | default "Wait") "DefaultScheduler") }}
{{- if $routing.enabled }}
{{- with include "daemongate.routingWarnings" . | trim }}
# {{ . }}
{{- end }}
{{- if eq $routing.engine "Kyverno" }}
{{- if $fallsBack }}
{{- fail "routing.wholeCluster and routing.whenDown=DefaultScheduler need routing.engine=MutatingAdmissionPolicy: a Kyverno policy takes no params to follow daemongate's replicas by, and is down whenever Kyverno is. With Kyverno, set routing.wholeCluster=false, routing.whenDown=Wait, routing.allNamespaces=true and routing.daemonSets=true. `kubectl daemongate init` prints values that work on this cluster, and says what they lack" }}
{{- end }}
apiVersion: policies.kyverno.io/v1
kind: MutatingPolicy
{{ include "daemongate.clusterMetadata" (list . "daemongate-routing") }}
spec:
  # Pods only. A schedulerName in a template would outlive this policy.
  autogen:
    podControllers: {controllers: []}
  {{- include "daemongate.routing" (list . "always") | nindent 2 }}
{{- else }}
{{- $api := "admissionregistration.k8s.io/v1" }}
{{- if semverCompare "<1.36-0" .Capabilities.KubeVersion.Version }}
{{- $api = "admissionregistration.k8s.io/v1beta1" }}
{{- if not (.Capabilities.APIVersions.Has (print $api "/MutatingAdmissionPolicy")) }}
{{- fail "routing needs a MutatingAdmissionPolicy, which before Kubernetes 1.36 is a beta API that this cluster has not turned on. `kubectl daemongate init` prints values that work here, and says what they lack: with Kyverno 1.17 or later, routing.engine=Kyverno and routing.allNamespaces=true in place of routing.wholeCluster; without it, routing.enabled=false, and schedulerName: daemongate in your workloads. If `helm template` only cannot see the cluster, give it --kube-version, or --api-versions admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" }}
{{- end }}
{{- end }}
{{- $scopes := dict "daemongate-routing" "always" }}
{{- if $fallsBack }}
{{- $scopes = dict "daemongate-routing" "whileReady" "daemongate-routing-wait" "waiting" }}
{{- end }}
{{- range $name, $scope := $scopes }}
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
{{ include "daemongate.clusterMetadata" (list $ $name) }}
spec:
  reinvocationPolicy: Never
  {{- if eq $scope "whileReady" }}
  paramKind: {apiVersion: v1, kind: Pod}
  {{- end }}
  {{- include "daemongate.routing" (list $ $scope) | nindent 2 }}
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
{{ include "daemongate.clusterMetadata" (list $ $name) }}
spec:
  policyName: {{ $name }}
  {{- if eq $scope "whileReady" }}
  paramRef:
    namespace: {{ $.Release.Namespace | quote }}
    selector:
      matchLabels:
        {{- include "daemongate.selector" $ | nindent 8 }}
    parameterNotFoundAction: Allow
  {{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- if and .Values.routing.enabled (eq .Values.routing.engine "Kyverno") }}
apiVersion: policies.kyverno.io/v1
kind: MutatingPolicy
{{ include "daemongate.clusterMetadata" (list . "daemongate-routing") }}
spec:
  # Pods only. A schedulerName in a template would outlive this policy.
  autogen:
    podControllers: {controllers: []}
  {{- include "daemongate.routing" . | nindent 2 }}
{{- else if .Values.routing.enabled }}
{{- if semverCompare "<1.36-0" .Capabilities.KubeVersion.Version }}
{{- fail "routing needs Kubernetes 1.36 or later for its MutatingAdmissionPolicy: on this cluster set routing.engine=Kyverno" }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
{{ include "daemongate.clusterMetadata" (list . "daemongate-routing") }}
spec:
  reinvocationPolicy: Never
  {{- include "daemongate.routing" . | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
{{ include "daemongate.clusterMetadata" (list . "daemongate-routing") }}
spec:
  policyName: daemongate-routing
{{- end }}

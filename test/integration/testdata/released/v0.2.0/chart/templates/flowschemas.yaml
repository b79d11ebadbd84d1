{{- if .Values.flowSchemas.enabled }}
# The built-in FlowSchemas favour the schedulers in kube-system only. These give ours the same levels.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
{{ include "daemongate.clusterMetadata" (list . "daemongate-leader-election") }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 210
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: daemongate, namespace: {{ .Release.Namespace | quote }}}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, update]
          namespaces: [{{ .Release.Namespace | quote }}]
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
{{ include "daemongate.clusterMetadata" (list . "daemongate") }}
spec:
  priorityLevelConfiguration: {name: workload-high}
  matchingPrecedence: 810
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: daemongate, namespace: {{ .Release.Namespace | quote }}}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {nonResourceURLs: ["*"], verbs: ["*"]}
{{- end }}

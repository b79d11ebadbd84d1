{{- if .Values.onlyScheduler }}
{{- if .Values.routing.enabled }}
{{- fail "onlyScheduler gets every pod by itself: set routing.enabled=false" }}
{{- end }}
{{- $roles := dict "daemongate" (list "get" "patch") "daemongate-controller" (list "get") }}
{{- range $name, $verbs := $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-status
  namespace: kube-system
  labels:
    {{- include "daemongate.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kube-scheduler-status], verbs: {{ toJson $verbs }}}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [daemongate-overrides], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kube-scheduler], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-status
  namespace: kube-system
  labels:
    {{- include "daemongate.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-status}
subjects:
  {{- if eq $name "daemongate" }}
  - {kind: User, name: "system:kube-scheduler", apiGroup: rbac.authorization.k8s.io}
  {{- else }}
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
  {{- end }}
{{- end }}
{{- end }}

# What `kubectl daemongate open` and `close` write. The ConfigMap is not in the chart, so that an upgrade or a sync leaves it alone.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: daemongate-operator
  namespace: {{ include "daemongate.leaseNamespace" $ }}
  labels:
    {{- include "daemongate.labelsOf" (list $ "daemongate-operator") | nindent 4 }}
rules:
  # A server-side apply that creates an object is authorized with its name. A plain create has none, and is refused.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [daemongate-overrides]
    verbs: [get, patch, create]
{{- with .Values.rbac.operators }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: daemongate-operator
  namespace: {{ include "daemongate.leaseNamespace" $ }}
  labels:
    {{- include "daemongate.labelsOf" (list $ "daemongate-operator") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: daemongate-operator}
subjects:
  {{- toYaml . | nindent 2 }}
{{- end }}

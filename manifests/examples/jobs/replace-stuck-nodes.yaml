# For an autoscaler other than Karpenter: deletes a node whose agent never came up, and that serves
# no pod. It takes one in each run, and no other until newer nodes have joined and all come up.
# It is off until you set an image and `suspend: false`. See docs/tasks/troubleshooting.md.
apiVersion: v1
kind: ServiceAccount
metadata: {name: replace-stuck-nodes, namespace: daemongate-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: daemongate-replace-stuck-nodes}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, delete]}
  - {apiGroups: [""], resources: [namespaces, persistentvolumeclaims, persistentvolumes, pods, services], verbs: [list]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [csidrivers, csinodes, storageclasses], verbs: [list]}
  # The only scheduler keeps its Lease, status and overrides in kube-system.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [daemongate, daemongate-overrides, daemongate-status, kube-scheduler-status], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [daemongate, kube-scheduler], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: daemongate-replace-stuck-nodes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: daemongate-replace-stuck-nodes}
subjects: [{kind: ServiceAccount, name: replace-stuck-nodes, namespace: daemongate-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: replace-stuck-nodes, namespace: daemongate-system}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [replace-stuck-nodes], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: replace-stuck-nodes, namespace: daemongate-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: replace-stuck-nodes}
subjects: [{kind: ServiceAccount, name: replace-stuck-nodes, namespace: daemongate-system}]
---
# The job writes the time of its last deletion here.
apiVersion: v1
kind: ConfigMap
metadata: {name: replace-stuck-nodes, namespace: daemongate-system}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: replace-stuck-nodes, namespace: daemongate-system}
spec:
  suspend: true
  schedule: "*/20 * * * *"
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 300
  jobTemplate:
    spec:
      # A retry could delete a second node.
      backoffLimit: 0
      activeDeadlineSeconds: 600
      template:
        spec:
          # The stock scheduler could put this pod on the stuck node.
          schedulerName: daemongate
          serviceAccountName: replace-stuck-nodes
          restartPolicy: Never
          securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
          containers:
            - name: replace
              # Any image with sh, kubectl and kubectl-daemongate, such as the Dockerfile's target "cli".
              image: daemongate-cli
              securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
              env:
                # Only nodes that something will replace: give a label of your autoscaled nodes.
                - {name: NODE_SELECTOR, value: example.com/autoscaled}
                # An agent's pod that is just being replaced can look stuck for a moment.
                - {name: CONFIRM_SECONDS, value: "60"}
              command: [sh, -euc]
              args:
                - |
                  # Exit status 1 means findings, and 2 an error.
                  status() { kubectl-daemongate status -o name "$@" || [ $? -eq 1 ]; }
                  record() { kubectl -n daemongate-system "$@"; }
                  # Lists the autoscaled nodes that were created at this time or later.
                  nodes_since() {
                    kubectl get nodes -l "$NODE_SELECTOR" -o go-template='{{range .items}}
                      {{- if and (not .metadata.deletionTimestamp) (ge .metadata.creationTimestamp "'"$1"'")}}node/{{.metadata.name}}{{"\n"}}{{end}}
                    {{- end}}'
                  }

                  before=$(status --replaceable)
                  [ -n "$before" ] || { echo "No stuck node is replaceable."; exit 0; }
                  sleep "$CONFIRM_SECONDS"
                  now=$(status --replaceable)
                  autoscaled=$(nodes_since 0)
                  node=$(echo "$now" | grep -Fx "$before" | grep -Fx "${autoscaled:-none}" | head -n 1)
                  [ -n "$node" ] || { echo "No stuck node is replaceable."; exit 0; }

                  last=$(record get configmap replace-stuck-nodes -o jsonpath='{.data.last}')
                  if [ -n "$last" ]; then
                    newer=$(nodes_since "$last")
                    waiting=$(status)
                    if [ -z "$newer" ] || echo "$newer" | grep -Fxq "${waiting:-none}"; then
                      echo "$node is stuck, but the deletion at $last has not been followed by new nodes that all came up."
                      exit 1
                    fi
                  fi
                  record patch configmap replace-stuck-nodes -p "{\"data\": {\"last\": \"$(date -u +%Y-%m-%dT%H:%M:%SZ)\"}}"
                  # Put your cloud's command here, if deleting the Node does not end the machine.
                  kubectl delete --wait=false "$node"

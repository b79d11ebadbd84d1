# Deletes stuck nodes, so that Karpenter replaces them: one in each run, three an hour.
# When many are stuck at once the agent is at fault, not the nodes, and it does nothing.
# It is off until you set an image and `suspend: false`. See docs/cli.md.
apiVersion: v1
kind: ServiceAccount
metadata: {name: replace-stuck-nodes, namespace: daemongate-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: daemongate-replace-stuck-nodes}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, delete]}
  - {apiGroups: [""], resources: [namespaces, persistentvolumeclaims, persistentvolumes, pods], verbs: [list]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes, storageclasses], verbs: [list]}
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
  - {apiGroups: [""], resources: [configmaps], resourceNames: [daemongate], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: replace-stuck-nodes, namespace: daemongate-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: replace-stuck-nodes}
subjects: [{kind: ServiceAccount, name: replace-stuck-nodes, namespace: daemongate-system}]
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
                - {name: TOO_MANY, value: "4"}
                # Only nodes that something will replace.
                - {name: NODE_SELECTOR, value: karpenter.sh/nodepool}
                # An agent's pod that is just being replaced can look stuck for a moment.
                - {name: CONFIRM_SECONDS, value: "60"}
              command: [sh, -euc]
              args:
                - |
                  # Exit status 1 means findings, and 2 an error.
                  stuck() { kubectl-daemongate status --stuck -o name || [ $? -eq 1 ]; }

                  before=$(stuck)
                  [ -n "$before" ] || { echo "No node is stuck."; exit 0; }
                  sleep "$CONFIRM_SECONDS"
                  now=$(stuck)
                  if [ "$(echo "$now" | wc -l)" -ge "$TOO_MANY" ]; then
                    echo "Too many nodes are stuck; replacing them would not help."
                    exit 0
                  fi

                  replaceable=$(kubectl get nodes -l "$NODE_SELECTOR" \
                    -o go-template='{{range .items}}{{if not .metadata.deletionTimestamp}}node/{{.metadata.name}}{{"\n"}}{{end}}{{end}}')
                  echo "$now" | grep -Fx "$before" | grep -Fx "${replaceable:-none}" | head -n 1 | xargs -r kubectl delete --wait=false

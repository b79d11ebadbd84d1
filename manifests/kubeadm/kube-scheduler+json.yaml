# A kubeadm patch that runs daemongate in kube-scheduler's static pod; see docs/tasks/only-scheduler.md.
# The flags that kubeadm gives kube-scheduler stay.
- op: replace
  path: /spec/containers/0/image
  value: registry.example.com/daemongate:v0.3.0 # Name your own image.
- op: replace
  path: /spec/containers/0/command/0
  value: /daemongate-scheduler
- op: add
  path: /spec/containers/0/command/-
  value: --config=/etc/kubernetes/daemongate.yaml
# Only root may read scheduler.conf, and the image's user is another.
- op: add
  path: /spec/containers/0/securityContext
  value: {runAsUser: 0, allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
- op: add
  path: /spec/containers/0/volumeMounts/-
  value: {name: daemongate, mountPath: /etc/kubernetes/daemongate.yaml, readOnly: true}
- op: add
  path: /spec/volumes/-
  value: {name: daemongate, hostPath: {path: /etc/kubernetes/daemongate.yaml, type: File}}

image:
  # No image is published: push your own with `make push`.
  repository: daemongate
  # Default: the chart's appVersion.
  tag: ""
  # Replaces the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The args of the AgentReadiness plugin; see docs/configuration.md. With no
# agents, the presets are detected.
args: {}

# For the profile "daemongate", as in a KubeSchedulerConfiguration.
# AgentReadiness is added to multiPoint, last.
plugins: {}
extraPluginConfig: []
extraProfiles: []
# Further flags of kube-scheduler, such as --v=2.
extraFlags: []

leaderElection:
  leaseDuration: 15s
  renewDeadline: 10s
  retryPeriod: 2s

# One request releases one pod, so this limit is the ceiling on release speed.
clientConnection:
  qps: 1000
  burst: 2000

replicas: 2
priorityClassName: system-cluster-critical
# See docs/performance.md for what these hold. There is no memory limit: a
# scheduler that is killed for its cache size cannot start again.
resources:
  requests:
    cpu: 200m
    memory: 1280Mi
podAnnotations: {}
podLabels: {}
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists}
# Replaces the default, which prefers separate nodes that Karpenter does not manage.
# Cluster Autoscaler marks its nodes with no label: name a fixed pool here.
affinity: {}

namespace:
  # For `helm template`. With `helm install`, use --create-namespace.
  create: false

rbac:
  # For further plugins.
  extraRules: []

flowSchemas:
  enabled: true

# Sets schedulerName on new pods; see docs/install.md.
routing:
  enabled: false
  # MutatingAdmissionPolicy needs Kubernetes 1.36. Before that, use Kyverno (1.17 or later).
  engine: MutatingAdmissionPolicy
  # By default only namespaces labelled daemongate.io/enabled=true are routed.
  # With this, all are but excludeNamespaces and those labelled "false".
  allNamespaces: false
  excludeNamespaces: [kube-system, calico-system, tigera-operator, istio-system, linkerd, linkerd-cni, karpenter, kyverno]
  daemonSets: false

# Each needs the Prometheus Operator's CRDs, or Grafana's dashboard sidecar.
monitoring:
  serviceMonitor:
    enabled: false
    labels: {}
  rules:
    enabled: false
    labels: {}
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

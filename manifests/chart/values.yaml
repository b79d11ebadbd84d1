# GKE, OpenShift or Other. Default: detected from the cluster's version and API groups.
platform: ""
# On every object and pod, and in no selector.
commonLabels: {}

image:
  # In a clone this names no published image: push your own with `make push`.
  repository: daemongate
  # Default: the chart's appVersion.
  tag: ""
  # Replaces the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# daemongate runs in kube-scheduler's place, as a static pod; see docs/tasks/only-scheduler.md.
# The chart then has its configuration and rights, and no Deployment of it.
onlyScheduler: false

# The args of the AgentReadiness plugin; see docs/reference/configuration.md. The presets are
# detected, also beside a list of agents.
args: {}
# Before each upgrade a Job checks the new configuration, and fails the upgrade if that is bad.
upgradeCheck: true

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
# See docs/reference/performance.md for what these hold. There is no memory limit: a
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
# Further environment variables, as in a container.
env: []
# Each is merged over the default, which meets the restricted Pod Security profile.
podSecurityContext: {}
securityContext: {}

# Lets the pods start before the CNI. Each replica then needs a node of its own.
hostNetwork: false
# With hostNetwork the default is Default, the node's resolver.
dnsPolicy: ""
# For probes and metrics. With hostNetwork, change it if the pods can run beside kube-scheduler, which has this port too.
port: 10259

namespace:
  # For `helm template`. With `helm install`, use --create-namespace.
  create: false

rbac:
  # For further plugins.
  extraRules: []
  # Subjects who may read what `kubectl daemongate` needs, such as {kind: Group, name: on-call}.
  viewers: []
  # Subjects who may also run `kubectl daemongate open` and `close`. They are viewers too.
  operators: []
  # Subjects who may scrape the scheduler, such as {kind: ServiceAccount, name: prometheus, namespace: monitoring}.
  metricsReaders: []

flowSchemas:
  enabled: true

# Sets schedulerName on new pods; see docs/reference/routing.md.
routing:
  enabled: false
  # Before Kubernetes 1.36, MutatingAdmissionPolicy needs its beta API on. `kubectl daemongate init` prints values that work without it.
  engine: MutatingAdmissionPolicy
  # By default only namespaces labelled daemongate.io/enabled=true are routed.
  # With this, all are but excludeNamespaces and those labelled "false".
  allNamespaces: false
  # Setting this list replaces it. To add to it, use the next.
  excludeNamespaces: [kube-system, calico-system, tigera-operator, istio-system, linkerd, linkerd-cni, karpenter, kyverno]
  # Never routed, whatever else is set.
  extraExcludeNamespaces: []
  # Routes the pods of DaemonSets too.
  daemonSets: false
  # DefaultScheduler routes pods only while a replica is Ready. A namespace
  # labelled daemongate.io/when-down=wait is routed all the same.
  whenDown: Wait
  # Routes every namespace, DaemonSets and critical pods too, and implies whenDown: DefaultScheduler.
  wholeCluster: false

# daemongate-controller does the work of the next three. Each does nothing where it is not needed.

# See docs/tasks/cluster-autoscaler.md.
clusterAutoscaler:
  # A node whose agents are not ready looks full to Cluster Autoscaler.
  placeholders: true

# See docs/tasks/karpenter.md.
karpenter:
  # Karpenter cannot drain pods towards a node whose agents are not ready.
  brake: true
  # The NodeClaim of a new node whose agent never came up is deleted, within limits.
  replaceStuckNodes: false
  # replaceStuckNodes only writes events, and gets no right to delete.
  dryRun: false

# See docs/tasks/repair.md.
repair:
  # Pods that came back from a reboot ahead of an agent with `repair` are evicted, within limits.
  enabled: false
  # Such pods get an event. The controller reports them whenever it runs, so this matters only if all else is off.
  report: true

prepull:
  # Images are pulled on a warming node while its pods wait; see docs/tasks/prepull.md.
  enabled: false

# Its pods have the scheduler's placement, labels, env, security contexts and network.
controller:
  replicas: 2
  port: 8080
  resources:
    requests:
      cpu: 50m
      memory: 1Gi

monitoring:
  # Headless Services for the metrics, for a scraper without the Prometheus Operator.
  service:
    enabled: false
    annotations: {}
    controllerAnnotations: {}
  # Each of the rest needs the Prometheus Operator's CRDs, or Grafana's dashboard sidecar.
  serviceMonitor:
    # Also creates the ServiceAccount daemongate-scraper, and a Secret with its token.
    enabled: false
    labels: {}
  rules:
    enabled: false
    labels: {}
    # Your copy of docs/tasks/troubleshooting.md. Each alert's runbook_url is this, "#" and its name in lower case.
    # Default: that page in github.com/daemongate/daemongate.
    runbookURL: ""
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

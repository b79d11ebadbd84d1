# Chart values for daemongate-scheduler-sig: gangs, elastic quotas and packing beside the gate.
# Install the PodGroup and ElasticQuota CRDs of sigs.k8s.io/scheduler-plugins first.
plugins:
  multiPoint:
    enabled: [{name: Coscheduling}, {name: CapacityScheduling}, {name: NodeResourcesAllocatable}]
    disabled: [{name: PrioritySort}, {name: DefaultPreemption}]
extraPluginConfig:
  - name: Coscheduling
    args: {permitWaitingTimeSeconds: 60}
rbac:
  extraRules:
    - apiGroups: [scheduling.x-k8s.io]
      resources: [podgroups, elasticquotas]
      verbs: [get, list, watch]

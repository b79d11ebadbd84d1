# Karpenter with no start-up taints; see docs/tasks/karpenter.md.
routing:
  enabled: true
  wholeCluster: true
karpenter:
  replaceStuckNodes: true

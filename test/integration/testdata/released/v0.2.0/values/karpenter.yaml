# Karpenter with no start-up taints; see docs/karpenter.md.
routing:
  enabled: true
  wholeCluster: true
karpenter:
  brake: true
  replaceStuckNodes: true

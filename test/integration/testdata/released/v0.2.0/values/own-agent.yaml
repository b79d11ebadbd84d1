# Complete chart values for an agent of your own; see docs/recipes.md.
# The agent is the DaemonSet platform/node-tuner. It takes the place of the start-up taint example.com/not-tuned.
image:
  repository: registry.example.com/daemongate
args:
  # A list of agents turns detection off. This keeps the CNI and the other known agents.
  detect: true
  # Without this, a DaemonSet that does not tolerate the taint looks as if it never runs on a new node.
  ignoreTaints: [example.com/not-tuned]
  agents:
    - name: node-tuner
      daemonSets:
        - {namespace: platform, name: node-tuner}
      # Which pods wait. Leave it out for every pod.
      pods:
        namespaceSelector:
          matchLabels: {example.com/tuned: "true"}
      # Keep those pods off nodes where the DaemonSet does not run.
      nodes: All
      # For a DaemonSet with no readiness probe: how long its work takes.
      minReady: 5s
      # Report a node on which it is unready for this long.
      stuckAfter: 3m
routing:
  enabled: true
  wholeCluster: true

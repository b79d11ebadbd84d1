# For a cluster that runs daemongate-controller. Each alert has an entry of the same name in docs/tasks/troubleshooting.md.
groups:
  - name: daemongate-controller
    rules:
      - alert: DaemongateReplacingHalted
        expr: max by (nodepool) (daemongate_controller_replacing_halted) == 1
        labels: {severity: critical}
        annotations:
          summary: "Replacing stuck nodes has not helped in NodePool {{ $labels.nodepool }}, and has stopped."

      - alert: DaemongateKarpenterBraked
        expr: max(daemongate_controller_longest_brake_seconds) > 1800
        labels: {severity: warning}
        annotations:
          summary: "An agent has held Karpenter back for {{ $value | humanizeDuration }}, so some nodes are neither drifted nor consolidated."

      - alert: DaemongatePlaceholdersHalted
        expr: max by (nodegroup) (daemongate_controller_placeholders_halted) == 1
        labels: {severity: critical}
        annotations:
          summary: "New nodes of group {{ $labels.nodegroup }} are stuck too, so Cluster Autoscaler adds no more for the pods that wait."

      - alert: DaemongatePlaceholdersFailing
        expr: max(daemongate_controller_placeholder_nodes{decision="Error"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} placeholder(s) cannot be written, so Cluster Autoscaler may drain pods towards a closed node."

      - alert: DaemongatePodsMissedAgent
        expr: sum by (agent, decision) (daemongate_controller_reboot_victims) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pod(s) came back from a reboot ahead of agent {{ $labels.agent }}, and are still there ({{ $labels.decision }})."

      - alert: DaemongateControllerDown
        expr: absent(leader_election_master_status{name="daemongate-controller"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of daemongate-controller leads. Karpenter and Cluster Autoscaler may drain pods towards a closed node.

# For a cluster that runs daemongate-controller. Each alert has an entry of the same name in docs/tasks/troubleshooting.md.
# The chart replaces the page in each runbook_url with monitoring.rules.runbookURL.
groups:
  - name: daemongate-controller
    rules:
      - alert: DaemongateReplacingHalted
        expr: max by (nodepool) (daemongate_controller_replacing_halted) == 1
        labels: {severity: critical}
        annotations:
          summary: "Replacing stuck nodes has not helped in NodePool {{ $labels.nodepool }}, and has stopped."
          runbook_url: "https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongatereplacinghalted"

      - alert: DaemongateKarpenterBraked
        expr: max(daemongate_controller_longest_brake_seconds) > 1800
        labels: {severity: warning}
        annotations:
          summary: "An agent has held Karpenter back for {{ $value | humanizeDuration }}, so some nodes are neither drifted nor consolidated."
          runbook_url: "https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongatekarpenterbraked"

      - alert: DaemongatePlaceholdersHalted
        expr: max by (nodegroup) (daemongate_controller_placeholders_halted) == 1
        labels: {severity: critical}
        annotations:
          summary: "New nodes of group {{ $labels.nodegroup }} are stuck too, so Cluster Autoscaler adds no more for the pods that wait."
          runbook_url: "https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongateplaceholdershalted"

      - alert: DaemongatePlaceholdersFailing
        expr: max(daemongate_controller_placeholder_nodes{decision="Error"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} placeholder(s) cannot be written, so Cluster Autoscaler may drain pods towards a closed node."
          runbook_url: "https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongateplaceholdersfailing"

      - alert: DaemongatePodsMissedAgent
        expr: sum by (agent, decision) (daemongate_controller_reboot_victims) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pod(s) came back from a reboot ahead of agent {{ $labels.agent }}, and are still there ({{ $labels.decision }})."
          runbook_url: "https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongatepodsmissedagent"

      - alert: DaemongateControllerDown
        expr: absent(leader_election_master_status{name="daemongate-controller"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of daemongate-controller leads. Karpenter and Cluster Autoscaler may drain pods towards a closed node.
          runbook_url: "https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongatecontrollerdown"

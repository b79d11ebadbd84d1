# For a cluster that runs daemongate-controller. Each alert has an entry of the same name in docs/operations.md.
groups:
  - name: daemongate-controller
    rules:
      - alert: DaemongateReplacingHalted
        expr: max by (nodepool) (daemongate_controller_replacing_halted) == 1
        labels: {severity: critical}
        annotations:
          summary: "Replacing stuck nodes has not helped in NodePool {{ $labels.nodepool }}, and has stopped."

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
          summary: No replica of daemongate-controller leads. While none is Ready, Karpenter is not braked.

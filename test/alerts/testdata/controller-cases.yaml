rule_files: [../../../manifests/chart/files/controller-alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a failover
    interval: 1m
    input_series:
      - {series: 'leader_election_master_status{name="daemongate-controller",pod="a"}', values: 1x5 0x20}
      - {series: 'leader_election_master_status{name="daemongate-controller",pod="b"}', values: 0x6 1x19}
      - {series: 'daemongate_controller_reboot_victims{agent="istio-cni",decision="Waiting"}', values: 9 4 stale}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[25m])', eval_time: 25m, exp_samples: []}

  - name: a pool halts, and then nobody leads
    interval: 1m
    input_series:
      - {series: 'daemongate_controller_replacing_halted{nodepool="default"}', values: 1x3}
      - {series: 'leader_election_master_status{name="daemongate-controller"}', values: 1x3 0x10}
      - {series: 'daemongate_controller_reboot_victims{agent="istio-cni",decision="BlockedByBudget"}', values: 2x15}
    alert_rule_test:
      - alertname: DaemongatePodsMissedAgent
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, agent: istio-cni, decision: BlockedByBudget}
            exp_annotations:
              summary: "2 pod(s) came back from a reboot ahead of agent istio-cni, and are still there (BlockedByBudget)."
              runbook_url: https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongatepodsmissedagent
      - alertname: DaemongateReplacingHalted
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, nodepool: default}
            exp_annotations:
              summary: "Replacing stuck nodes has not helped in NodePool default, and has stopped."
              runbook_url: https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongatereplacinghalted
      - alertname: DaemongateControllerDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No replica of daemongate-controller leads. Karpenter and Cluster Autoscaler may drain pods towards a closed node."
              runbook_url: https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongatecontrollerdown

  - name: an autoscaler is held back
    interval: 1m
    input_series:
      - {series: 'leader_election_master_status{name="daemongate-controller"}', values: 1x40}
      - {series: 'daemongate_controller_longest_brake_seconds', values: 0+60x40}
      - {series: 'daemongate_controller_placeholders_halted{nodegroup="spot"}', values: 1x3}
      - {series: 'daemongate_controller_placeholder_nodes{decision="Error"}', values: 2x10}
    alert_rule_test:
      - {alertname: DaemongateKarpenterBraked, eval_time: 30m, exp_alerts: []}
      - alertname: DaemongateKarpenterBraked
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "An agent has held Karpenter back for 31m 0s, so some nodes are neither drifted nor consolidated."
              runbook_url: https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongatekarpenterbraked
      - alertname: DaemongatePlaceholdersHalted
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, nodegroup: spot}
            exp_annotations:
              summary: "New nodes of group spot are stuck too, so Cluster Autoscaler adds no more for the pods that wait."
              runbook_url: https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongateplaceholdershalted
      - alertname: DaemongatePlaceholdersFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "2 placeholder(s) cannot be written, so Cluster Autoscaler may drain pods towards a closed node."
              runbook_url: https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongateplaceholdersfailing

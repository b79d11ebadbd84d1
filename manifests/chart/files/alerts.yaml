# Each alert has an entry of the same name in docs/tasks/troubleshooting.md.
groups:
  - name: daemongate
    rules:
      - alert: DaemongateNodeStuck
        # These guesses matter only to the pods that wait for them, which DaemongatePodsBlocked covers.
        expr: max by (agent) (daemongate_nodes{state="stuck",agent!~"security-profile|host-path|local-endpoint|device-plugin"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Agent {{ $labels.agent }} is stuck on {{ $value }} node(s). Unless it fails open, the pods that fit them are stranded."

      - alert: DaemongateManyNodesClosed
        expr: |
          sum by (agent) (daemongate_nodes{state=~"warming|stuck",agent!~"security-profile|host-path|local-endpoint|device-plugin"})
            / sum by (agent) (daemongate_nodes) >= 0.2
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Agent {{ $labels.agent }} is not ready on {{ $value | humanizePercentage }} of the nodes."

      - alert: DaemongateAgentMissing
        expr: max by (agent) (daemongate_agent_missing) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Agent {{ $labels.agent }} matches no DaemonSet, so every pod that needs it waits."

      - alert: DaemongatePodsBlocked
        expr: sum by (agent, reason) (daemongate_waiting_pods{reason=~"stuck|does_not_run|bad_annotation"} or daemongate_waiting_pods{reason="missing",agent="(annotation)"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pod(s) wait for agent {{ $labels.agent }} ({{ $labels.reason }}), and time alone will not end that."

      - alert: DaemongateFailingOpen
        expr: sum by (agent, reason) (increase(daemongate_unready_binds_total{reason=~"fail_open|node_age|after_startup|stand_in"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Pods were bound without agent {{ $labels.agent }} ({{ $labels.reason }})."

      - alert: DaemongateConfigurationRejected
        expr: max(daemongate_configuration_rejected) == 1
        labels: {severity: warning}
        annotations:
          summary: daemongate has refused the configuration in its ConfigMap, and runs with the last one that it accepted.

      - alert: DaemongateNoLeader
        expr: sum(leader_election_master_status{name="daemongate"}) < 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of daemongate leads, so its pods stay Pending.

      - alert: DaemongateNoMetrics
        expr: absent(leader_election_master_status{name="daemongate"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of daemongate is being scraped. If it is down, its pods stay Pending.

# Each alert has an entry of the same name in docs/tasks/troubleshooting.md.
# The chart replaces the page in each runbook_url with monitoring.rules.runbookURL.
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
          runbook_url: "https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongatenodestuck"

      - alert: DaemongateManyNodesClosed
        # A warming node is still within its agent's stuckAfter, so it alone is no reason to page. But an agent that
        # is ready between crashes never turns stuck: hence the last clause, for several nodes over a long time.
        expr: |
          sum by (agent) (daemongate_nodes{state=~"warming|stuck",agent!~"security-profile|host-path|local-endpoint|device-plugin"})
            / sum by (agent) (daemongate_nodes) >= 0.2
          and (
            sum by (agent) (daemongate_nodes{state="stuck"}) / sum by (agent) (daemongate_nodes) >= 0.2
            or count_over_time((
              (sum by (agent) (daemongate_nodes{state=~"warming|stuck"}) > 1) / sum by (agent) (daemongate_nodes) >= 0.2
            )[30m:1m]) >= 25
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Agent {{ $labels.agent }} is not ready on {{ $value | humanizePercentage }} of the nodes."
          runbook_url: "https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongatemanynodesclosed"

      - alert: DaemongateAgentMissing
        expr: max by (agent) (daemongate_agent_missing) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Agent {{ $labels.agent }} matches no DaemonSet, so every pod that needs it waits."
          runbook_url: "https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongateagentmissing"

      - alert: DaemongatePodsBlocked
        expr: sum by (agent, reason) (daemongate_waiting_pods{reason=~"stuck|does_not_run|bad_annotation"} or daemongate_waiting_pods{reason="missing",agent="(annotation)"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pod(s) wait for agent {{ $labels.agent }} ({{ $labels.reason }}), and time alone will not end that."
          runbook_url: "https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongatepodsblocked"

      - alert: DaemongatePodsWaitForRoom
        # Three times the default of daemonSetRoom, whose timer can restart while a node starts.
        expr: sum by (reason) (daemongate_waiting_pods{reason=~"kept_room|in_line|other_scheduler"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "For 15 minutes, pods have waited for room that is kept for others ({{ $labels.reason }})."
          runbook_url: "https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongatepodswaitforroom"

      - alert: DaemongateFailingOpen
        # A series is born with its first bind, which increase() misses. So one also counts if it is new, or differs from
        # its last sample before these ten minutes. Looking back an hour keeps a gap in the scrapes from making it look new.
        expr: |
          sum by (agent, reason) (
            increase(daemongate_unready_binds_total{reason=~"fail_open|node_age|after_startup|stand_in"}[10m]) > 0
            or last_over_time(daemongate_unready_binds_total{reason=~"fail_open|node_age|after_startup|stand_in"}[10m]) > 0
              unless last_over_time(daemongate_unready_binds_total{reason=~"fail_open|node_age|after_startup|stand_in"}[10m])
                == last_over_time(daemongate_unready_binds_total{reason=~"fail_open|node_age|after_startup|stand_in"}[1h] offset 10m)
          )
        labels: {severity: warning}
        annotations:
          summary: "Pods were bound without agent {{ $labels.agent }} ({{ $labels.reason }})."
          runbook_url: "https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongatefailingopen"

      - alert: DaemongateOverrideInForce
        # The binds give away an override that began and ended between two scrapes.
        expr: |
          max by (agent) (daemongate_overrides) > 0
          or sum by (agent) (
            increase(daemongate_unready_binds_total{reason="override"}[10m]) > 0
            or last_over_time(daemongate_unready_binds_total{reason="override"}[10m]) > 0
              unless last_over_time(daemongate_unready_binds_total{reason="override"}[10m])
                == last_over_time(daemongate_unready_binds_total{reason="override"}[1h] offset 10m)
          ) unless on () max_over_time(daemongate_overrides[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "An override lets pods be bound without agent {{ $labels.agent }}."
          runbook_url: "https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongateoverrideinforce"

      - alert: DaemongateOverrideInvalid
        expr: max(daemongate_invalid_overrides) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} override(s) in the ConfigMap daemongate-overrides are invalid, and open no node."
          runbook_url: "https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongateoverrideinvalid"

      - alert: DaemongateUngatedBinds
        # Only info: this is normal where only some namespaces are routed.
        expr: |
          sum by (agent) (
            increase(daemongate_ungated_binds_total[10m]) > 0
            or last_over_time(daemongate_ungated_binds_total[10m]) > 0
              unless last_over_time(daemongate_ungated_binds_total[10m])
                == last_over_time(daemongate_ungated_binds_total[1h] offset 10m)
          )
        labels: {severity: info}
        annotations:
          summary: "Another scheduler bound pods to nodes where agent {{ $labels.agent }} was not ready."
          runbook_url: "https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongateungatedbinds"

      - alert: DaemongateConfigurationRejected
        expr: max(daemongate_configuration_rejected) == 1
        labels: {severity: warning}
        annotations:
          summary: daemongate has refused the configuration in its ConfigMap, and runs with the last one that it accepted.
          runbook_url: "https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongateconfigurationrejected"

      - alert: DaemongateNoLeader
        expr: sum(leader_election_master_status{name="daemongate"}) < 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of daemongate leads, so its pods stay Pending.
          runbook_url: "https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongatenoleader"

      - alert: DaemongateNoMetrics
        expr: absent(leader_election_master_status{name="daemongate"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of daemongate is being scraped. If it is down, its pods stay Pending.
          runbook_url: "https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongatenometrics"

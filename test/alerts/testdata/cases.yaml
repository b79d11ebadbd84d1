rule_files: [../../../manifests/chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy cluster, with a scale-up that passes and Audit mode reporting
    interval: 1m
    input_series:
      - {series: 'daemongate_nodes{agent="cni",state="ready"}', values: 10x5 20x20}
      - {series: 'daemongate_nodes{agent="cni",state="warming"}', values: 10x5 0x20}
      - {series: 'daemongate_nodes{agent="cni",state="stuck"}', values: 0x26}
      - {series: 'daemongate_agent_missing{agent="cni"}', values: 0x26}
      - {series: 'daemongate_waiting_pods{agent="cni",reason="warming"}', values: 40x26}
      - {series: 'daemongate_waiting_pods{agent="gpu",reason="does_not_run"}', values: 2x2 0x23}
      - {series: 'daemongate_unready_binds_total{agent="cni",reason="audit"}', values: 0+5x26}
      - {series: 'daemongate_unready_binds_total{agent="cni",reason="fail_open"}', values: 0x26}
      - {series: 'leader_election_master_status{name="daemongate",pod="a"}', values: 1x5 0x20}
      - {series: 'leader_election_master_status{name="daemongate",pod="b"}', values: 0x6 1x19}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[25m])', eval_time: 25m, exp_samples: []}

  - name: one node in five is stuck, and pods fail open
    interval: 1m
    input_series:
      - {series: 'daemongate_nodes{agent="cni",state="ready"}', values: 4x20}
      - {series: 'daemongate_nodes{agent="cni",state="warming"}', values: 0x20}
      - {series: 'daemongate_nodes{agent="cni",state="stuck"}', values: 1x20}
      - {series: 'daemongate_nodes{agent="disk",state="ready"}', values: 5x20}
      - {series: 'daemongate_nodes{agent="disk",state="warming"}', values: 1x20}
      - {series: 'daemongate_unready_binds_total{agent="cni",reason="fail_open"}', values: 0x10 1x10}
      - {series: 'daemongate_waiting_pods{agent="(annotation)",reason="does_not_run"}', values: 3x20}
    alert_rule_test:
      - alertname: DaemongatePodsBlocked
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, agent: (annotation), reason: does_not_run}
            exp_annotations:
              summary: "3 pod(s) wait for agent (annotation) (does_not_run), and time alone will not end that."
              runbook_url: https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongatepodsblocked
      - alertname: DaemongateNodeStuck
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, agent: cni}
            exp_annotations:
              summary: "Agent cni is stuck on 1 node(s). Unless it fails open, the pods that fit them are stranded."
              runbook_url: https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongatenodestuck
      - alertname: DaemongateManyNodesClosed
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, agent: cni}
            exp_annotations:
              summary: Agent cni is not ready on 20% of the nodes.
              runbook_url: https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongatemanynodesclosed
      - alertname: DaemongateFailingOpen
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, agent: cni, reason: fail_open}
            exp_annotations:
              summary: Pods were bound without agent cni (fail_open).
              runbook_url: https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongatefailingopen

  - name: an agent is missing, no replica leads, and then none is scraped
    interval: 1m
    input_series:
      - {series: 'daemongate_agent_missing{agent="cni"}', values: 1x5}
      - {series: 'leader_election_master_status{name="daemongate"}', values: 0x5 stale}
      - {series: 'leader_election_master_status{name="kube-scheduler"}', values: 1x20}
    alert_rule_test:
      - alertname: DaemongateAgentMissing
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, agent: cni}
            exp_annotations:
              summary: "Agent cni matches no DaemonSet, so every pod that needs it waits."
              runbook_url: https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongateagentmissing
      - alertname: DaemongateNoLeader
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No replica of daemongate leads, so its pods stay Pending."
              runbook_url: https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongatenoleader
      - alertname: DaemongateNoMetrics
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, name: daemongate}
            exp_annotations:
              summary: "No replica of daemongate is being scraped. If it is down, its pods stay Pending."
              runbook_url: https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongatenometrics

  - name: a new replica has refused its configuration
    interval: 1m
    input_series:
      - {series: 'daemongate_configuration_rejected{pod="old"}', values: 0x5}
      - {series: 'daemongate_configuration_rejected{pod="new"}', values: _ _ 1x3}
    alert_rule_test:
      - {alertname: DaemongateConfigurationRejected, eval_time: 1m, exp_alerts: []}
      - alertname: DaemongateConfigurationRejected
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "daemongate has refused the configuration in its ConfigMap, and runs with the last one that it accepted."
              runbook_url: https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongateconfigurationrejected

  - name: healthy GPU nodes take long to start
    interval: 1m
    input_series:
      - {series: 'daemongate_nodes{agent="one",state="ready"}', values: 0x45}
      - {series: 'daemongate_nodes{agent="one",state="warming"}', values: 1x45}
      - {series: 'daemongate_nodes{agent="pool",state="ready"}', values: 0x14 8x30}
      - {series: 'daemongate_nodes{agent="pool",state="warming"}', values: 8x14 0x30}
    alert_rule_test:
      - {alertname: DaemongateManyNodesClosed, eval_time: 14m, exp_alerts: []}
      - {alertname: DaemongateManyNodesClosed, eval_time: 45m, exp_alerts: []}

  - name: the only GPU node turns stuck
    interval: 1m
    input_series:
      - {series: 'daemongate_nodes{agent="gpu",state="warming"}', values: 1x14 0x10}
      - {series: 'daemongate_nodes{agent="gpu",state="stuck"}', values: 0x14 1x10}
    alert_rule_test:
      - {alertname: DaemongateManyNodesClosed, eval_time: 19m, exp_alerts: []}
      - alertname: DaemongateManyNodesClosed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, agent: gpu}
            exp_annotations:
              summary: "Agent gpu is not ready on 100% of the nodes."
              runbook_url: https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongatemanynodesclosed

  - name: an agent is ready between crashes, and so never stuck
    interval: 1m
    input_series:
      - {series: 'daemongate_nodes{agent="cni",state="ready"}', values: 5x35}
      - {series: 'daemongate_nodes{agent="cni",state="warming"}', values: 5x35}
    alert_rule_test:
      - {alertname: DaemongateManyNodesClosed, eval_time: 25m, exp_alerts: []}
      - alertname: DaemongateManyNodesClosed
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: critical, agent: cni}
            exp_annotations:
              summary: "Agent cni is not ready on 50% of the nodes."
              runbook_url: https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongatemanynodesclosed

  - name: a new leader binds before its first scrape
    interval: 1m
    input_series:
      - {series: 'daemongate_unready_binds_total{agent="cni",reason="fail_open",pod="a"}', values: 4x30 stale}
      - {series: 'daemongate_unready_binds_total{agent="cni",reason="fail_open",pod="b"}', values: _x32 4x20}
    alert_rule_test:
      - {alertname: DaemongateFailingOpen, eval_time: 31m, exp_alerts: []}
      - alertname: DaemongateFailingOpen
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning, agent: cni, reason: fail_open}
            exp_annotations:
              summary: "Pods were bound without agent cni (fail_open)."
              runbook_url: https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongatefailingopen
      - alertname: DaemongateFailingOpen
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, agent: cni, reason: fail_open}
            exp_annotations:
              summary: "Pods were bound without agent cni (fail_open)."
              runbook_url: https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongatefailingopen
      - {alertname: DaemongateFailingOpen, eval_time: 43m, exp_alerts: []}

  - name: a gap in the scrapes is no bind
    interval: 1m
    input_series:
      - {series: 'daemongate_unready_binds_total{agent="cni",reason="fail_open",pod="a"}', values: 4x20 stale _x14 4x20}
    alert_rule_test:
      - {alertname: DaemongateFailingOpen, eval_time: 36m, exp_alerts: []}
      - {alertname: DaemongateFailingOpen, eval_time: 42m, exp_alerts: []}

  - name: a restarted replica leads again, and binds fewer pods than before
    interval: 1m
    input_series:
      - {series: 'daemongate_unready_binds_total{agent="cni",reason="fail_open",pod="a"}', values: 4x20 stale _x14 1x20}
    alert_rule_test:
      - alertname: DaemongateFailingOpen
        eval_time: 36m
        exp_alerts:
          - exp_labels: {severity: warning, agent: cni, reason: fail_open}
            exp_annotations:
              summary: "Pods were bound without agent cni (fail_open)."
              runbook_url: https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongatefailingopen
      - {alertname: DaemongateFailingOpen, eval_time: 47m, exp_alerts: []}

  - name: an override is set, used and closed
    interval: 1m
    input_series:
      - {series: 'daemongate_overrides{agent="*"}', values: _ _ 1x5 stale}
      - {series: 'daemongate_unready_binds_total{agent="cni",reason="override",pod="a"}', values: _x3 1+1x5 7x25}
      - {series: 'daemongate_unready_binds_total{agent="cni",reason="skip",pod="a"}', values: 1+1x30}
    alert_rule_test:
      - {alertname: DaemongateOverrideInForce, eval_time: 1m, exp_alerts: []}
      - alertname: DaemongateOverrideInForce
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, agent: "*"}
            exp_annotations:
              summary: "An override lets pods be bound without agent *."
              runbook_url: https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongateoverrideinforce
      - alertname: DaemongateOverrideInForce
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, agent: "*"}
            exp_annotations:
              summary: "An override lets pods be bound without agent *."
              runbook_url: https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongateoverrideinforce
      - {alertname: DaemongateFailingOpen, eval_time: 6m, exp_alerts: []}
      - {alertname: DaemongateOverrideInForce, eval_time: 9m, exp_alerts: []}
      - {alertname: DaemongateOverrideInForce, eval_time: 17m, exp_alerts: []}
      - {alertname: DaemongateOverrideInForce, eval_time: 23m, exp_alerts: []}

  - name: an override comes and goes between two scrapes
    interval: 1m
    input_series:
      - {series: 'daemongate_unready_binds_total{agent="cni",reason="override",pod="a"}', values: _x3 2x20}
    alert_rule_test:
      - alertname: DaemongateOverrideInForce
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, agent: "cni"}
            exp_annotations:
              summary: "An override lets pods be bound without agent cni."
              runbook_url: https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongateoverrideinforce
      - {alertname: DaemongateFailingOpen, eval_time: 3m, exp_alerts: []}
      - {alertname: DaemongateOverrideInForce, eval_time: 14m, exp_alerts: []}

  - name: an override is invalid until it is removed
    interval: 1m
    input_series:
      - {series: 'daemongate_invalid_overrides', values: 0 0 1 1 0}
    alert_rule_test:
      - {alertname: DaemongateOverrideInvalid, eval_time: 1m, exp_alerts: []}
      - alertname: DaemongateOverrideInvalid
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "1 override(s) in the ConfigMap daemongate-overrides are invalid, and open no node."
              runbook_url: https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongateoverrideinvalid
      - {alertname: DaemongateOverrideInvalid, eval_time: 4m, exp_alerts: []}

  - name: another scheduler binds pods ahead of an agent, twice
    interval: 1m
    input_series:
      - {series: 'daemongate_ungated_binds_total{agent="cni"}', values: _ _ 3x17 5x5}
    alert_rule_test:
      - {alertname: DaemongateUngatedBinds, eval_time: 1m, exp_alerts: []}
      - alertname: DaemongateUngatedBinds
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: info, agent: cni}
            exp_annotations:
              summary: "Another scheduler bound pods to nodes where agent cni was not ready."
              runbook_url: https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongateungatedbinds
      - {alertname: DaemongateUngatedBinds, eval_time: 15m, exp_alerts: []}
      - alertname: DaemongateUngatedBinds
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: info, agent: cni}
            exp_annotations:
              summary: "Another scheduler bound pods to nodes where agent cni was not ready."
              runbook_url: https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongateungatedbinds

  - name: room is kept for long, and a pod is in line for a while
    interval: 1m
    input_series:
      - {series: 'daemongate_waiting_pods{agent="(daemonSetRoom)",reason="kept_room"}', values: 2x20}
      - {series: 'daemongate_waiting_pods{agent="(otherPod)",reason="in_line"}', values: 1x5 stale}
    alert_rule_test:
      - {alertname: DaemongatePodsWaitForRoom, eval_time: 14m, exp_alerts: []}
      - alertname: DaemongatePodsWaitForRoom
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, reason: kept_room}
            exp_annotations:
              summary: "For 15 minutes, pods have waited for room that is kept for others (kept_room)."
              runbook_url: https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md#daemongatepodswaitforroom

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
      - {series: 'daemongate_unready_binds_total{agent="cni",reason="fail_open"}', values: 3x26}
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
            exp_annotations: {summary: "3 pod(s) wait for agent (annotation) (does_not_run), and time alone will not end that."}
      - alertname: DaemongateNodeStuck
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, agent: cni}
            exp_annotations: {summary: "Agent cni is stuck on 1 node(s). Unless it fails open, the pods that fit them are stranded."}
      - alertname: DaemongateManyNodesClosed
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, agent: cni}
            exp_annotations: {summary: Agent cni is not ready on 20% of the nodes.}
      - alertname: DaemongateFailingOpen
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, agent: cni, reason: fail_open}
            exp_annotations: {summary: Pods were bound without agent cni (fail_open).}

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
            exp_annotations: {summary: "Agent cni matches no DaemonSet, so every pod that needs it waits."}
      - alertname: DaemongateNoLeader
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No replica of daemongate leads, so its pods stay Pending."}
      - alertname: DaemongateNoMetrics
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, name: daemongate}
            exp_annotations: {summary: "No replica of daemongate is being scraped. If it is down, its pods stay Pending."}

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
            exp_annotations: {summary: "daemongate has refused the configuration in its ConfigMap, and runs with the last one that it accepted."}

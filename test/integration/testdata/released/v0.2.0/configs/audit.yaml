# A first rollout: nothing is blocked, and what would have been is reported.
# The known agents are detected.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: daemongate
    plugins:
      multiPoint:
        enabled: [{name: AgentReadiness}]
    pluginConfig:
      - name: AgentReadiness
        args:
          mode: Audit
          ignoreTaints: [nidhogg.uswitch.com/*]

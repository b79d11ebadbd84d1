# A node that the cloud provider never initializes takes no pod that needs an agent, and is reported.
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
          stuckAfter: 3m

# No pod starts unmanaged by Cilium, whatever it tolerates.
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
          agents:
            - preset: cilium

# Only a driver's users wait for it. Keep the agents that you run, and add your CNI first.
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
            - preset: ebs-csi
            - preset: efs-csi
            - preset: secrets-store

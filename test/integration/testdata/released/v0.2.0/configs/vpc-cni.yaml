# No pod lands before the Amazon VPC CNI can give it an IP.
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
            - preset: aws-node

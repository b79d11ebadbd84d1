# Meshed pods wait for their mesh's CNI, and others do not. Keep the agents that you run, and add your CNI first.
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
            - preset: linkerd-cni
            - preset: istio-cni
            - preset: ztunnel

# No pod lands on a node of the GPU pool before the GPU Operator has validated it.
# If the operator's own pods use daemongate, annotate them daemongate.io/skip: nvidia-gpu-operator.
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
          detect: true
          agents:
            - preset: nvidia-gpu-operator
              nodeSelector: {matchLabels: {pool: gpu}}
              # Every pod, not only those that ask for a GPU.
              pods: {}

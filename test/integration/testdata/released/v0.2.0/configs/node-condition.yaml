# A node takes pods only while node-problem-detector reports no kernel deadlock.
# If node-problem-detector's pods use daemongate, annotate them daemongate.io/skip: kernel.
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
            - name: kernel
              readyWhen:
                conditions: [{type: KernelDeadlock, status: "False"}]

# A node takes pods only while its static proxy pod is Ready.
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
            - name: proxy
              readyWhen:
                pods: [{namespace: kube-system, selector: {matchLabels: {app: static-proxy}}}]

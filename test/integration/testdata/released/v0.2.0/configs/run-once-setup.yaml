# A node takes pods once its set-up has labelled it.
# If the set-up's pod uses daemongate, annotate it daemongate.io/skip: setup.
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
            - name: setup
              readyWhen:
                expression: node.metadata.labels['example.com/setup'] == 'done'

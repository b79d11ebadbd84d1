# Every DaemonSet is ready on a new node before any workload goes there.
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
            - name: daemonsets
              daemonSets: [{namespace: "*"}]
              # Whoever can create a matching DaemonSet can close new nodes.
              except: [{namespace: sandbox}]
              # An older node fails open, so that a rolling update blocks nothing.
              maxNodeAge: 15m

# Rendered from manifests/chart by 'make manifests'. Do not edit.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: true
  resourceName: kube-scheduler
  resourceNamespace: kube-system
  leaseDuration: 15s
  renewDeadline: 10s
  retryPeriod: 2s
clientConnection:
  burst: 2000
  qps: 1000
profiles:
  - schedulerName: default-scheduler
    plugins:
      multiPoint:
        enabled:
        - name: AgentReadiness
    pluginConfig:
      - args: {}
        name: AgentReadiness
  - schedulerName: daemongate
    plugins:
      multiPoint:
        enabled:
        - name: AgentReadiness
    pluginConfig:
      - args: {}
        name: AgentReadiness

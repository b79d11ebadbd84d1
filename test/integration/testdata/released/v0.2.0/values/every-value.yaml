image: {repository: example.com/daemongate, tag: v0.2.0, pullPolicy: Always}
imagePullSecrets: [{name: registry}]
args:
  apiVersion: kubescheduler.config.k8s.io/v1
  kind: AgentReadinessArgs
  mode: Audit
  holdTimeout: 90s
  stuckAfter: 10m
  preemptAfter: 30s
  daemonSetRoom: 1m
  detect: true
  agentNamespaces: [infra]
  ignoreTaints: [example.com/*]
  agents:
    - preset: cilium
    - name: disks
      daemonSets: [{namespace: "*", selector: {matchLabels: {app: disks}}}]
      except: [{namespace: sandbox, name: experiment}]
      optional: true
      csiDriver: disk.example.com
      pods:
        selector: {matchExpressions: [{key: tier, operator: In, values: [db]}]}
        namespaceSelector: {matchLabels: {team: storage}}
        expression: "!pod.spec.?hostNetwork.orValue(false)"
      minReady: 5s
      stuckAfter: 15m
      failOpenAfter: 20m
      maxNodeAge: 1h
    - {name: mesh, daemonSets: [{namespace: mesh}], nodes: All, repair: true, afterStartup: FailOpen, mode: Enforce}
    - name: tuned
      nodeSelector: {matchLabels: {pool: tuned}}
      readyWhen:
        conditions: [{type: Tuned, status: "True"}]
        expression: "'tuned' in node.metadata.labels"
        pods: [{namespace: kube-system, selector: {matchLabels: {app: tuner}}}]
plugins: {score: {disabled: [{name: ImageLocality}]}}
extraPluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated}}}]
extraProfiles: [{schedulerName: plain}]
extraFlags: [--v=2]
leaderElection: {leaseDuration: 30s, renewDeadline: 20s, retryPeriod: 4s}
clientConnection: {qps: 500, burst: 1000}
replicas: 3
priorityClassName: platform
resources: {requests: {cpu: "1", memory: 2Gi}}
podAnnotations: {team: platform}
podLabels: {team: platform}
nodeSelector: {pool: system}
tolerations: [{operator: Exists}]
affinity: {nodeAffinity: {}}
namespace: {create: true}
rbac: {extraRules: [{apiGroups: [""], resources: [configmaps], verbs: [get]}], viewers: [{kind: Group, name: on-call}], metricsReaders: [{kind: User, name: scraper}]}
flowSchemas: {enabled: false}
routing: {enabled: true, engine: Kyverno, allNamespaces: true, excludeNamespaces: [kube-system, mesh], extraExcludeNamespaces: [shop], whenDown: Wait, wholeCluster: false, daemonSets: true}
platform: GKE
commonLabels: {owner: platform}
env: [{name: GOMAXPROCS, value: "2"}]
podSecurityContext: {runAsUser: 1000}
securityContext: {readOnlyRootFilesystem: true}
hostNetwork: true
dnsPolicy: ClusterFirstWithHostNet
port: 10359
karpenter: {brake: true, replaceStuckNodes: true, dryRun: false}
repair: {enabled: true, report: true}
prepull: {enabled: false}
controller: {replicas: 1, port: 8081, resources: {requests: {cpu: 100m}}}
monitoring:
  service: {enabled: true, annotations: {scrape: "true"}, controllerAnnotations: {scrape: "true"}}
  serviceMonitor: {enabled: true, labels: {release: prometheus}}
  rules: {enabled: true, labels: {release: prometheus}}
  dashboard: {enabled: true, labels: {grafana_dashboard: "1"}}

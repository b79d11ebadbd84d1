# Known agents, in the form of the plugin's args. docs/reference/presets.md names the
# upstream version that each was checked against, and what is unconfirmed.
#
# They match in conventional namespaces only. A tenant may own one of those, so
# policy.StandingOf decides whether a match is believed. An agent with no readiness probe is
# Ready before it has done its work, and gets a minReady or a csiDriver.
#
# A pod that has none of an expression's quoted strings is ruled out without CEL: see internal/policy/screens.go.

# These bring the pod network. They are detected, and come first in start-up order.
networks:
  - name: aws-node
    daemonSets:
      - {namespace: kube-system, name: aws-node}
      - {namespace: kube-system, selector: {matchLabels: {k8s-app: aws-node}}}
    pods: &podNetwork
      expression: "!pod.spec.?hostNetwork.orValue(false)"

  - name: azure-cns
    daemonSets:
      - {namespace: kube-system, name: azure-cns}
      - {namespace: kube-system, name: azure-cns-win}
      - {namespace: kube-system, selector: {matchExpressions: [{key: app, operator: In, values: [azure-cns, azure-cns-win]}]}}
    pods: *podNetwork

  - name: gke-netd
    daemonSets:
      - {namespace: kube-system, name: netd}
      - {namespace: kube-system, selector: {matchLabels: {k8s-app: netd}}}
    pods: *podNetwork
    minReady: 2s

  - name: cilium
    daemonSets:
      - {namespace: kube-system, name: cilium}
      - {namespace: kube-system, name: cilium-unmanaged}
      - {namespace: kube-system, selector: &cilium {matchLabels: {k8s-app: cilium}}}
      - {namespace: cilium, name: cilium}
      - {namespace: cilium, selector: *cilium}
      # GKE's Dataplane V2.
      - {namespace: kube-system, name: anetd}
      - {namespace: kube-system, name: anetd-xs}
      - {namespace: kube-system, name: anetd-s}
      - {namespace: kube-system, name: anetd-m}
      - {namespace: kube-system, name: anetd-l}
      - {namespace: kube-system, name: anetd-xl}
      - {namespace: kube-system, name: anetd-win}
    pods: *podNetwork

  - name: calico
    daemonSets:
      - {namespace: kube-system, name: calico-node}
      - {namespace: kube-system, name: calico-node-windows}
      - {namespace: kube-system, selector: {matchLabels: {k8s-app: calico-node}}}
      - {namespace: calico-system, name: calico-node}
      - {namespace: calico-system, name: calico-node-windows}
    pods: *podNetwork
    # Its probe tests the node's BGP peers, and so fails on a node that works.
    afterStartup: FailOpen

  - name: canal
    daemonSets:
      - {namespace: kube-system, name: canal}
      - {namespace: kube-system, name: rke2-canal}
      - {namespace: kube-system, selector: {matchLabels: {k8s-app: canal}}}
    pods: *podNetwork

  - name: flannel
    daemonSets:
      - {namespace: kube-flannel, name: kube-flannel-ds}
      - {namespace: kube-flannel, selector: &flannel {matchLabels: {app: flannel}}}
      - {namespace: kube-system, name: kube-flannel-ds}
      - {namespace: kube-system, selector: *flannel}
    pods: *podNetwork
    minReady: 2s

  - name: ovn-kubernetes
    daemonSets:
      - {namespace: openshift-ovn-kubernetes, name: ovnkube-node}
      - {namespace: openshift-ovn-kubernetes, name: ovnkube-node-dpu-host}
      - {namespace: openshift-ovn-kubernetes, name: ovnkube-node-smart-nic}
    pods: *podNetwork

  - name: antrea
    daemonSets:
      - {namespace: kube-system, name: antrea-agent}
      - {namespace: kube-system, selector: {matchLabels: {app: antrea, component: antrea-agent}}}
    pods: *podNetwork
    # Its probe fails when antrea-controller is away.
    afterStartup: FailOpen

  - name: kube-ovn
    daemonSets: [{namespace: kube-system, name: kube-ovn-cni}]
    pods: *podNetwork

  - name: kube-router
    daemonSets:
      - {namespace: kube-system, name: kube-router}
      - {namespace: kube-system, selector: {matchLabels: {k8s-app: kube-router}}}
    pods: *podNetwork
    minReady: 2s

  - name: weave
    daemonSets: [{namespace: kube-system, name: weave-net}]
    pods: *podNetwork

  - name: kindnet
    daemonSets: [{namespace: kube-system, name: kindnet}]
    pods: *podNetwork
    minReady: 2s

  # On OpenShift every pod's network goes through Multus.
  - name: openshift-multus
    daemonSets: [{namespace: openshift-multus, name: multus}]
    pods: *podNetwork
    minReady: 5s

# Detected too. In start-up order: meshes, storage, the rest.
detected:
  - name: multus
    daemonSets:
      - {namespace: kube-system, name: kube-multus-ds}
      # By name only: its DHCP daemon has the same labels.
      - {namespace: kube-system, name: rke2-multus}
    pods:
      expression: >-
        'k8s.v1.cni.cncf.io/networks' in pod.metadata.?annotations.orValue({}) ||
        'v1.multus-cni.io/default-network' in pod.metadata.?annotations.orValue({})
    nodes: All
    minReady: 5s

  - name: linkerd-cni
    daemonSets:
      - {namespace: linkerd-cni, name: linkerd-cni}
      - {namespace: linkerd-cni, selector: {matchLabels: {k8s-app: linkerd-cni}}}
    # A pod with linkerd-init sets up its own rules.
    pods:
      expression: >-
        !pod.spec.?initContainers.orValue([]).exists(c, c.name == 'linkerd-init') &&
        (pod.spec.containers + pod.spec.?initContainers.orValue([])).exists(c,
          c.name in ['linkerd-proxy', 'linkerd-network-validator'])
    nodes: All
    minReady: 5s
    repair: true

  - name: istio-cni
    daemonSets:
      - {namespace: istio-system, name: istio-cni-node}
      - {namespace: istio-system, selector: &istioCNI {matchLabels: {k8s-app: istio-cni-node}}}
      - {namespace: kube-system, name: istio-cni-node}
      - {namespace: kube-system, selector: *istioCNI}
      - {namespace: istio-cni, name: istio-cni-node}
      - {namespace: istio-cni, selector: *istioCNI}
      - {namespace: calico-system, name: istio-cni-node}
      - {namespace: aks-istio-system, name: azure-service-mesh-istio-cni-addon-node}
    pods:
      expression: >-
        pod.spec.?initContainers.orValue([]).exists(c, c.name == 'istio-validation') ||
        (!pod.spec.?hostNetwork.orValue(false) &&
         !('sidecar.istio.io/status' in pod.metadata.?annotations.orValue({})) &&
         pod.metadata.?labels[?'istio.io/dataplane-mode'].orValue('') != 'none' &&
         (pod.metadata.?labels[?'istio.io/dataplane-mode'].orValue('') == 'ambient' ||
          namespaceObject.metadata.?labels[?'istio.io/dataplane-mode'].orValue('') == 'ambient'))
    nodes: All
    repair: true

  - name: ztunnel
    daemonSets:
      - {namespace: istio-system, name: ztunnel}
      - {namespace: istio-system, selector: &ztunnel {matchLabels: {app.kubernetes.io/name: ztunnel}}}
      - {namespace: kube-system, name: ztunnel}
      - {namespace: kube-system, selector: *ztunnel}
      - {namespace: ztunnel, name: ztunnel}
      - {namespace: ztunnel, selector: *ztunnel}
      - {namespace: calico-system, name: ztunnel}
    pods:
      expression: >-
        !pod.spec.?hostNetwork.orValue(false) &&
        !('sidecar.istio.io/status' in pod.metadata.?annotations.orValue({})) &&
        !pod.spec.?initContainers.orValue([]).exists(c, c.name == 'istio-validation') &&
        pod.metadata.?labels[?'istio.io/dataplane-mode'].orValue('') != 'none' &&
        (pod.metadata.?labels[?'istio.io/dataplane-mode'].orValue('') == 'ambient' ||
         namespaceObject.metadata.?labels[?'istio.io/dataplane-mode'].orValue('') == 'ambient')
    nodes: All

  - name: ebs-csi
    daemonSets:
      - {namespace: kube-system, name: ebs-csi-node}
      - {namespace: kube-system, selector: {matchLabels: {app.kubernetes.io/name: aws-ebs-csi-driver}}}
    csiDriver: ebs.csi.aws.com

  - name: efs-csi
    daemonSets:
      - {namespace: kube-system, name: efs-csi-node}
      - {namespace: kube-system, selector: {matchLabels: {app.kubernetes.io/name: aws-efs-csi-driver}}}
    csiDriver: efs.csi.aws.com

  - name: secrets-store
    daemonSets:
      - {part: driver, namespace: kube-system, name: csi-secrets-store}
      - {part: driver, namespace: kube-system, name: csi-secrets-store-windows}
      - {part: driver, namespace: kube-system, name: aks-secrets-store-csi-driver}
      - {part: driver, namespace: kube-system, name: aks-secrets-store-csi-driver-windows}
      - {part: driver, namespace: kube-system, selector: &secretsDriver {matchLabels: {app: secrets-store-csi-driver}}}
      - {part: driver, namespace: aws-secrets-manager, name: secrets-store-csi-driver}
      - {part: driver, namespace: aws-secrets-manager, selector: *secretsDriver}
      - part: provider
        namespace: kube-system
        selector: &secretsProviders
          matchExpressions:
            - key: app
              operator: In
              values:
                - secrets-store-csi-driver-provider-aws
                - csi-secrets-store-provider-aws
                - secrets-store-provider-azure
                - csi-secrets-store-provider-azure
                - csi-secrets-store-provider-gcp
      - {part: provider, namespace: aws-secrets-manager, selector: *secretsProviders}
      - {part: provider, namespace: aws-secrets-manager, name: aws-secrets-store-csi-driver-provider}
      - {part: provider, namespace: kube-system, name: aks-secrets-store-provider-azure}
      - {part: provider, namespace: kube-system, name: aks-secrets-store-provider-azure-windows}
      - {part: provider, namespace: kube-system, selector: &vault {matchLabels: {app.kubernetes.io/name: vault-csi-provider}}}
      - {part: provider, namespace: vault, selector: *vault}
    csiDriver: secrets-store.csi.k8s.io
    # For the providers, most of which have neither a probe nor a CSINode entry.
    minReady: 2s

  - name: gke-secrets-store
    daemonSets:
      - {part: driver, namespace: kube-system, name: csi-secrets-store-gke}
      - {part: provider, namespace: kube-system, name: csi-secrets-store-provider-gke}
    csiDriver: secrets-store-gke.csi.k8s.io
    minReady: 2s

  - name: eks-pod-identity
    daemonSets:
      - {namespace: kube-system, name: eks-pod-identity-agent}
      - {namespace: kube-system, name: eks-pod-identity-agent-hybrid}
      - {namespace: kube-system, selector: {matchLabels: {app: eks-pod-identity-agent}}}
    pods:
      expression: pod.spec.?volumes.orValue([]).exists(v, v.name == 'eks-pod-identity-token')

  # No field of a pod shows that it uses Workload Identity.
  - name: gke-metadata-server
    daemonSets: [{namespace: kube-system, name: gke-metadata-server}]
    pods: *podNetwork

  - name: aad-pod-identity
    daemonSets:
      - {namespace: kube-system, name: nmi}
      - {namespace: kube-system, selector: {matchLabels: {component: nmi}}}
    pods:
      expression: "'aadpodidbinding' in pod.metadata.?labels.orValue({})"
    minReady: 2s

  - name: spire
    daemonSets:
      - {part: agent, namespace: spire-system, name: spire-agent}
      - {part: agent, namespace: spire-server, name: spire-agent}
      - {part: agent, namespace: spire, name: spire-agent}
      - {part: driver, namespace: spire-system, selector: &spiffe {matchLabels: {app.kubernetes.io/name: spiffe-csi-driver}}}
      - {part: driver, namespace: spire-server, selector: *spiffe}
      - {part: driver, namespace: spire, selector: *spiffe}
    csiDriver: csi.spiffe.io

  # The validator turns Ready once driver, toolkit and device plugin work. The label that it selects comes late.
  - name: nvidia-gpu-operator
    daemonSets:
      - {namespace: gpu-operator, name: nvidia-operator-validator}
      - {namespace: nvidia-gpu-operator, name: nvidia-operator-validator}
    pods: &gpu
      expression: >-
        (pod.spec.containers + pod.spec.?initContainers.orValue([])).exists(c,
          c.?resources.?limits.orValue({}).exists(name, name.startsWith('nvidia.com/gpu') || name.startsWith('nvidia.com/mig-')))
    nodes: All
    # These labels tell the operator to leave a node alone, so its validator never comes.
    exceptNodes:
      - matchLabels: {nvidia.com/gpu.deploy.operands: "false"}
      - matchLabels: {nvidia.com/gpu.deploy.operator-validator: "false"}
    # The validator also passes on a whole GPU that the MIG manager has yet to cut up.
    readyWhen:
      labels:
        - matchLabels: {nvidia.com/mig.config.state: success}
        - matchExpressions: [{key: nvidia.com/mig.config, operator: DoesNotExist}]
        - matchLabels: {nvidia.com/mig.config: all-disabled}
          matchExpressions: [{key: nvidia.com/mig.config.state, operator: NotIn, values: [pending, rebooting]}]
    stuckAfter: 15m

  - name: nvidia-device-plugin
    daemonSets:
      - {namespace: kube-system, name: nvidia-device-plugin-daemonset}
      - {namespace: kube-system, selector: &devicePlugin {matchLabels: {app.kubernetes.io/name: nvidia-device-plugin}}}
      - {namespace: nvidia-device-plugin, selector: *devicePlugin}
      # GKE's.
      - {namespace: kube-system, name: nvidia-gpu-device-plugin}
      - {namespace: kube-system, name: nvidia-driver-installer}
      - {namespace: kube-system, selector: {matchExpressions: [{key: k8s-app, operator: In, values: [nvidia-gpu-device-plugin, nvidia-driver-installer]}]}}
    pods: *gpu
    stuckAfter: 15m

  - name: aws-efa
    daemonSets: [{namespace: kube-system, selector: {matchLabels: {app.kubernetes.io/name: aws-efa-k8s-device-plugin}}}]
    pods:
      expression: pod.spec.containers.exists(c, 'vpc.amazonaws.com/efa' in c.?resources.?limits.orValue({}))

  - name: datadog
    daemonSets:
      - {namespace: datadog, name: datadog}
      - {namespace: datadog, name: datadog-agent}
      - {namespace: datadog, selector: &datadog {matchLabels: {agent.datadoghq.com/component: agent}}}
      - {namespace: datadog-agent, selector: *datadog}
      - {namespace: kube-system, selector: *datadog}
    pods:
      expression: >-
        pod.spec.?volumes.orValue([]).exists(v,
          v.?hostPath.?path.orValue('').startsWith('/var/run/datadog') || v.?csi.?driver.orValue('') == 'k8s.csi.datadoghq.com')
    # A pod that has lost its traces is better than one that does not start. With a refused API key the agent is never Ready.
    afterStartup: FailOpen
    failOpenAfter: 90s

# Detected, and after all other agents in start-up order, listed ones too.
last:
  # The args' agentNamespaces add to this.
  - name: declared
    optional: true
    daemonSets: [{namespace: kube-system, selector: {matchLabels: {daemongate.io/agent: "true"}}}]

  - name: csi
    csiDriver: "*"

# Detected. Each has a rule in internal/infer, which finds its DaemonSets and the pods that need them.
inferred:
  - name: cni-plugin
  - name: runtime
  # An installer is Ready a little before its profiles are there.
  - {name: security-profile, minReady: 5s}
  - name: host-path
  - name: local-endpoint
  - name: device-plugin

# Nearly every pod would wait for these, or which pods need them is a guess.
byRequest:
  - name: kube-proxy
    daemonSets: [{namespace: kube-system, name: kube-proxy}]
    minReady: 3s

  - name: node-local-dns
    daemonSets:
      - {namespace: kube-system, name: node-local-dns}
      - {namespace: kube-system, selector: {matchLabels: {k8s-app: node-local-dns}}}
    pods:
      expression: >-
        pod.spec.?dnsPolicy.orValue('ClusterFirst') == 'ClusterFirstWithHostNet' ||
        (pod.spec.?dnsPolicy.orValue('ClusterFirst') == 'ClusterFirst' && !pod.spec.?hostNetwork.orValue(false))
    minReady: 3s

  - name: azure-npm
    daemonSets: [{namespace: kube-system, name: azure-npm}]
    pods: *podNetwork
    minReady: 3s

  - name: spegel
    daemonSets:
      - {namespace: spegel, name: spegel}
      - {namespace: spegel, selector: &spegel {matchLabels: {app.kubernetes.io/name: spegel}}}
      - {namespace: kube-system, selector: *spegel}
    # Without the mirror, a pull goes to the registry.
    afterStartup: Ignore

  - name: kubearmor
    daemonSets: [{namespace: kubearmor, selector: {matchLabels: {kubearmor-app: kubearmor}}}]
    # Its operator's DaemonSets select labels that come late.
    nodes: All
    minReady: 5s

  - name: nvidia-dra
    daemonSets:
      - {namespace: dra-driver-nvidia-gpu, selector: {matchLabels: {app.kubernetes.io/name: dra-driver-nvidia-gpu}}}
      - {namespace: nvidia-dra-driver-gpu, selector: {matchLabels: {app.kubernetes.io/name: nvidia-dra-driver-gpu}}}
    pods:
      expression: size(pod.spec.?resourceClaims.orValue([])) > 0

# Some platforms run these as static pods.
staticPods: [kube-proxy]

# These bring an extended resource, for which an autoscaler waits by itself.
devicePlugins: [nvidia-device-plugin, aws-efa]
# These start a device plugin once they are ready.
deviceOperators: [nvidia-gpu-operator]

# Taints that come and go with a node's own states.
lifecycleTaints:
  - node.kubernetes.io/*
  - node.cloudprovider.kubernetes.io/*
  - node.cluster.x-k8s.io/uninitialized
  - karpenter.sh/unregistered
  - karpenter.sh/disrupted
  - karpenter.sh/rebooting
  - ToBeDeletedByClusterAutoscaler
  - DeletionCandidateOfClusterAutoscaler
  - status-taint.cluster-autoscaler.kubernetes.io/*
  - cloud.google.com/impending-node-termination
  - NodeWithImpairedVolumes

# Taints that stand for an agent, with its preset. One that is named after a CSI driver needs none.
startupTaints:
  readiness.k8s.io/*: ""
  startup-taint.cluster-autoscaler.kubernetes.io/*: ""
  ignore-taint.cluster-autoscaler.kubernetes.io/*: ""
  node.cilium.io/agent-not-ready: cilium
  cni.istio.io/not-ready: istio-cni
  agent.datadoghq.com/not-ready: datadog
  ebs.csi.aws.com/agent-not-ready: ""
  efs.csi.aws.com/agent-not-ready: ""
  s3.csi.aws.com/agent-not-ready: ""
  fsx.csi.aws.com/agent-not-ready: ""
  disk.csi.azure.com/agent-not-ready: ""

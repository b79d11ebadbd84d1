apiVersion: v2
name: daemongate
description: A second scheduler that binds a pod only where the DaemonSet agents that it needs are ready
type: application
version: 0.2.0
appVersion: v0.2.0
# The -0 admits the suffixes of providers, such as v1.34.1-gke.100.
kubeVersion: ">=1.34.0-0"
keywords: [scheduler, daemonset, readiness, autoscaling]
annotations:
  artifacthub.io/license: Apache-2.0

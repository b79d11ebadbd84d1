apiVersion: v2
name: daemongate
description: A second scheduler that binds a pod only where the DaemonSet agents that it needs are ready
type: application
version: 0.1.0
appVersion: v0.1.0
keywords: [scheduler, daemonset, readiness, autoscaling]
annotations:
  artifacthub.io/license: Apache-2.0

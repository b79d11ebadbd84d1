# A node on which Cilium crashes, and a pod that can go nowhere else. To mend it:
#   kubectl annotate node node-2 sim.daemongate.io/crash-
apiVersion: v1
kind: Node
metadata:
  name: node-2
  labels: {pool: batch}
  annotations: {sim.daemongate.io/crash: cilium}
---
apiVersion: v1
kind: Pod
metadata: {name: report}
spec:
  schedulerName: daemongate
  nodeSelector: {pool: batch}
  containers: [{name: report, image: example.com/report}]

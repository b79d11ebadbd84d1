# The same web server under each scheduler, and a pod that also needs the CSI driver.
apiVersion: apps/v1
kind: Deployment
metadata: {name: stock-web}
spec:
  replicas: 2
  selector: {matchLabels: {app: stock-web}}
  template:
    metadata: {labels: {app: stock-web}}
    spec:
      containers: [{name: web, image: example.com/web}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: gated-web}
spec:
  replicas: 2
  selector: {matchLabels: {app: gated-web}}
  template:
    metadata: {labels: {app: gated-web}}
    spec:
      schedulerName: daemongate
      containers: [{name: web, image: example.com/web}]
---
apiVersion: v1
kind: Pod
metadata: {name: gated-files}
spec:
  schedulerName: daemongate
  containers: [{name: files, image: example.com/files}]
  volumes: [{name: shared, csi: {driver: efs.csi.aws.com}}]

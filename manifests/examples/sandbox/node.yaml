# A node joins. Cilium takes 10 seconds to turn Ready on it, and the EFS driver 20.
apiVersion: v1
kind: Node
metadata: {name: node-1}

package kube

import (
	corev1 "k8s.io/api/core/v1"
)

// poolLabels name a node's group on each platform. Cluster Autoscaler has no label of its own, so the last is the kind of machine.
var poolLabels = []string{
	"karpenter.sh/nodepool", "eks.amazonaws.com/nodegroup", "alpha.eksctl.io/nodegroup-name", "cloud.google.com/gke-nodepool", "kubernetes.azure.com/agentpool",
	"kops.k8s.io/instancegroup", "doks.digitalocean.com/node-pool", "hcloud/node-group", corev1.LabelInstanceTypeStable,
}

// PoolOf returns the name of the node's pool or group. It is empty for a node that has none of the labels.
func PoolOf(node *corev1.Node) string {
	for _, label := range poolLabels {
		if pool := node.Labels[label]; pool != "" {
			return pool
		}
	}
	return ""
}

package view

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/internal/kube"
)

// PoolLabel names a node's NodePool, and so marks it as Karpenter's.
const PoolLabel = "karpenter.sh/nodepool"

// IsLeaving reports whether an autoscaler is about to drain the node, or has begun to.
func IsLeaving(node *corev1.Node) bool {
	return node.DeletionTimestamp != nil || kube.HasTaint(node, "karpenter.sh/disrupted") || kube.HasTaint(node, "ToBeDeletedByClusterAutoscaler")
}

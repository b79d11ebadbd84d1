package main

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/cluster-autoscaler/pkg/core/scaledown"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator/utilization"
	"sigs.k8s.io/cluster-autoscaler/pkg/utils"
	kubeutil "sigs.k8s.io/cluster-autoscaler/pkg/utils/kubernetes"
	"sigs.k8s.io/cluster-autoscaler/pkg/utils/taints"
)

const scaleDownDisabledAnnotation = "cluster-autoscaler.kubernetes.io/scale-down-disabled"

// findUnneeded returns the nodes whose pods fit elsewhere, if all of them go together.
func (a *autoscaler) findUnneeded(ctx context.Context, nodes []*corev1.Node, deletions scaledown.ActuationStatus, now time.Time) ([]*simulator.NodeToBeRemoved, error) {
	// This drops nodes of no group, and groups that are at their minimum size or have just grown.
	candidates, err := a.processors.ScaleDownNodeProcessor.GetScaleDownCandidates(ctx, a.ca, nodes)
	if err != nil {
		return nil, err
	}
	empty, draining := deletions.DeletionsInProgress()
	leaving := slices.Concat(empty, draining)
	destinations := map[string]bool{}
	for _, node := range nodes {
		destinations[node.Name] = !slices.Contains(leaving, node.Name)
	}

	a.ca.ClusterSnapshot.Fork()
	defer a.ca.ClusterSnapshot.Revert()
	defer a.simulator.DropOldHints()
	a.unremovable.Update(ctx, a.ca.ClusterSnapshot, now)
	// Filter first, as CA does: each simulated removal raises the utilization of other nodes.
	candidates = slices.DeleteFunc(candidates, func(node *corev1.Node) bool {
		return slices.Contains(leaving, node.Name) || !a.isEligible(ctx, node, now)
	})

	var unneeded []*simulator.NodeToBeRemoved
	for _, node := range candidates {
		removal, blocked := a.simulator.SimulateNodeRemoval(ctx, node.Name, destinations, now, a.ca.RemainingPdbTracker)
		if blocked != nil {
			a.unremovable.AddTimeout(blocked, now.Add(a.ca.UnremovableNodeRecheckTimeout))
			continue
		}
		delete(destinations, node.Name)
		a.ca.RemainingPdbTracker.RemovePods(removal.PodsToReschedule)
		unneeded = append(unneeded, removal)
	}
	return unneeded, nil
}

// isEligible reports whether the node's removal is worth simulating.
func (a *autoscaler) isEligible(ctx context.Context, node *corev1.Node, now time.Time) bool {
	if a.unremovable.IsRecent(node.Name) || taints.HasToBeDeletedTaint(node) || node.Annotations[scaleDownDisabledAnnotation] == "true" {
		return false
	}
	info, err := a.ca.ClusterSnapshot.GetNodeInfo(node.Name)
	if err != nil {
		klog.ErrorS(err, "The node is not in the snapshot", "node", node.Name)
		return false
	}
	defaults := a.ca.NodeGroupDefaults
	gpuConfig := a.cloud.GetNodeGpuConfig(ctx, node)
	usage, err := utilization.Calculate(ctx, info, defaults.IgnoreDaemonSetsUtilization, a.ca.IgnoreMirrorPodsUtilization, a.ca.DynamicResourceAllocationEnabled, gpuConfig, now)
	if err != nil {
		klog.ErrorS(err, "Failed to calculate the utilization", "node", node.Name)
		return false
	}
	if gpuConfig != nil {
		return usage.Utilization <= defaults.ScaleDownGpuUtilizationThreshold
	}
	return usage.Utilization <= defaults.ScaleDownUtilizationThreshold
}

// recordUnneeded notes since when each node has been unneeded without a break.
func (a *autoscaler) recordUnneeded(ctx context.Context, unneeded []*simulator.NodeToBeRemoved, now time.Time) {
	since := map[string]time.Time{}
	var report []*scaledown.UnneededNode
	for _, removal := range unneeded {
		node := removal.Node
		first, known := a.unneededSince[node.Name]
		if !known {
			first = now
		}
		since[node.Name] = first
		report = append(report, &scaledown.UnneededNode{Node: node, RemovalThreshold: a.removalDelay(node)})
	}
	a.unneededSince = since
	a.processors.ScaleDownCandidatesNotifier.Update(ctx, report, now)
}

// removalDelay returns how long the node must be unneeded before it is removed.
func (a *autoscaler) removalDelay(node *corev1.Node) time.Duration {
	if readiness, _ := kubeutil.GetNodeReadiness(node); readiness.Ready {
		return a.settings.unneededTime
	}
	return a.settings.unreadyTime
}

// dueForRemoval returns the nodes that have been unneeded for long enough, down to each
// group's minimum size. The empty ones come first in unneeded, and so are preferred.
func (a *autoscaler) dueForRemoval(ctx context.Context, unneeded []*simulator.NodeToBeRemoved, deletions scaledown.ActuationStatus, now time.Time) (empty, occupied []*corev1.Node) {
	sizes := utils.GetNodeGroupSizeMap(ctx, a.cloud)
	for _, removal := range unneeded {
		node := removal.Node
		if now.Sub(a.unneededSince[node.Name]) < a.removalDelay(node) || len(removal.OnCompletionPods) > 0 {
			continue
		}
		g := a.cloud.groupOf(node)
		if g == nil || sizes[g.name]-deletions.DeletionsCount(g.name) <= g.MinSize(ctx) {
			continue
		}
		sizes[g.name]--
		if len(removal.PodsToReschedule) == 0 {
			empty = append(empty, node)
		} else {
			occupied = append(occupied, node)
		}
	}
	return empty, occupied
}

// updateSoftTaints keeps the DeletionCandidate taint on the unneeded nodes, and on no others.
func (a *autoscaler) updateSoftTaints(ctx context.Context, nodes []*corev1.Node) {
	empty, draining := a.deletions.DeletionsInProgress()
	leaving := slices.Concat(empty, draining)
	for _, node := range nodes {
		_, unneeded := a.unneededSince[node.Name]
		if unneeded == taints.HasDeletionCandidateTaint(node) || a.cloud.groupOf(node) == nil || slices.Contains(leaving, node.Name) {
			continue
		}
		update := taints.CleanDeletionCandidate
		if unneeded {
			update = taints.MarkDeletionCandidate
		}
		if _, err := update(ctx, node, a.ca.ClientSet); err != nil {
			klog.ErrorS(err, "Failed to update the soft taint", "node", node.Name)
		}
	}
}

package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/klog/v2"
	stateutils "sigs.k8s.io/cluster-autoscaler/pkg/clusterstate/utils"
	"sigs.k8s.io/cluster-autoscaler/pkg/core/scaledown/pdb"
	coreutils "sigs.k8s.io/cluster-autoscaler/pkg/core/utils"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator"
	"sigs.k8s.io/cluster-autoscaler/pkg/utils/annotations"
	kubeutil "sigs.k8s.io/cluster-autoscaler/pkg/utils/kubernetes"
	"sigs.k8s.io/cluster-autoscaler/pkg/utils/taints"
)

// Timers that are constants in CA.
const (
	newPodBuffer       = 2 * time.Second
	newGPUPodBuffer    = 30 * time.Second
	stabilizationDelay = time.Minute
)

// observation is the cluster as one loop sees it.
type observation struct {
	// nodes shows a node with a start-up taint as unready.
	nodes         []*corev1.Node
	unschedulable []*corev1.Pod
	daemonSets    []*appsv1.DaemonSet
}

// runOnce is one loop, in the order of CA's StaticAutoscaler.RunOnce.
func (a *autoscaler) runOnce(ctx context.Context, now time.Time) error {
	// 1. Read the cluster and the cloud. The deletions come first, so that a node
	// whose deletion ends meanwhile is not taken for a usable one.
	deletions := a.deletions.Snapshot()
	seen, err := a.observe(ctx, now)
	if err != nil {
		return err
	}
	defer a.writeStatus(ctx, now)

	// 2. Give up on machines without a Node, and stop if too many nodes are unready.
	a.removeUnregistered(ctx, now)
	if !a.state.IsClusterHealthy() {
		klog.InfoS("Too many nodes are unready, so nothing is scaled")
		a.unneededSince = nil
		return nil
	}

	// 3. Pack the unschedulable pods onto the existing and the upcoming nodes.
	started, err := a.simulateUpcoming(ctx, seen.nodes)
	if err != nil {
		return fmt.Errorf("adding upcoming nodes: %w", err)
	}
	pods, err := a.processors.PodListProcessor.Process(ctx, a.ca, seen.unschedulable)
	if err != nil {
		return fmt.Errorf("filtering unschedulable pods: %w", err)
	}

	// 4. Scale up for the rest. If they are all new, more may follow: wait, and remove no node.
	waiting := len(pods) > 0 && a.areAllNew(pods, now)
	if len(pods) > 0 && !waiting {
		if err := a.scaleUp(ctx, pods, seen.daemonSets); err != nil {
			klog.ErrorS(err, "The scale-up failed")
		}
	}

	// 5. Scale down.
	unneeded, err := a.findUnneeded(ctx, started, deletions, now)
	if err != nil {
		return fmt.Errorf("finding unneeded nodes: %w", err)
	}
	a.recordUnneeded(ctx, unneeded, now)
	if !waiting {
		empty, occupied := a.dueForRemoval(ctx, unneeded, deletions, now)
		a.startRemovals(ctx, empty, occupied)
	}
	a.updateSoftTaints(ctx, started)
	return nil
}

// observe brings CA's snapshot, templates and cluster state up to date.
func (a *autoscaler) observe(ctx context.Context, now time.Time) (*observation, error) {
	devices, err := a.ca.DraProvider.Snapshot()
	if err != nil {
		return nil, fmt.Errorf("listing devices: %w", err)
	}
	nodes, err := a.ca.AllNodeLister().List()
	if err != nil {
		return nil, fmt.Errorf("listing nodes: %w", err)
	}
	// CA lists again. Then a node with a start-up taint could change between the lists, and pass for ready.
	ready := slices.DeleteFunc(slices.Clone(nodes), func(node *corev1.Node) bool { return !kubeutil.IsNodeReadyAndSchedulable(node) })
	nodes, ready = a.processors.CustomResourcesProcessor.FilterOutNodesWithUnreadyResources(ctx, a.ca, nodes, ready, devices, nil)
	nodes, _ = taints.FilterOutNodesWithStartupTaints(ctx, a.taintConfig, nodes, ready)

	allPods, err := a.ca.AllPodLister().List()
	if err != nil {
		return nil, fmt.Errorf("listing pods: %w", err)
	}
	if len(a.ca.AllowedSchedulers) > 0 {
		allPods = kubeutil.FilterOutPodsByScheduler(allPods, a.ca.AllowedSchedulers)
	}
	pods := kubeutil.ArrangePodsBySchedulability(allPods, a.ca.BypassedSchedulers)
	daemonSets, err := a.ca.DaemonSetLister().List(labels.Everything())
	if err != nil {
		return nil, fmt.Errorf("listing DaemonSets: %w", err)
	}

	if err := a.cloud.Refresh(ctx); err != nil {
		return nil, err
	}
	// CA does this every two minutes.
	a.state.RefreshCloudProviderNodeInstancesCache()

	placed := coreutils.FilterOutExpendablePods(slices.Concat(pods.Scheduled, pods.NominatedNode), a.ca.ExpendablePodsPriorityCutoff)
	if err := a.ca.ClusterSnapshot.SetClusterState(ctx, nodes, placed, devices, nil); err != nil {
		return nil, fmt.Errorf("filling the snapshot: %w", err)
	}
	if err := a.loadBudgets(a.ca.RemainingPdbTracker); err != nil {
		return nil, err
	}
	// A real node is its group's template once it has been ready for stabilizationDelay.
	// Only a clock that runs ahead can shorten that.
	ahead := now.Add(stabilizationDelay - a.settings.scaled(stabilizationDelay))
	if err := a.ca.TemplateNodeInfoRegistry.Recompute(ctx, a.ca, nodes, daemonSets, a.taintConfig, ahead); err != nil {
		return nil, fmt.Errorf("computing the templates: %w", err)
	}
	if err := a.state.UpdateNodes(ctx, nodes, now); err != nil {
		return nil, fmt.Errorf("updating the cluster state: %w", err)
	}
	return &observation{nodes: nodes, unschedulable: pods.Unschedulable, daemonSets: daemonSets}, nil
}

// loadBudgets fills the tracker with the cluster's PodDisruptionBudgets.
func (a *autoscaler) loadBudgets(tracker pdb.RemainingPdbTracker) error {
	budgets, err := a.ca.PodDisruptionBudgetLister().List()
	if err != nil {
		return fmt.Errorf("listing PodDisruptionBudgets: %w", err)
	}
	tracker.Clear()
	return tracker.SetPdbs(budgets)
}

// removeUnregistered ends machines that have had no Node for --max-node-provision-time,
// down to their group's minimum size.
func (a *autoscaler) removeUnregistered(ctx context.Context, now time.Time) {
	for _, machine := range a.state.GetUnregisteredNodes() {
		g := a.cloud.groupOf(machine.Node)
		if g == nil || now.Sub(machine.UnregisteredSince) <= a.settings.provisionTime {
			continue
		}
		if size, _ := g.TargetSize(ctx); size <= g.MinSize(ctx) {
			continue
		}
		if err := g.DeleteNodes(ctx, []*corev1.Node{machine.Node}); err != nil {
			klog.ErrorS(err, "Failed to remove an unregistered node", "node", machine.Node.Name)
		}
	}
}

// simulateUpcoming puts a ready copy of the template into the snapshot for each node
// that a scale-up still waits for. Those that are registered already leave the
// snapshot, and it returns the other nodes.
func (a *autoscaler) simulateUpcoming(ctx context.Context, nodes []*corev1.Node) ([]*corev1.Node, error) {
	counts, registered := a.state.GetUpcomingNodes(ctx)
	for name, count := range counts {
		template, found := a.ca.TemplateNodeInfoRegistry.GetNodeInfo(name)
		if !found {
			return nil, fmt.Errorf("group %s has no template", name)
		}
		for i := range count {
			info, err := simulator.SanitizedNodeInfo(ctx, template, fmt.Sprintf("upcoming-%d", i))
			if err != nil {
				return nil, err
			}
			metav1.SetMetaDataAnnotation(&info.Node().ObjectMeta, annotations.NodeUpcomingAnnotation, "true")
			if err := a.ca.ClusterSnapshot.AddNodeInfo(info); err != nil {
				return nil, err
			}
		}
	}
	var starting []string
	for _, names := range registered {
		starting = append(starting, names...)
	}
	for _, name := range starting {
		if err := a.ca.ClusterSnapshot.RemoveNodeInfo(ctx, name); err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(slices.Clone(nodes), func(node *corev1.Node) bool { return slices.Contains(starting, node.Name) }), nil
}

func (a *autoscaler) areAllNew(pods []*corev1.Pod, now time.Time) bool {
	anyGPU, oldestWithGPU := coreutils.GetOldestCreateTimeWithGpu(pods)
	return now.Sub(coreutils.GetOldestCreateTime(pods)) < a.settings.scaled(newPodBuffer) ||
		anyGPU && now.Sub(oldestWithGPU) < a.settings.scaled(newGPUPodBuffer)
}

func (a *autoscaler) scaleUp(ctx context.Context, pods []*corev1.Pod, daemonSets []*appsv1.DaemonSet) error {
	infos, err := a.ca.ClusterSnapshot.ListNodeInfos()
	if err != nil {
		return err
	}
	var nodes []*corev1.Node
	for _, info := range infos {
		nodes = append(nodes, info.Node())
	}
	result, err := a.orchestrator.ScaleUp(ctx, pods, nodes, daemonSets, a.ca.TemplateNodeInfoRegistry.GetNodeInfos(), false)
	// This records the events TriggeredScaleUp and NotTriggerScaleUp on the pods.
	a.processors.ScaleUpStatusProcessor.Process(ctx, a.ca, result)
	return err
}

func (a *autoscaler) writeStatus(ctx context.Context, now time.Time) {
	// It logs its own errors.
	_, _ = stateutils.WriteStatusConfigMap(ctx, a.ca.ClientSet, a.ca.ConfigNamespace, *a.state.GetStatus(ctx, now), a.ca.LogRecorder, a.ca.StatusConfigMapName, now)
}

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
	"sigs.k8s.io/cluster-autoscaler/pkg/cloudprovider"
	"sigs.k8s.io/cluster-autoscaler/pkg/core/scaledown/budgets"
	"sigs.k8s.io/cluster-autoscaler/pkg/core/scaledown/pdb"
	"sigs.k8s.io/cluster-autoscaler/pkg/core/scaledown/status"
	coreutils "sigs.k8s.io/cluster-autoscaler/pkg/core/utils"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator/drainability/rules"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator/framework"
	"sigs.k8s.io/cluster-autoscaler/pkg/utils/daemonset"
	kubeutil "sigs.k8s.io/cluster-autoscaler/pkg/utils/kubernetes"
	"sigs.k8s.io/cluster-autoscaler/pkg/utils/taints"
)

// Timers of CA's actuator.
const (
	evictionRetry      = 10 * time.Second
	terminationTimeout = 10*time.Minute + 30*time.Second
	cloudDeletionTime  = 5 * time.Minute
)

// startRemovals starts to remove as many of the nodes as CA's limits on parallelism allow.
func (a *autoscaler) startRemovals(ctx context.Context, empty, occupied []*corev1.Node) {
	emptyViews, occupiedViews := budgets.NewScaleDownBudgetProcessor(a.ca).CropNodes(ctx, a.deletions, empty, occupied)
	for _, view := range slices.Concat(emptyViews, occupiedViews) {
		for _, node := range view.Nodes {
			if _, err := taints.MarkToBeDeleted(ctx, node, a.ca.ClientSet, a.ca.CordonNodeBeforeTerminate); err != nil {
				klog.ErrorS(err, "Failed to taint the node", "node", node.Name)
				continue
			}
			drain := slices.Contains(occupiedViews, view)
			if drain {
				a.deletions.StartDeletionWithDrain(view.Group.Id(), node.Name)
			} else {
				a.deletions.StartDeletion(view.Group.Id(), node.Name)
			}
			go a.finishRemoval(ctx, view.Group, node, drain)
		}
	}
}

// finishRemoval removes a tainted node, or takes the taint off again if that fails.
func (a *autoscaler) finishRemoval(ctx context.Context, g cloudprovider.NodeGroup, node *corev1.Node, drain bool) {
	result := status.NodeDeleteResult{ResultType: status.NodeDeleteOk}
	if err := a.remove(ctx, g, node, drain); err != nil {
		klog.ErrorS(err, "Gave up removing the node", "node", node.Name)
		result = status.NodeDeleteResult{ResultType: status.NodeDeleteErrorFailedToDelete, Err: err}
		if _, err := taints.CleanToBeDeleted(ctx, node, a.ca.ClientSet, a.ca.CordonNodeBeforeTerminate); err != nil {
			klog.ErrorS(err, "Failed to untaint the node", "node", node.Name)
		}
	}
	a.deletions.EndDeletion(ctx, g.Id(), node.Name, result)
}

func (a *autoscaler) remove(ctx context.Context, g cloudprovider.NodeGroup, node *corev1.Node, drain bool) error {
	// A scheduler that has not seen the taint yet may still bind pods here.
	time.Sleep(a.ca.NodeDeleteDelayAfterTaint)
	move, err := a.podsToMove(ctx, node)
	if err != nil {
		return err
	}
	if !drain && len(move.Pods)+len(move.OnCompletionPods) > 0 {
		return errors.New("the node is no longer empty")
	}
	// As in CA, a DaemonSet's pod does not hold up the removal.
	for _, pod := range daemonset.PodsToEvict(move.DaemonSetPods, drain && a.ca.DaemonSetEvictionForOccupiedNodes) {
		_ = a.evict(ctx, pod)
	}
	if err := a.evictAndWait(ctx, move.Pods); err != nil {
		return err
	}
	if err := g.DeleteNodes(ctx, []*corev1.Node{node}); err != nil {
		a.processors.ScaleStateNotifier.RegisterFailedScaleDown(g, err.Error(), time.Now())
		return err
	}
	now := time.Now()
	a.processors.ScaleStateNotifier.RegisterScaleDown(g, node.Name, now, now.Add(a.settings.scaled(cloudDeletionTime)))
	return nil
}

// podsToMove applies CA's drain rules to the pods that are bound to the node by now.
// As in CA's actuator, nominated pods no longer count, and pods of every scheduler do.
func (a *autoscaler) podsToMove(ctx context.Context, node *corev1.Node) (simulator.PodMoveInfo, error) {
	pods, err := a.ca.AllPodLister().List()
	if err != nil {
		return simulator.PodMoveInfo{}, fmt.Errorf("listing pods: %w", err)
	}
	info := framework.NewNodeInfo(node, nil)
	for _, pod := range coreutils.FilterOutExpendablePods(kubeutil.ScheduledPods(pods), a.ca.ExpendablePodsPriorityCutoff) {
		if pod.Spec.NodeName == node.Name {
			info.AddPod(framework.NewPodInfo(pod, nil))
		}
	}
	tracker := pdb.NewBasicRemainingPdbTracker()
	if err := a.loadBudgets(tracker); err != nil {
		return simulator.PodMoveInfo{}, err
	}
	return simulator.GetPodsToMove(ctx, info, a.deleteOptions, rules.Default(a.deleteOptions), a.ca.ListerRegistry, tracker, time.Now())
}

// evictAndWait evicts the pods, retrying those that are refused, and waits until they are gone.
func (a *autoscaler) evictAndWait(ctx context.Context, pods []*corev1.Pod) error {
	interval := a.settings.scaled(evictionRetry)
	deadline := time.Now().Add(a.ca.MaxPodEvictionTime)
	for remaining := pods; len(remaining) > 0; {
		var refused []*corev1.Pod
		for _, pod := range remaining {
			err := a.evict(ctx, pod)
			if err == nil {
				continue
			}
			if time.Now().After(deadline) {
				return fmt.Errorf("evicting pod %s: %w", klog.KObj(pod), err)
			}
			refused = append(refused, pod)
		}
		remaining = refused
		if len(remaining) > 0 {
			time.Sleep(interval)
		}
	}

	ctx, cancel := context.WithTimeout(ctx, a.settings.scaled(terminationTimeout))
	defer cancel()
	for _, pod := range pods {
		err := wait.PollUntilContextCancel(ctx, interval/2, true, func(ctx context.Context) (bool, error) {
			current, err := a.ca.ClientSet.CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
			return apierrors.IsNotFound(err) || err == nil && current.UID != pod.UID, nil
		})
		if err != nil {
			return fmt.Errorf("waiting for pod %s to go: %w", klog.KObj(pod), err)
		}
	}
	return nil
}

func (a *autoscaler) evict(ctx context.Context, pod *corev1.Pod) error {
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
	err := a.ca.ClientSet.CoreV1().Pods(pod.Namespace).EvictV1(ctx, eviction)
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

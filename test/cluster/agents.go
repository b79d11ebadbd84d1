package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/daemongate/daemongate/test/build"
)

// AgentPod waits until the DaemonSet has a pod on the node, and returns it.
func (c *Cluster) AgentPod(ctx context.Context, node string, ds *appsv1.DaemonSet) (pod *corev1.Pod, err error) {
	err = wait.PollUntilContextTimeout(ctx, 25*time.Millisecond, 2*time.Minute, true, func(ctx context.Context) (bool, error) {
		pods, err := c.Client.CoreV1().Pods(ds.Namespace).List(ctx, metav1.ListOptions{
			FieldSelector: "spec.nodeName=" + node, LabelSelector: metav1.FormatLabelSelector(ds.Spec.Selector),
		})
		if err != nil {
			return false, err
		}
		i := slices.IndexFunc(pods.Items, func(p corev1.Pod) bool { return p.DeletionTimestamp == nil })
		if i >= 0 {
			pod = &pods.Items[i]
		}
		return i >= 0, nil
	})
	if err != nil {
		return nil, fmt.Errorf("waiting for the pod of %s on %s: %w", ds.Name, node, err)
	}
	return pod, nil
}

// HasReadyPod reports whether a workload from package build has a Ready pod. For a DaemonSet, that pod must be on the node.
func (c *Cluster) HasReadyPod(ctx context.Context, workload, node string) bool {
	pods, err := c.Client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{LabelSelector: "daemonset=" + workload})
	return err == nil && slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool {
		return reportedState(&pod) == build.Ready && (pod.Spec.NodeName == node || metav1.GetControllerOf(&pod).Kind != "DaemonSet")
	})
}

// SetAgent has the node's kubelet report on the DaemonSet's pod.
func (c *Cluster) SetAgent(ctx context.Context, node string, ds *appsv1.DaemonSet, state build.State) error {
	pod, err := c.AgentPod(ctx, node, ds)
	if err != nil {
		return err
	}
	return c.SetPodState(ctx, pod, state)
}

// SetPodState has the kubelet report on a pod.
func (c *Cluster) SetPodState(ctx context.Context, pod *corev1.Pod, state build.State) error {
	pods := c.Client.CoreV1().Pods(pod.Namespace)
	return modify(ctx, pods.Get, pods.UpdateStatus, pod.Name, func(pod *corev1.Pod) { build.SetStatus(pod, state, time.Now()) })
}

// SetNodeReady has the kubelet report on its node.
func (c *Cluster) SetNodeReady(ctx context.Context, name string, ready bool) error {
	status := corev1.ConditionFalse
	if ready {
		status = corev1.ConditionTrue
	}
	return c.ChangeNodeStatus(ctx, name, func(node *corev1.Node) {
		if node.Status.Conditions[0].Status != status {
			node.Status.Conditions[0] = corev1.NodeCondition{Type: corev1.NodeReady, Status: status, LastTransitionTime: metav1.Now()}
		}
	})
}

// RegisterDriver adds a CSI driver to the node's CSINode.
func (c *Cluster) RegisterDriver(ctx context.Context, node, driver string) error {
	registered := build.CSINode(node, driver)
	if err := c.Create(ctx, registered); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return Change(ctx, c.Client.StorageV1().CSINodes(), node, func(csiNode *storagev1.CSINode) {
		if !slices.ContainsFunc(csiNode.Spec.Drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == driver }) {
			csiNode.Spec.Drivers = append(csiNode.Spec.Drivers, registered.Spec.Drivers...)
		}
	})
}

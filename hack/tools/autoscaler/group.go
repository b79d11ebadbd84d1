package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/cluster-autoscaler/pkg/cloudprovider"
	"sigs.k8s.io/cluster-autoscaler/pkg/config"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator/framework"
)

const groupLabel = "eks.amazonaws.com/nodegroup"

var _ cloudprovider.NodeGroup = (*group)(nil)

// groupSpec is a value in the ConfigMap of groups.
type groupSpec struct {
	Min int `json:"min"`
	Max int `json:"max"`
	// Size is a desired size set by hand. When it changes, the group grows to at least that.
	Size     int         `json:"size"`
	Template corev1.Node `json:"template"`
}

// group is a node group. A launch never fails, so its target size is its number of machines.
type group struct {
	cloud    *cloud
	name     string
	spec     groupSpec
	launches int
	// machines holds, by providerID, the timer that creates each machine's Node.
	machines map[string]*time.Timer
}

// launchLocked starts a machine, whose Node appears after the boot time.
func (g *group) launchLocked(ctx context.Context) {
	g.launches++
	node := g.newNodeLocked(fmt.Sprintf("%s-%d", g.name, g.launches))
	node.Spec.ProviderID = providerPrefix + node.Name
	klog.InfoS("Launched a node", "group", g.name, "node", node.Name)
	g.machines[node.Spec.ProviderID] = time.AfterFunc(g.cloud.bootTime, func() {
		setReady(node)
		if _, err := g.cloud.client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{}); err != nil {
			klog.ErrorS(err, "The node failed to register", "node", node.Name)
		}
	})
}

func (g *group) newNodeLocked(name string) *corev1.Node {
	node := g.spec.Template.DeepCopy()
	node.ObjectMeta = metav1.ObjectMeta{Name: name, Labels: node.Labels, Annotations: node.Annotations}
	metav1.SetMetaDataLabel(&node.ObjectMeta, groupLabel, g.name)
	metav1.SetMetaDataLabel(&node.ObjectMeta, corev1.LabelHostname, name)
	return node
}

// setReady sets Ready as the first condition, where the simulated kubelets look for it.
func setReady(node *corev1.Node) {
	now := metav1.Now()
	others := slices.DeleteFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
	node.Status.Conditions = slices.Concat([]corev1.NodeCondition{
		{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: now, LastTransitionTime: now},
	}, others)
}

func (g *group) IncreaseSize(ctx context.Context, delta int) error {
	g.cloud.mu.Lock()
	defer g.cloud.mu.Unlock()
	if len(g.machines)+delta > g.spec.Max {
		return fmt.Errorf("%d more nodes would exceed the maximum size %d of group %s", delta, g.spec.Max, g.name)
	}
	for range delta {
		g.launchLocked(ctx)
	}
	return nil
}

// DecreaseTargetSize always fails. CA calls it when a scale-up times out, but it
// may only cancel launches that have no machine yet.
func (*group) DecreaseTargetSize(context.Context, int) error {
	return errors.New("every requested machine is already running")
}

// DeleteNodes ends the machines, and deletes their Nodes as a cloud controller would.
func (g *group) DeleteNodes(ctx context.Context, nodes []*corev1.Node) error {
	for _, node := range nodes {
		if err := g.terminate(node.Spec.ProviderID); err != nil {
			return err
		}
		// CA names an unregistered node after its providerID, so node.Name will not do.
		name := strings.TrimPrefix(node.Spec.ProviderID, providerPrefix)
		err := g.cloud.client.CoreV1().Nodes().Delete(ctx, name, metav1.DeleteOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("deleting node %s: %w", name, err)
		}
		klog.InfoS("Removed a node", "group", g.name, "node", name)
	}
	return nil
}

func (g *group) terminate(providerID string) error {
	g.cloud.mu.Lock()
	defer g.cloud.mu.Unlock()
	boot, found := g.machines[providerID]
	if !found {
		return fmt.Errorf("group %s has no machine %s", g.name, providerID)
	}
	if len(g.machines) <= g.spec.Min {
		return fmt.Errorf("group %s is at its minimum size %d", g.name, g.spec.Min)
	}
	boot.Stop()
	delete(g.machines, providerID)
	return nil
}

func (g *group) Nodes(context.Context) ([]cloudprovider.Instance, error) {
	g.cloud.mu.Lock()
	defer g.cloud.mu.Unlock()
	var instances []cloudprovider.Instance
	for id := range g.machines {
		instances = append(instances, cloudprovider.Instance{Id: id})
	}
	return instances, nil
}

func (g *group) TemplateNodeInfo(context.Context) (*framework.NodeInfo, error) {
	g.cloud.mu.Lock()
	defer g.cloud.mu.Unlock()
	node := g.newNodeLocked(g.name + "-template")
	setReady(node)
	return framework.NewNodeInfo(node, nil), nil
}

func (g *group) MinSize(context.Context) int {
	g.cloud.mu.Lock()
	defer g.cloud.mu.Unlock()
	return g.spec.Min
}

func (g *group) MaxSize(context.Context) int {
	g.cloud.mu.Lock()
	defer g.cloud.mu.Unlock()
	return g.spec.Max
}

func (g *group) TargetSize(context.Context) (int, error) {
	g.cloud.mu.Lock()
	defer g.cloud.mu.Unlock()
	return len(g.machines), nil
}

func (*group) GetOptions(_ context.Context, defaults config.NodeGroupAutoscalingOptions) (*config.NodeGroupAutoscalingOptions, error) {
	return &defaults, nil
}

func (g *group) Id() string { return g.name } //nolint:revive // CA's interface spells it so.

func (g *group) Debug(context.Context) string                { return g.name }
func (*group) Exist(context.Context) bool                    { return true }
func (*group) Autoprovisioned(context.Context) bool          { return false }
func (*group) Delete(context.Context) error                  { return cloudprovider.ErrNotImplemented }
func (*group) AtomicIncreaseSize(context.Context, int) error { return cloudprovider.ErrNotImplemented }

func (*group) ForceDeleteNodes(context.Context, []*corev1.Node) error {
	return cloudprovider.ErrNotImplemented
}

func (*group) Create(context.Context) (cloudprovider.NodeGroup, error) {
	return nil, cloudprovider.ErrAlreadyExist
}

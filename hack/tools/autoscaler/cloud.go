package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	"sigs.k8s.io/cluster-autoscaler/pkg/cloudprovider"
	caerrors "sigs.k8s.io/cluster-autoscaler/pkg/utils/errors"
	"sigs.k8s.io/cluster-autoscaler/pkg/utils/gpu"
)

const (
	groupsConfigMap = "node-groups"
	// providerPrefix is followed by the node's name in a providerID.
	providerPrefix = "fake-cloud:///"
)

var _ cloudprovider.CloudProvider = (*cloud)(nil)

// cloud is a cloud provider whose groups are the keys of a ConfigMap.
type cloud struct {
	client   kubernetes.Interface
	bootTime time.Duration

	mu     sync.Mutex // Also guards the state of each group.
	groups map[string]*group
}

// Refresh reads the groups again. A group whose key is gone or invalid stays as it was.
func (c *cloud) Refresh(ctx context.Context) error {
	configMap, err := c.client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, groupsConfigMap, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("reading the node groups: %w", err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, value := range configMap.Data {
		var spec groupSpec
		if err := json.Unmarshal([]byte(value), &spec); err != nil {
			klog.ErrorS(err, "Ignoring an invalid node group", "configMap", klog.KObj(configMap), "key", name)
			continue
		}
		g, known := c.groups[name]
		if !known {
			g = &group{cloud: c, name: name, machines: map[string]*time.Timer{}}
			c.groups[name] = g
		}
		resized := spec.Size != g.spec.Size
		g.spec = spec
		for resized && len(g.machines) < spec.Size {
			g.launchLocked(ctx)
		}
	}
	return nil
}

func (c *cloud) NodeGroups(context.Context) []cloudprovider.NodeGroup {
	c.mu.Lock()
	defer c.mu.Unlock()
	var groups []cloudprovider.NodeGroup
	for _, name := range slices.Sorted(maps.Keys(c.groups)) {
		groups = append(groups, c.groups[name])
	}
	return groups
}

func (c *cloud) NodeGroupForNode(_ context.Context, node *corev1.Node) (cloudprovider.NodeGroup, error) {
	if g := c.groupOf(node); g != nil {
		return g, nil
	}
	return nil, nil
}

func (c *cloud) HasInstance(_ context.Context, node *corev1.Node) (bool, error) {
	// CA would count a node of no group as deleted if the answer were false.
	foreign := !strings.HasPrefix(node.Spec.ProviderID, providerPrefix)
	return foreign || c.groupOf(node) != nil, nil
}

// groupOf returns the group that runs the node's machine, or nil.
func (c *cloud) groupOf(node *corev1.Node) *group {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, g := range c.groups {
		if _, found := g.machines[node.Spec.ProviderID]; found {
			return g
		}
	}
	return nil
}

func (c *cloud) GetNodeGpuConfig(ctx context.Context, node *corev1.Node) *cloudprovider.GpuConfig {
	return gpu.GetNodeGPUFromCloudProvider(ctx, c, node)
}

func (*cloud) GetResourceLimiter(context.Context) (*cloudprovider.ResourceLimiter, error) {
	return cloudprovider.NewResourceLimiter(nil, nil), nil
}

func (*cloud) Name() string                                               { return "fake-cloud" }
func (*cloud) GPULabel(context.Context) string                            { return "k8s.amazonaws.com/accelerator" }
func (*cloud) GetAvailableGPUTypes(context.Context) map[string]struct{}   { return nil }
func (*cloud) GetAvailableMachineTypes(context.Context) ([]string, error) { return nil, nil }
func (*cloud) Cleanup(context.Context) error                              { return nil }

func (*cloud) Pricing(context.Context) (cloudprovider.PricingModel, caerrors.AutoscalerError) {
	return nil, cloudprovider.ErrNotImplemented
}

func (*cloud) NewNodeGroup(context.Context, string, map[string]string, map[string]string, []corev1.Taint, map[string]resource.Quantity) (cloudprovider.NodeGroup, error) {
	return nil, cloudprovider.ErrNotImplemented
}

package agentreadiness

import (
	"fmt"
	"math"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	"k8s.io/client-go/tools/cache"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/utils/ptr"

	"github.com/daemongate/daemongate/pkg/needs"
)

const podsByNode = "daemongate.io/node"

// cluster reads the informers' caches. They are never behind an event handler,
// ours or the scheduler's, and unlike the snapshot they may be read at any time.
type cluster struct {
	needs.Listers
	nodes    corelisters.NodeLister
	csiNodes storagelisters.CSINodeLister
	pods     cache.Indexer
	// lowestPriority is the lowest that any bound pod has had.
	lowestPriority atomic.Int32
}

func newCluster(factory informers.SharedInformerFactory) (*cluster, error) {
	core := factory.Core().V1()
	pods := core.Pods().Informer()
	// Another profile may have added it.
	if _, indexed := pods.GetIndexer().GetIndexers()[podsByNode]; !indexed {
		if err := pods.AddIndexers(cache.Indexers{podsByNode: nodeOfPod}); err != nil {
			return nil, fmt.Errorf("indexing pods by node: %w", err)
		}
	}
	c := &cluster{Listers: needs.ListersOf(factory), nodes: core.Nodes().Lister(), csiNodes: factory.Storage().V1().CSINodes().Lister(), pods: pods.GetIndexer()}
	c.lowestPriority.Store(math.MaxInt32)
	return c, nil
}

func nodeOfPod(object any) ([]string, error) {
	if pod, ok := object.(*corev1.Pod); ok && pod.Spec.NodeName != "" {
		return []string{pod.Spec.NodeName}, nil
	}
	return nil, nil
}

// node returns nil for one that is gone.
func (c *cluster) node(name string) *corev1.Node {
	node, _ := c.nodes.Get(name)
	return node
}

// Pod implements readiness.Caches.
func (c *cluster) Pod(pod *corev1.Pod) *corev1.Pod {
	object, _, _ := c.pods.GetByKey(pod.Namespace + "/" + pod.Name)
	if newest, ok := object.(*corev1.Pod); ok && newest.UID == pod.UID {
		return newest
	}
	return nil
}

// CSINode implements readiness.Caches.
func (c *cluster) CSINode(name string) *storagev1.CSINode {
	csiNode, _ := c.csiNodes.Get(name)
	return csiNode
}

// pending returns the newest version of a pod, or nil once it is bound or gone.
func (c *cluster) pending(pod *corev1.Pod) *corev1.Pod {
	if newest := c.Pod(pod); newest != nil && newest.Spec.NodeName == "" && newest.DeletionTimestamp == nil {
		return newest
	}
	return nil
}

// newest is for a pod's labels and annotations, which the scheduler's own copy lags behind.
func (c *cluster) newest(pod *corev1.Pod) *corev1.Pod {
	if newest := c.pending(pod); newest != nil {
		return newest
	}
	return pod
}

func (c *cluster) boundTo(node string) []*corev1.Pod {
	objects, _ := c.pods.ByIndex(podsByNode, node)
	pods := make([]*corev1.Pod, len(objects))
	for i, object := range objects {
		pods[i] = object.(*corev1.Pod)
	}
	return pods
}

// notePriority is called by the pod handler alone, so it needs no compare-and-swap.
func (c *cluster) notePriority(bound *corev1.Pod) {
	if priority := corev1helpers.PodPriority(bound); priority < c.lowestPriority.Load() {
		c.lowestPriority.Store(priority)
	}
}

// mayPreempt is false only for a pod that has no possible victim.
func (c *cluster) mayPreempt(pod *corev1.Pod) bool {
	return ptr.Deref(pod.Spec.PreemptionPolicy, corev1.PreemptLowerPriority) != corev1.PreemptNever &&
		corev1helpers.PodPriority(pod) > c.lowestPriority.Load()
}

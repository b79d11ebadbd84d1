// Package caches answers questions about pods, nodes and volumes from the scheduler's informers.
package caches

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/daemongate/daemongate/internal/install/placeholders"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/room/fit"
)

// The index has bound pods under their node's name, and some pods under a key that no node can have.
const podIndex, repelsBeyondNode, isPlaceholder = "daemongate.io/pods", "/repels", "/placeholder"

func claimKey(namespace, name string) string { return "/claim/" + namespace + "/" + name }

// Caches reads the informers' stores. They are never behind an event handler, and unlike the snapshot they may be read at any time.
type Caches struct {
	needs.Listers
	Nodes    corelisters.NodeLister
	csiNodes storagelisters.CSINodeLister
	pods     cache.Indexer
}

// New returns the Caches of a factory. It adds an index, so it must be called before the factory starts.
func New(factory informers.SharedInformerFactory) (*Caches, error) {
	pods := factory.Core().V1().Pods().Informer()
	if err := pods.AddIndexers(cache.Indexers{podIndex: indexPod}); err != nil {
		return nil, fmt.Errorf("indexing pods by node: %w", err)
	}
	return &Caches{needs.ListersOf(factory), factory.Core().V1().Nodes().Lister(), factory.Storage().V1().CSINodes().Lister(), pods.GetIndexer()}, nil
}

func indexPod(object any) ([]string, error) {
	pod := object.(*corev1.Pod)
	switch {
	case pod.Spec.NodeName == "" && pod.Namespace == placeholders.Namespace:
		return []string{isPlaceholder}, nil
	case pod.Spec.NodeName == "":
		return nil, nil
	}
	keys := []string{pod.Spec.NodeName}
	if fit.RepelsBeyondNode(pod) {
		keys = append(keys, repelsBeyondNode)
	}
	for i := range pod.Spec.Volumes {
		if source := pod.Spec.Volumes[i].PersistentVolumeClaim; source != nil {
			keys = append(keys, claimKey(pod.Namespace, source.ClaimName))
		}
	}
	return keys, nil
}

// UsersOf returns the bound pods that name a PersistentVolumeClaim.
func (c *Caches) UsersOf(namespace, claim string) []*corev1.Pod {
	return c.indexed(claimKey(namespace, claim))
}

// BoundPods returns the pods on a node.
func (c *Caches) BoundPods(node string) []*corev1.Pod { return c.indexed(node) }

// RepellingBeyondNode returns the bound pods whose anti-affinity covers more than their own node.
func (c *Caches) RepellingBeyondNode() []*corev1.Pod { return c.indexed(repelsBeyondNode) }

// Placeholders returns the unbound pods in the placeholders' namespace. The scheduler's informer has no index by namespace.
func (c *Caches) Placeholders() []*corev1.Pod { return c.indexed(isPlaceholder) }

func (c *Caches) indexed(key string) []*corev1.Pod {
	objects, _ := c.pods.ByIndex(podIndex, key)
	pods := make([]*corev1.Pod, len(objects))
	for i, object := range objects {
		pods[i] = object.(*corev1.Pod)
	}
	return pods
}

// Node returns the named node, or nil if it is gone.
func (c *Caches) Node(name string) *corev1.Node {
	node, _ := c.Nodes.Get(name)
	return node
}

// CSINode implements readiness.Caches.
func (c *Caches) CSINode(name string) *storagev1.CSINode {
	csiNode, _ := c.csiNodes.Get(name)
	return csiNode
}

// Pod implements readiness.Caches.
func (c *Caches) Pod(pod *corev1.Pod) *corev1.Pod {
	object, _, _ := c.pods.GetByKey(pod.Namespace + "/" + pod.Name)
	if newest, ok := object.(*corev1.Pod); ok && newest.UID == pod.UID {
		return newest
	}
	return nil
}

// Pending returns the newest version of a pod, or nil once it is bound or gone.
func (c *Caches) Pending(pod *corev1.Pod) *corev1.Pod {
	if newest := c.Pod(pod); newest != nil && newest.Spec.NodeName == "" && newest.DeletionTimestamp == nil {
		return newest
	}
	return nil
}

// NamespaceLabels returns nil for a namespace that is not known.
func (c *Caches) NamespaceLabels(name string) labels.Set {
	if namespace, err := c.Namespaces.Get(name); err == nil {
		return namespace.Labels
	}
	return nil
}

// Selector returns a test of whether a node's labels suit the pod and its volumes.
func (c *Caches) Selector(pod *corev1.Pod) func(*corev1.Node) bool {
	ask, volumes := fit.AskOf(pod), c.VolumeAffinities(pod)
	return func(node *corev1.Node) bool { return ask.Selects(node) && fit.MatchesAll(volumes, node) }
}

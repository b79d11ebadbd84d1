package waiting

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	resourcehelper "k8s.io/component-helpers/resource"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"
	schedutil "k8s.io/kubernetes/pkg/scheduler/util"

	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/room/fit"
)

// class is pods that ask the same of a node, so that ten thousand of them cost one check when a node changes.
type class struct {
	key string
	// target is the node that a DaemonSet's pod is meant for, or anyNode.
	target   string
	needs    needs.Needs
	priority int32
	affinity nodeaffinity.RequiredNodeAffinity
	// volumes is where each of the pods' bound volumes can be used.
	volumes []*corev1.NodeSelector
	// members are in the order in which they began to wait.
	members []*entry
}

const anyNode = "*"

// classesFor returns the classes that may select a node, or all for nil.
func (b *Board) classesFor(node *corev1.Node) []*class {
	if node == nil {
		return slices.Collect(maps.Values(b.classes))
	}
	return append(b.classesByTarget[anyNode].UnsortedList(), b.classesByTarget[node.Name].UnsortedList()...)
}

// selects reports whether the node's labels suit the pods and their volumes.
func (c *class) selects(node *corev1.Node) bool {
	matches, _ := c.affinity.Match(node)
	for i := 0; matches && i < len(c.volumes); i++ {
		matches, _ = corev1helpers.MatchNodeSelectorTerms(node, c.volumes[i])
	}
	return matches
}

func (b *Board) joinClass(e *entry, needed needs.Needs) {
	c := &class{needs: needed, priority: corev1helpers.PodPriority(e.pod), volumes: b.volumeAffinities(e.pod)}
	c.key = fmt.Sprint(workloadOf(e.pod), needed, c.priority, c.volumes, schedutil.GetHostPorts(e.pod), demandsOf(e.pod))
	if e.class != nil && e.class.key == c.key {
		return
	}
	b.leaveClass(e)
	if b.classes[c.key] == nil {
		c.affinity, c.target, b.classes[c.key] = nodeaffinity.GetRequiredNodeAffinity(e.pod), targetOf(e.pod), c
		b.classesByTarget.add(c.target, c)
	}
	e.class = b.classes[c.key]
	e.class.members = append(e.class.members, e)
}

func (b *Board) leaveClass(e *entry) {
	if c := e.class; c != nil {
		e.class, c.members = nil, slices.DeleteFunc(c.members, func(member *entry) bool { return member == e })
		if len(c.members) == 0 {
			delete(b.classes, c.key)
			b.classesByTarget.remove(c.target, c)
		}
	}
}

func (b *Board) volumeAffinities(pod *corev1.Pod) (required []*corev1.NodeSelector) {
	for i := range pod.Spec.Volumes {
		claim, err := b.caches.Claims.PersistentVolumeClaims(pod.Namespace).Get(needs.ClaimName(pod, &pod.Spec.Volumes[i]))
		if err != nil {
			continue
		}
		if volume, err := b.caches.Volumes.Get(claim.Spec.VolumeName); err == nil && volume.Spec.NodeAffinity != nil {
			required = append(required, volume.Spec.NodeAffinity.Required)
		}
	}
	return required
}

func targetOf(pod *corev1.Pod) string {
	if node, err := daemonutil.GetTargetNodeName(pod); err == nil && needs.DaemonSetOf(pod) != nil {
		return node
	}
	return anyNode
}

// workloadOf is empty where the rest of a class's key says all that decides a pod's fit.
func workloadOf(pod *corev1.Pod) string {
	if fit.CanHold(pod) && needs.DaemonSetOf(pod) == nil {
		return ""
	}
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return string(owner.UID)
	}
	return pod.Namespace + "/" + labels.Set(pod.Labels).String()
}

func demandsOf(pod *corev1.Pod) string {
	// Encoding these types cannot fail.
	encoded, _ := (&corev1.PodSpec{
		Resources:    &corev1.ResourceRequirements{Requests: resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})},
		NodeSelector: pod.Spec.NodeSelector, Affinity: pod.Spec.Affinity, Tolerations: pod.Spec.Tolerations,
	}).Marshal()
	return string(encoded)
}

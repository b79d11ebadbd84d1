package observer

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
)

// world is the cluster at one point of its history. Keys are name, or namespace/name.
type world struct {
	nodes      map[string]*corev1.Node
	csiNodes   map[string]*storagev1.CSINode
	namespaces map[string]*corev1.Namespace
	claims     map[string]*corev1.PersistentVolumeClaim
	volumes    map[string]*corev1.PersistentVolume
	pending    map[string]*corev1.Pod
	daemonSets map[string]types.UID
	// bound and ready are by node: the pods that are bound to it, and the DaemonSets that are ready on it.
	bound map[string]map[string]*corev1.Pod
	ready map[string]map[string]bool
}

// change is one step of the history, which can be taken back.
type change struct {
	at       time.Time
	do, undo func()
	// bound is the pod that this step binds, and evicted the one that it marks as preempted.
	bound, evicted *corev1.Pod
	// preemptedBy is the scheduler whose victim this step marks or deletes, or "".
	preemptedBy string
}

// history records every change. It is judged afterwards, so that the checks take no CPU from what is being measured.
type history struct {
	world
	changes []*change
}

func newHistory() *history {
	return &history{world: world{
		nodes: map[string]*corev1.Node{}, csiNodes: map[string]*storagev1.CSINode{}, namespaces: map[string]*corev1.Namespace{},
		claims: map[string]*corev1.PersistentVolumeClaim{}, volumes: map[string]*corev1.PersistentVolume{},
		daemonSets: map[string]types.UID{},
		pending:    map[string]*corev1.Pod{}, bound: map[string]map[string]*corev1.Pod{}, ready: map[string]map[string]bool{},
	}}
}

// record sets an entry of one of the world's maps. The zero value deletes it.
func record[V comparable](h *history, in map[string]V, key string, value V, now time.Time) *change {
	put := func(value V) func() {
		return func() {
			in[key] = value
			if value == *new(V) {
				delete(in, key)
			}
		}
	}
	c := &change{at: now, do: put(value), undo: put(in[key])}
	c.do()
	h.changes = append(h.changes, c)
	return c
}

func onNode[V comparable](byNode map[string]map[string]V, node string) map[string]V {
	if byNode[node] == nil {
		byNode[node] = map[string]V{}
	}
	return byNode[node]
}

// setPod records a pod's new version, or its deletion if pod is nil. wasOn is the pod's node until now.
func (h *history) setPod(key string, pod *corev1.Pod, wasOn string, now time.Time) {
	wasPending := h.pending[key] != nil
	switch {
	case pod == nil && wasOn != "":
		old := h.bound[wasOn][key]
		if c := record(h, h.bound[wasOn], key, nil, now); old != nil {
			c.preemptedBy = preemptedBy(old)
		}
	case pod == nil || pod.Spec.NodeName == "":
		record(h, h.pending, key, pod, now)
	default:
		old := h.bound[wasOn][key]
		c := record(h, onNode(h.bound, pod.Spec.NodeName), key, pod, now)
		if wasPending {
			c.bound = pod
			record(h, h.pending, key, nil, now)
		} else if old != nil && preemptedBy(old) == "" && preemptedBy(pod) != "" {
			c.evicted, c.preemptedBy = pod, preemptedBy(pod)
		}
	}
}

// preemptedBy returns the name of the scheduler that has marked the pod as its victim, if any has.
func preemptedBy(pod *corev1.Pod) (scheduler string) {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.DisruptionTarget && c.Reason == corev1.PodReasonPreemptionByScheduler {
			scheduler, _, _ = strings.Cut(c.Message, ":")
		}
	}
	return scheduler
}

// replay calls visit for each change, with the world as it was just before that change. visit must leave the world unchanged.
func (h *history) replay(visit func(index int, next *change)) {
	for _, c := range slices.Backward(h.changes) {
		c.undo()
	}
	for i, c := range h.changes {
		visit(i, c)
		c.do()
	}
}

// lookBack undoes the changes before index that pick chooses, newest first and no further back than limit, until found is true.
// It returns the last change undone, or nil if found never was true. It restores the world before it returns.
func (h *history) lookBack(index int, limit time.Duration, pick func(*change) bool, found func() bool) *change {
	var undone []*change
	defer func() {
		for _, c := range slices.Backward(undone) {
			c.do()
		}
	}()
	for _, c := range slices.Backward(h.changes[:index]) {
		if h.changes[index].at.Sub(c.at) > limit {
			break
		}
		if !pick(c) {
			continue
		}
		c.undo()
		undone = append(undone, c)
		if found() {
			return c
		}
	}
	return nil
}

// bindsAfter returns the pods that are bound within a time after the change at index.
func (h *history) bindsAfter(index int, within time.Duration) (pods []*corev1.Pod) {
	for _, c := range h.changes[index+1:] {
		if c.at.Sub(h.changes[index].at) > within {
			break
		}
		if c.bound != nil {
			pods = append(pods, c.bound)
		}
	}
	return pods
}

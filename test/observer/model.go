package observer

import (
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/test/build"
)

// After this long, a Ready from before a reboot counts again.
const staleFor = 30 * time.Second

// model follows the agents on each node as the cluster changes. A nil object is a deletion.
type model struct {
	history *history

	nodes    map[string]*node
	nodeOf   map[string]string
	created  map[string]time.Time
	bindings []Binding
	events   []Event
}

type node struct {
	object *corev1.Node
	pods   map[string]*corev1.Pod
	// stale are the pods that have not been seen unready since the last boot.
	stale  sets.Set[string]
	booted time.Time
	agents map[string]agent
}

type agent struct {
	ready bool
	// since is zero for an agent that has never been ready.
	since time.Time
}

func newModel() *model {
	return &model{history: newHistory(), nodes: map[string]*node{}, nodeOf: map[string]string{}, created: map[string]time.Time{}}
}

func (m *model) node(name string) *node {
	if m.nodes[name] == nil {
		m.nodes[name] = &node{pods: map[string]*corev1.Pod{}, agents: map[string]agent{}}
	}
	return m.nodes[name]
}

func (m *model) setNode(name string, object *corev1.Node, now time.Time) {
	record(m.history, m.history.nodes, name, object, now)
	n := m.node(name)
	if object != nil && n.object == nil {
		m.events = append(m.events, Event{Node: name, At: now})
	}
	if object != nil && (n.object == nil || n.object.Status.NodeInfo.BootID != object.Status.NodeInfo.BootID) {
		n.booted, n.stale = now, sets.New[string]()
		for key, pod := range n.pods {
			if podReady(pod) {
				n.stale.Insert(key)
			}
		}
	}
	n.object = object
	m.judge(name, now)
}

func (m *model) setDaemonSet(name string, object *appsv1.DaemonSet, now time.Time) {
	var uid types.UID
	if object != nil {
		uid = object.UID
	}
	if m.history.daemonSets[name] != uid {
		record(m.history, m.history.daemonSets, name, uid, now)
		for node := range m.nodes {
			m.judge(node, now)
		}
	}
}

func (m *model) setPod(key string, pod *corev1.Pod, now time.Time) {
	if was := m.nodeOf[key]; was != "" && pod != nil && pod.Spec.NodeName != was {
		// It is another pod of the same name.
		m.setPod(key, nil, now)
	}
	wasPending := m.history.pending[key] != nil
	if !wasPending && pod != nil && pod.Spec.NodeName == "" {
		m.created[key] = now
	}
	m.history.setPod(key, pod, m.nodeOf[key], now)
	switch {
	case pod == nil:
		if name, bound := m.nodeOf[key]; bound {
			delete(m.nodes[name].pods, key)
			delete(m.nodeOf, key)
			m.judge(name, now)
		}
	case pod.Spec.NodeName != "":
		n := m.node(pod.Spec.NodeName)
		m.nodeOf[key], n.pods[key] = pod.Spec.NodeName, pod
		if !podReady(pod) {
			n.stale.Delete(key)
		}
		if owner := metav1.GetControllerOfNoCopy(pod); (owner != nil && owner.Kind == "DaemonSet") || len(n.stale) > 0 {
			m.judge(pod.Spec.NodeName, now)
		}
		if wasPending {
			b := n.binding(key, pod, m.history.needsOf(pod), now)
			b.Created = m.created[key]
			m.bindings = append(m.bindings, b)
		}
	}
}

func (m *model) judge(name string, now time.Time) {
	n := m.nodes[name]
	readyOwners := sets.New[types.UID]()
	for key, pod := range n.pods {
		believed := !n.stale.Has(key) || now.Sub(n.booted) >= staleFor
		if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && believed && podReady(pod) && nodeReady(n.object) {
			readyOwners.Insert(owner.UID)
		}
	}
	for ds := range sets.KeySet(m.history.daemonSets).Union(sets.KeySet(n.agents)) {
		if ready := readyOwners.Has(m.history.daemonSets[ds]); ready != n.agents[ds].ready {
			n.agents[ds] = agent{ready, now}
			record(m.history, onNode(m.history.ready, name), ds, ready, now)
			if ready {
				m.events = append(m.events, Event{Node: name, DaemonSet: ds, At: now})
			}
		}
	}
}

func (n *node) binding(key string, pod *corev1.Pod, needs []string, now time.Time) Binding {
	b := Binding{Pod: key, Node: pod.Spec.NodeName, Scheduler: pod.Spec.SchedulerName, At: now}
	for _, ds := range needs {
		switch a := n.agents[ds]; {
		case a.ready && a.since.After(b.Opened):
			b.Opened = a.since
		case !a.ready && a.since.IsZero():
			b.Unready, b.NeverReady = append(b.Unready, ds), true
		case !a.ready:
			b.Unready, b.Lag = append(b.Unready, ds), max(b.Lag, now.Sub(a.since))
		}
	}
	return b
}

// networks are the DaemonSets that tests use as a CNI.
var networks = []string{"kube-system/cni", "kube-system/cilium", "kube-system/aws-node", "kube-system/calico-node"}

// needsOf returns the DaemonSets in the pod's build.NeedsAnnotation. Without that, an ordinary pod needs every CNI that is installed.
func (w *world) needsOf(pod *corev1.Pod) []string {
	if stated, has := pod.Annotations[build.NeedsAnnotation]; has || !isOrdinary(pod) {
		return strings.FieldsFunc(stated, func(r rune) bool { return r == ',' })
	}
	return slices.DeleteFunc(slices.Clone(networks), func(ds string) bool { return w.daemonSets[ds] == "" })
}

// isOrdinary reports whether the pod is on the pod network, is no DaemonSet's, and asks nothing of daemongate.
func isOrdinary(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	for key := range pod.Annotations {
		if strings.HasPrefix(key, "daemongate.io/") {
			return false
		}
	}
	return !pod.Spec.HostNetwork && (owner == nil || owner.Kind != "DaemonSet")
}

func podReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func nodeReady(node *corev1.Node) bool {
	return node != nil && slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

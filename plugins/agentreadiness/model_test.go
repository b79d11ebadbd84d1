package agentreadiness

import (
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
)

// The simulation's agents. The model below restates these args in plain code.
const simulatedAgents = `
stuckAfter: 45s
agents:
  - name: cni
    daemonSets: [{namespace: kube-system, name: cni}]
    pods: {selector: {matchExpressions: [{key: host, operator: DoesNotExist}]}}
  - name: mesh
    daemonSets: [{namespace: kube-system, name: mesh}]
    pods: {namespaceSelector: {matchLabels: {mesh: "on"}}}
    optional: true
    nodes: All
    minReady: 3s
  - name: disk
    daemonSets: [{namespace: kube-system, name: disk}]
    csiDriver: disk.example.com
    failOpenAfter: 20s`

// model is the documented behaviour, recomputed from scratch after each change.
// It calls neither needs nor readiness.
type model struct {
	w *world
	// since is when each fact began to hold, for those that hold now.
	since map[fact]time.Time
	// stale are the agent pods that were Ready when their node last restarted.
	stale     map[types.UID]bool
	restarted map[string]time.Time
	boots     map[string]string
	pods      []*corev1.Pod
	sets      map[string]*appsv1.DaemonSet
}

type fact struct {
	node types.UID
	what string
}

func newModel(w *world) *model {
	return &model{w: w, stale: map[types.UID]bool{}, restarted: map[string]time.Time{}, boots: map[string]string{}}
}

func reportsReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func (m *model) update() {
	m.pods, m.sets = list[*corev1.Pod](m.w), map[string]*appsv1.DaemonSet{}
	for _, ds := range list[*appsv1.DaemonSet](m.w) {
		m.sets[ds.Name] = ds
	}
	wasStale := m.stale
	m.stale = map[types.UID]bool{}
	for _, pod := range m.pods {
		m.stale[pod.UID] = wasStale[pod.UID] && reportsReady(pod)
	}
	before := m.since
	m.since = map[fact]time.Time{}
	for _, node := range list[*corev1.Node](m.w) {
		restarted := m.noteBoot(node)
		note := func(what string, holds bool) {
			f := fact{node.UID, what}
			if since, held := before[f]; holds && held && (!restarted || what == "disk unready") {
				m.since[f] = since
			} else if holds {
				m.since[f] = m.w.time.Now()
			}
		}
		note("up", node.Status.Conditions[0].Status == corev1.ConditionTrue && len(node.Spec.Taints) == 0)
		for name, ds := range m.sets {
			note(name+string(ds.UID), m.podIsReady(node, ds))
		}
		note("disk unready", !m.ready("disk", node))
	}
}

func (m *model) noteBoot(node *corev1.Node) (restarted bool) {
	boot := string(node.UID) + node.Status.NodeInfo.BootID
	if m.boots[node.Name] == boot {
		return false
	}
	m.boots[node.Name], m.restarted[node.Name] = boot, m.w.time.Now()
	for _, pod := range m.pods {
		if pod.Spec.NodeName == node.Name {
			m.stale[pod.UID] = reportsReady(pod)
		}
	}
	return true
}

func (m *model) podIsReady(node *corev1.Node, ds *appsv1.DaemonSet) bool {
	return slices.ContainsFunc(m.pods, func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName == node.Name && len(pod.OwnerReferences) > 0 && pod.OwnerReferences[0].UID == ds.UID &&
			reportsReady(pod) && (!m.stale[pod.UID] || m.w.time.Since(m.restarted[node.Name]) >= 30*time.Second) &&
			(!readyAsNodeWasMadeAgain(pod, node) || m.w.time.Since(node.CreationTimestamp.Time) >= 30*time.Second)
	})
}

func readyAsNodeWasMadeAgain(pod *corev1.Pod, node *corev1.Node) bool {
	return pod.CreationTimestamp.Before(&node.CreationTimestamp) && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.LastTransitionTime.Equal(&node.CreationTimestamp)
	})
}

func (m *model) heldFor(node *corev1.Node, what string, atLeast time.Duration) bool {
	since, holds := m.since[fact{node.UID, what}]
	return holds && m.w.time.Since(since) >= atLeast
}

func (m *model) ready(agent string, node *corev1.Node) bool {
	ds := m.sets[agent]
	if ds == nil {
		return agent == "mesh"
	}
	running := func(atLeast time.Duration) bool {
		return m.heldFor(node, "up", atLeast) && m.heldFor(node, agent+string(ds.UID), atLeast)
	}
	switch agent {
	case "mesh":
		return node.Labels["pool"] == "a" && running(3*time.Second)
	case "logs":
		return running(0) || (node.Labels["pool"] != "a" && m.heldFor(node, "up", 0))
	case "disk":
		return running(0) && slices.ContainsFunc(list[*storagev1.CSINode](m.w), func(c *storagev1.CSINode) bool { return c.Name == node.Name })
	}
	return running(0)
}

func (m *model) needs(pod *corev1.Pod) (agents []string) {
	namespace, _ := m.w.cluster.Namespaces.Get(pod.Namespace)
	_, onHost := pod.Labels["host"]
	for agent, needed := range map[string]bool{"cni": !onHost, "mesh": namespace.Labels["mesh"] == "on", "disk": len(pod.Spec.Volumes) > 0} {
		if needed && pod.Annotations["daemongate.io/skip"] != agent {
			agents = append(agents, agent)
		}
	}
	if name, requires := strings.CutPrefix(pod.Annotations["daemongate.io/requires"], "kube-system/"); requires {
		agents = append(agents, name)
	}
	return agents
}

// open reports whether the pod may be bound to the node, as a last resort too if asked.
func (m *model) open(pod *corev1.Pod, node *corev1.Node, lastResort bool) bool {
	return !slices.ContainsFunc(m.needs(pod), func(agent string) bool {
		if node == nil {
			return agent != "mesh" || m.sets[agent] != nil
		}
		failsOpen := lastResort && agent == "disk" && m.heldFor(node, "disk unready", 20*time.Second)
		return !m.ready(agent, node) && !failsOpen
	})
}

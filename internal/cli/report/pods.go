package report

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/starttime"
)

// youngNode is the greatest age of a node at which a pod that is bound to it counts as part of its start-up. Later pods are not kept.
const youngNode = 30 * time.Minute

// podStart is all that is kept of a workload's pod. Its durations count from its node's joining.
type podStart struct {
	// needed is nil for a pod that needs nothing. Otherwise it is shared with the Auditor.
	needed         *needs.Needs
	created, bound time.Duration
	// pullFrom and pullUntil span the pod's image pull. Both are 0 if that is unknown, or prepull could not do it.
	pullFrom, pullUntil time.Duration
}

// podLog collects what the report needs from the pods, while the Auditor lists them.
type podLog struct {
	nodes  map[string]*corev1.Node
	byNode map[string][]podStart
	// agents and daemonSets are those that some pod needs.
	agents     policy.Set
	daemonSets sets.Set[types.NamespacedName]
}

func newPodLog(nodes map[string]*corev1.Node) *podLog {
	return &podLog{nodes: nodes, byNode: map[string][]podStart{}, daemonSets: sets.New[types.NamespacedName]()}
}

func (l *podLog) add(pod *corev1.Pod, needed *needs.Needs) {
	l.noteNeeds(needed)
	node := l.nodes[pod.Spec.NodeName]
	if node == nil || needs.DaemonSetOf(pod) != nil || kube.IsMirror(pod) {
		return
	}
	joined := node.CreationTimestamp.Time
	start := podStart{created: pod.CreationTimestamp.Sub(joined), bound: pod.CreationTimestamp.Sub(joined)}
	if _, scheduled := podutil.GetPodCondition(&pod.Status, corev1.PodScheduled); scheduled != nil {
		start.bound = scheduled.LastTransitionTime.Sub(joined)
	}
	if start.bound < 0 || start.bound > youngNode {
		return
	}
	if !needed.None() {
		start.needed = needed
	}
	if from, until := starttime.PullSpan(pod, node); !until.IsZero() && canPrepull(pod, node) {
		start.pullFrom, start.pullUntil = from.Sub(joined), until.Sub(joined)
	}
	l.byNode[node.Name] = append(l.byNode[node.Name], start)
}

func canPrepull(pod *corev1.Pod, node *corev1.Node) bool {
	return len(pod.Spec.ImagePullSecrets) == 0 && node.Labels[corev1.LabelOSStable] != string(corev1.Windows) &&
		slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.ImagePullPolicy != corev1.PullNever })
}

func (l *podLog) noteNeeds(needed *needs.Needs) {
	l.daemonSets.Insert(needed.DaemonSets...)
	// Of an inferred agent, only the DaemonSets that the pod uses count.
	var narrowed policy.Set
	for _, guess := range needed.Guesses {
		narrowed.Add(guess.Agent)
		l.daemonSets.Insert(guess.DaemonSet)
	}
	for agent := range needed.Agents.Without(narrowed).Each() {
		l.agents.Add(agent)
	}
}

// neededByAny returns what a start-up taint would have to wait for, to protect every pod.
func (l *podLog) neededByAny() needs.Needs {
	return needs.Needs{Agents: l.agents, DaemonSets: l.daemonSets.UnsortedList()}
}

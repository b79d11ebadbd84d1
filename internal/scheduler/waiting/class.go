package waiting

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/room/fit"
	"github.com/daemongate/daemongate/internal/scheduler/report"
)

// class is a group of pods that every filter judges alike, so that if one of them finds no node, the others need no cycle.
type class struct {
	key       string
	profile   *Profile
	needs     needs.Needs
	ask       fit.Ask
	selection selection
	// volumes is where each of the pods' bound volumes can be used.
	volumes []*corev1.NodeSelector
	// counts picks the pods that the class's affinity or spread is about. It is nil if it has no such rule.
	counts     func(*corev1.Pod) bool
	onlyRepels bool
	// counted are the nodes of the pods that we have placed, and that have made the class due already. Their binds need not do so again.
	counted map[types.UID]string
	// takesTurns is false for a gang, whose pods need their cycles together, and in a profile that is not Known.
	takesTurns bool
	// local says that a node can come to fit only through a change to that node, or to the pods on it.
	local bool

	// parked and held are sorted by rank. size also counts the pods that are leaving.
	parked, held []*entry
	size         int
	// waits are this plugin's reasons in the class's last full cycle, and waitsOf is the pod of that cycle.
	// outdated says that a node has changed since.
	waits    []report.Wait
	waitsOf  *entry
	outdated bool

	// due are the nodes that have changed for the class since its last failed turn, or anyNode.
	due sets.Set[string]
	// holdDue says that a warming node may have room for it.
	holdDue bool
	// failures counts the failed turns in a row, and restUntil is when their back-off ends.
	failures  int
	restUntil time.Time

	passedOverOn passedOver
}

const anyNode = "*"

// selects reports whether the node's labels suit the pods and their volumes.
func (c *class) selects(node *corev1.Node) bool {
	return c.ask.Selects(node) && fit.MatchesAll(c.volumes, node)
}

// access is what the node's agents allow, or Closed if its labels or taints keep the pods off. node may be nil.
func (c *class) access(node *corev1.Node) readiness.Access {
	if node == nil || !c.selects(node) || !c.ask.Tolerates(node) {
		return readiness.Closed
	}
	return c.profile.Tracker.Access(node, c.needs)
}

// line returns the list that a pod in this phase belongs in, or nil.
func (c *class) line(e *entry) *[]*entry {
	switch {
	case c != nil && e.phase == parked:
		return &c.parked
	case c != nil && e.phase == held:
		return &c.held
	}
	return nil
}

func (c *class) list(e *entry) {
	if line := c.line(e); line != nil {
		at, _ := slices.BinarySearchFunc(*line, e, byRank)
		*line = slices.Insert(*line, at, e)
	}
}

func (c *class) unlist(e *entry) {
	if line := c.line(e); line != nil {
		at, _ := slices.BinarySearchFunc(*line, e, byRank)
		*line = slices.Delete(*line, at, at+1)
	}
}

// classify works out the pod's needs from its newest version, and moves it to the class that it belongs in.
func (b *Board) classify(e *entry) {
	e.pod = cmp.Or(b.caches.Pending(e.pod), e.pod)
	needed, fault := e.profile.needsOf(e.pod)
	if e.fault = fault; fault != nil {
		b.leaveClass(e)
		return
	}
	volumes := b.caches.VolumeAffinities(e.pod)
	key := fmt.Sprint(e.profile.Name, needed, volumes, e.claim, likenessOf(e))
	if e.class != nil && e.class.key == key {
		return
	}
	b.leaveClass(e)
	if b.classes[key] == nil {
		b.addClass(&class{key: key, profile: e.profile, needs: needed, volumes: volumes, due: sets.New[string]()}, e)
	}
	e.class = b.classes[key]
	e.class.size++
	e.class.list(e)
}

// needsOf returns the pod's needs among all installed agents. An agent that is ready everywhere now may be unready on the next node.
func (p *Profile) needsOf(pod *corev1.Pod) (needs.Needs, error) {
	return p.Resolver.Of(pod, p.Tracker.Installed())
}

func (b *Board) addClass(c *class, first *entry) {
	c.ask, c.selection, c.takesTurns = fit.AskOf(first.pod), selectionOf(first.pod, c.volumes), c.profile.Known && !fit.InGang(first.pod)
	c.ask.Preempts = c.ask.Preempts && first.claim == ""
	if fit.DependsOnOtherPods(first.pod) {
		c.counts, c.onlyRepels = fit.Counts(first.pod, b.caches.NamespaceLabels), fit.OnlyRepels(first.pod)
		c.counted = map[types.UID]string{}
		b.counting.Insert(c)
	}
	b.classes[c.key] = c
	b.bySelection.add(c)
}

func (b *Board) leaveClass(e *entry) {
	c := e.class
	if c == nil {
		return
	}
	wasFirst := len(c.parked) > 0 && c.parked[0] == e
	c.unlist(e)
	c.size--
	e.class = nil
	b.retryKeptOut()
	if c.waitsOf == e && len(c.waits) > 0 && len(c.parked) > 0 {
		// The other pods' reasons came from this pod's cycle, and may be about a node that this pod has just filled.
		b.markStale(c)
	}
	switch {
	case c.size == 0:
		delete(b.classes, c.key)
		b.bySelection.remove(c)
		b.due.Delete(c)
		b.counting.Delete(c)
		b.keptOut.Delete(c)
		delete(b.woken, c)
	case wasFirst && c.takesTurns && (!c.local || b.turn.entry != e):
		// Only the first pod hears of the queue's events, and the next has missed them.
		b.markDue(c, anyNode)
	}
}

// likenessOf returns a key that two pods share only if the filters cannot tell them apart.
func likenessOf(e *entry) string {
	pod := e.pod
	if fit.HasOwnClaims(pod) || fit.InGang(pod) || pod.Status.NominatedNodeName != "" || e.claim != "" {
		return string(pod.UID) + "/" + pod.Status.NominatedNodeName + "/" + strconv.FormatInt(pod.Generation, 10)
	}
	// Encoding writes to quantities, so it needs a copy. What differs between replicas, and no filter reads, is left out.
	spec := pod.Spec.DeepCopy()
	spec.Volumes, spec.Hostname = nil, ""
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			containers[i].VolumeMounts, containers[i].Env, containers[i].Command, containers[i].Args = nil, nil, nil, nil
		}
	}
	encoded, _ := spec.Marshal()
	var owner types.UID
	if controller := metav1.GetControllerOfNoCopy(pod); controller != nil {
		owner = controller.UID
	}
	shared := maps.Clone(pod.Labels)
	maps.DeleteFunc(shared, func(key, _ string) bool { return slices.Contains(indexLabels, key) })
	return fmt.Sprintf("%s/%s/%s/%s", pod.Namespace, owner, labels.Set(shared), encoded)
}

// indexLabels number the pods of a StatefulSet or an Indexed Job, which are replicas all the same.
// If another pod's anti-affinity does select one of them, the others get their own cycles once their messages are stale.
var indexLabels = []string{appsv1.StatefulSetPodNameLabel, appsv1.PodIndexLabel, batchv1.JobCompletionIndexAnnotation}

package readiness

import (
	"maps"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/daemongate/daemongate/internal/deadline"
	"github.com/daemongate/daemongate/internal/policy"
)

// This file gathers the evidence for policy.StandingOf.

// creationTime is how long the DaemonSet controller may take to create a pod that is due.
const creationTime = 30 * time.Second

// census counts one DaemonSet's pods, on all nodes.
type census struct {
	pods, hostPods int
	lowestPriority int32
	// latest is the pod that was last added to the count.
	latest *corev1.Pod
}

// Standing returns how far a DaemonSet is trusted, and the agents that it is a part of.
func (t *Tracker) Standing(object *appsv1.DaemonSet) (policy.Standing, policy.Set) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if ds := t.daemonSets[keyOf(object)]; ds != nil && ds.object.UID == object.UID {
		return ds.standing, ds.agents
	}
	// The caller's informer is ahead of the Tracker, which will announce the DaemonSet in a moment.
	return policy.StandingOf(object, policy.Evidence{NamespaceLabels: t.namespaces[object.Namespace]}), policy.Set{}
}

// SetNamespace adds or updates a namespace, whose labels say which pods Pod Security refuses.
func (t *Tracker) SetNamespace(namespace *corev1.Namespace) {
	t.setNamespace(namespace.Name, namespace.Labels)
}

// DeleteNamespace removes a namespace.
func (t *Tracker) DeleteNamespace(namespace *corev1.Namespace) { t.setNamespace(namespace.Name, nil) }

func (t *Tracker) setNamespace(name string, labels map[string]string) {
	t.update(func(m moment) {
		before := t.namespaces[name]
		t.namespaces[name] = labels
		if labels == nil {
			delete(t.namespaces, name)
		}
		for _, ds := range t.daemonSets {
			if ds.object.Namespace == name && !maps.Equal(before, labels) {
				t.reviewStanding(ds, m)
			}
		}
	})
}

// countPod adds a DaemonSet's pod to its census, or with -1 takes it out.
func (t *Tracker) countPod(at place, pod *corev1.Pod, delta int, m moment) {
	c := t.census[at.id]
	if c == nil {
		c = &census{lowestPriority: corev1helpers.PodPriority(pod)}
		t.census[at.id] = c
	}
	hadPods, hadHostPods := c.pods > 0, c.hostPods > 0
	c.pods += delta
	if policy.HasHostAccess(&pod.Spec) {
		c.hostPods += delta
	}
	if delta > 0 {
		c.latest, c.lowestPriority = pod, min(c.lowestPriority, corev1helpers.PodPriority(pod))
	}
	if c.pods <= 0 {
		delete(t.census, at.id)
	}
	if ds := t.daemonSets[at.daemonSet]; ds != nil && ds.id == at.id && (hadPods != (c.pods > 0) || hadHostPods != (c.hostPods > 0)) {
		t.reviewStanding(ds, m)
	}
}

// reviewStanding recomputes the DaemonSet's standing, and regroups the agents if that has changed.
func (t *Tracker) reviewStanding(ds *daemonSet, m moment) {
	if before := ds.standing; !ds.deleted {
		t.weigh(ds, m, false)
		if ds.standing != before {
			t.regroup(ds, policy.Set{}, m)
		}
	}
}

// weigh sets the DaemonSet's standing. isNew is for the first look at this version of it.
func (t *Tracker) weigh(ds *daemonSet, m moment, isNew bool) {
	var evidence policy.Evidence
	if !t.started {
		// Before Start, the DaemonSet's pods may not have been seen yet.
		ds.standing = policy.StandingOf(ds.object, evidence)
		return
	}
	evidence.NamespaceLabels = t.namespaces[ds.object.Namespace]
	if c := t.census[ds.id]; c != nil {
		evidence.Pods, evidence.HostPods = c.pods, c.hostPods
	}
	var overdueAt time.Time
	t.awaitingPod.Delete(ds)
	if evidence.Admitted(ds.object) {
		ds.dueSince, ds.vouchedFor = time.Time{}, true
	} else if ds.dueSince = t.dueSince(ds, m, isNew); ds.dueSince.IsZero() {
		// No node calls for a pod yet, as in a pool that scales from zero. The DaemonSet is not overdue, so pods still wait for it.
		t.awaitingPod.Insert(ds)
	} else if overdueAt = ds.dueSince.Add(creationTime); !m.now.Before(overdueAt) {
		evidence.Overdue, overdueAt = true, time.Time{}
	}
	t.daemonSetDeadlines.Set(ds.key(), overdueAt)
	ds.standing = policy.StandingOf(ds.object, evidence)
}

// dueSince returns since when a DaemonSet that has no pod should have had one, or the zero time if it need not.
func (t *Tracker) dueSince(ds *daemonSet, m moment, isNew bool) time.Time {
	var oldestNode time.Time
	due := false
	for _, n := range t.nodes {
		if n.object != nil && ds.isDueOn(n.object) {
			due, oldestNode = true, deadline.Earliest(oldestNode, upSince(n.object))
		}
	}
	switch {
	case !due:
		return time.Time{}
	case !ds.dueSince.IsZero():
		return ds.dueSince
	case isNew && !ds.vouchedFor && ds.object.Namespace != metav1.NamespaceSystem:
		// For a new DaemonSet, creationTime counts from when the oldest node came up.
		// Otherwise a tenant could keep every node closed by recreating a DaemonSet again and again.
		return deadline.Earliest(m.now, oldestNode)
	case m.fromTimestamps:
		return deadline.Earliest(m.now, latest(oldestNode, ds.object.CreationTimestamp.Time))
	}
	return m.now
}

// notePodsDue starts the creationTime of the DaemonSets that have no pod, and should get their first on this node.
func (t *Tracker) notePodsDue(n *node, m moment) {
	for _, ds := range t.awaitingPod.UnsortedList() {
		if ds.isDueOn(n.object) {
			t.reviewStanding(ds, m)
		}
	}
}

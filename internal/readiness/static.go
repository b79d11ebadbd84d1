package readiness

import (
	"cmp"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/config/presets"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/policy"
)

// Some platforms run an agent as a static pod, with or without a DaemonSet of that name which selects no node.
// The Tracker treats the mirror pods as the pods of a made-up DaemonSet, which runs on the nodes that have one.

// mirrorTime is how long a kubelet may take to create a mirror pod on its new node.
const mirrorTime = time.Minute

// staticKey returns a mirror pod's name without its node suffix, and whether a preset knows a static pod of that name.
func staticKey(pod *corev1.Pod) (key types.NamespacedName, known bool) {
	if pod == nil || pod.Namespace != metav1.NamespaceSystem || !kube.IsMirror(pod) {
		return key, false
	}
	key = types.NamespacedName{Namespace: pod.Namespace, Name: strings.TrimSuffix(pod.Name, "-"+pod.Spec.NodeName)}
	return key, slices.Contains(presets.StaticPods(), key.Name)
}

// setStaticPod follows the mirror pods of known agents. old is nil for a new pod, and pod for a deleted one.
func (t *Tracker) setStaticPod(old, pod *corev1.Pod) {
	either := cmp.Or(pod, old)
	key, known := staticKey(either)
	if !known {
		return
	}
	t.update(func(m moment) {
		ds, n := t.static[key], t.node(either.Spec.NodeName)
		isNew := ds == nil
		if isNew {
			ds = newDaemonSet(&appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, UID: types.UID("static-" + key.Name)}}, t.policy)
			ds.staticOn, ds.standing, t.static[key] = sets.New[string](), policy.Trusted, ds
		}
		if old != nil && (pod == nil || old.UID != pod.UID) {
			deletePod(n.daemons, ds.id, old.UID)
			ds.staticOn.Delete(n.name)
		}
		if pod != nil {
			setPod(&n.daemons, ds.id, pod)
			ds.staticOn.Insert(n.name)
		}
		if len(ds.staticOn) == 0 {
			delete(t.static, key)
		}
		if isNew || len(ds.staticOn) == 0 {
			t.regroup(nil, t.policy.All(), m)
		}
		t.evaluate(n, t.policy.All(), m)
		t.dropIfEmpty(n)
	})
}

// assignStatic adds the static pods to the agents that look for their DaemonSet.
func (t *Tracker) assignStatic() {
	for key, ds := range t.static {
		ds.twin, ds.agents = t.daemonSets[key], policy.Set{}
		if ds.preset != nil && ds.twin == nil {
			t.settlingSets = append(t.settlingSets, ds)
		}
		for agent := range ds.matches.Each() {
			if t.policy.Agents[agent].Expects(ds.object) {
				ds.agents.Add(agent)
				t.members[agent] = append(t.members[agent], ds)
			}
		}
	}
}

// runsStatic reports whether the node has the static pod. A new node is also expected to get it, unless the real DaemonSet runs there.
func (n *nodeFacts) runsStatic(ds *daemonSet) bool {
	return n.daemons[ds.id] != nil || (n.mayGetMirrorPods && (ds.twin == nil || !n.shouldRun(ds.twin)))
}

// awaitMirrorPods notes whether the node is so new that its mirror pods may still come, and returns when that ends.
// It returns zero if the node is older, or no node has a known static pod.
func (t *Tracker) awaitMirrorPods(n *node, now time.Time) (until time.Time) {
	until = n.object.CreationTimestamp.Add(mirrorTime)
	if n.mayGetMirrorPods = len(t.static) > 0 && now.Before(until); !n.mayGetMirrorPods {
		return time.Time{}
	}
	return until
}

// named returns the DaemonSet of this name, and the static pods that stand in for it.
func (t *Tracker) named(name types.NamespacedName) []*daemonSet {
	return slices.DeleteFunc([]*daemonSet{t.daemonSets[name], t.static[name]}, func(ds *daemonSet) bool { return ds == nil })
}

package readiness

import (
	"cmp"
	"maps"
	"slices"
	"time"
	"unique"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	corev1defaults "k8s.io/kubernetes/pkg/apis/core/v1"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"

	"github.com/daemongate/daemongate/internal/infer"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/taints"
)

// absenceTime is how long pods still wait for an agent's deleted DaemonSet. It covers a reinstall that takes half a minute.
const absenceTime = 35 * time.Second

// daemonSetID is interned, because each bind looks one up for every agent.
type daemonSetID unique.Handle[namespacedUID]

// namespacedUID has the namespace so that a pod cannot claim another tenant's DaemonSet.
type namespacedUID struct {
	namespace string
	uid       types.UID
}

func newDaemonSetID(namespace string, uid types.UID) daemonSetID {
	return daemonSetID(unique.Make(namespacedUID{namespace, uid}))
}

type daemonSet struct {
	object *appsv1.DaemonSet
	id     daemonSetID
	// name is namespace/name.
	name string
	// matches are the agents whose selectors match the DaemonSet, and agents are those of them that also trust it.
	matches, agents       policy.Set
	isCNI, isDevicePlugin bool
	// preset is set for a known agent that the configuration leaves out. An annotation may still name it.
	preset *policy.Agent
	// template is the pod that the DaemonSet would create.
	template *corev1.Pod
	affinity nodeaffinity.RequiredNodeAffinity

	standing policy.Standing
	// dueSince is when the DaemonSet should have got its first pod. It is zero if a pod has been admitted, or no node calls for one.
	dueSince time.Time
	// vouchedFor says that a pod has been admitted for this DaemonSet, or for the trusted one of the same name that it replaces.
	vouchedFor bool
	// deleted is set while a deleted DaemonSet is kept for absenceTime.
	deleted bool

	// offers are what each inference rule finds in the DaemonSet, by agent. guessedBy are the agents that accept one of those offers.
	offers    map[int][]infer.Clue
	guessedBy policy.Set
	// isLeftOut says that the configuration takes the DaemonSet out of an agent, or disables its preset. Inference then ignores it too.
	isLeftOut bool

	// staticOn is set only if this entry represents static pods, and has their nodes. twin is then the real DaemonSet of that name, or nil.
	staticOn sets.Set[string]
	twin     *daemonSet
}

func newDaemonSet(object *appsv1.DaemonSet, p *policy.Policy) *daemonSet {
	ds := &daemonSet{
		object:         object,
		id:             newDaemonSetID(object.Namespace, object.UID),
		name:           object.Namespace + "/" + object.Name,
		matches:        p.Matching(object),
		isLeftOut:      p.LeavesOut(object),
		isCNI:          policy.IsCNI(object),
		isDevicePlugin: policy.IsDevicePlugin(object),
		template:       &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: object.Namespace}, Spec: *object.Spec.Template.Spec.DeepCopy()},
	}
	if ds.matches.IsEmpty() {
		ds.preset = policy.PresetOf(object)
	}
	ds.template.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(object, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}
	ds.template.Spec.Priority = assumedPriority(object)
	// Limits become requests, and ports host ports, in pods but not in templates.
	corev1defaults.SetDefaults_Pod(ds.template)
	daemonutil.AddOrUpdateDaemonPodTolerations(&ds.template.Spec)
	ds.affinity = nodeaffinity.GetRequiredNodeAffinity(ds.template)
	return ds
}

func keyOf(ds *appsv1.DaemonSet) types.NamespacedName {
	return types.NamespacedName{Namespace: ds.Namespace, Name: ds.Name}
}

func (ds *daemonSet) key() types.NamespacedName { return keyOf(ds.object) }

func (ds *daemonSet) selects(node *corev1.Node) bool {
	matches, _ := ds.affinity.Match(node)
	return matches && cmp.Or(ds.template.Spec.NodeName, node.Name) == node.Name
}

func (ds *daemonSet) tolerates(node *corev1.Node) bool {
	return taints.Allow(ds.template.Spec.Tolerations, node)
}

// isDueOn reports whether the DaemonSet controller would create a pod for the node as it is now.
func (ds *daemonSet) isDueOn(node *corev1.Node) bool { return ds.selects(node) && ds.tolerates(node) }

// SetDaemonSet adds or updates a DaemonSet.
func (t *Tracker) SetDaemonSet(object *appsv1.DaemonSet) {
	t.update(func(m moment) {
		old := t.daemonSets[keyOf(object)]
		switch {
		case object.DeletionTimestamp != nil:
			// It starts no more pods, so waiting for it would close new nodes for good.
			if old != nil && !old.deleted {
				t.retire(old, m)
			}
		case old != nil && old.object.UID == object.UID && maps.Equal(old.object.Labels, object.Labels) && old.object.Generation == object.Generation:
			// Its status changes with each of its pods, and must not cost a pass over the nodes.
		default:
			t.replaceDaemonSet(old, newDaemonSet(object, t.policy), m)
		}
	})
}

// DeleteDaemonSet removes a DaemonSet.
func (t *Tracker) DeleteDaemonSet(object *appsv1.DaemonSet) {
	t.update(func(m moment) {
		if old := t.daemonSets[keyOf(object)]; old != nil {
			t.retire(old, m)
		}
	})
}

// retire forgets a deleted DaemonSet. If an agent expects it, it is first kept for absenceTime, since it may be about to be recreated.
func (t *Tracker) retire(ds *daemonSet, m moment) {
	expected := false
	for agent := range ds.agents.Each() {
		expected = expected || t.policy.Agents[agent].Expects(ds.object)
	}
	if !expected {
		t.replaceDaemonSet(ds, nil, m)
		return
	}
	ds.deleted = true
	t.awaitingPod.Delete(ds)
	t.daemonSetDeadlines.Set(ds.key(), m.now.Add(absenceTime))
	t.regroup(ds, ds.agents, m)
}

// replaceDaemonSet swaps a DaemonSet's old version for its new one. old is nil if it is new, and ds is nil if it is gone.
func (t *Tracker) replaceDaemonSet(old, ds *daemonSet, m moment) {
	var affected policy.Set
	if old != nil {
		affected = old.agents.Union(old.guessedBy)
		delete(t.daemonSets, old.key())
		t.awaitingPod.Delete(old)
		t.daemonSetDeadlines.Set(old.key(), time.Time{})
	}
	if old != nil && (ds == nil || ds.id != old.id) {
		for _, n := range t.nodes {
			if ds == nil {
				delete(n.servedIn, old.key())
			}
			if dropped := n.room.Drop(old.object.UID); dropped {
				t.noteRoom(n, m, true)
			}
		}
	}
	if ds != nil {
		t.daemonSets[ds.key()] = ds
		ds.vouchedFor = old != nil && old.vouchedFor && old.standing == policy.Trusted
		t.weigh(ds, m, true)
		t.readOffers(ds)
	}
	t.regroup(ds, affected, m)
	if ds == nil || (old != nil && old.id == ds.id) {
		return
	}
	for _, n := range t.nodes {
		// Nodes and DaemonSets have separate watches, so a node that joined after the DaemonSet was created can be seen first.
		if n.object != nil && ds.object.CreationTimestamp.Before(&n.object.CreationTimestamp) {
			t.reviewClaim(n, ds, m, true)
		}
	}
}

// regroup assigns DaemonSets to agents after one has changed, and judges the affected agents again. changed is nil if that one is gone.
func (t *Tracker) regroup(changed *daemonSet, affected policy.Set, m moment) {
	affected = affected.Union(t.assignAgents())
	t.daemonSetsChanged = true
	for _, n := range t.nodes {
		if !affected.IsEmpty() || (changed != nil && changed.preset != nil) {
			t.evaluate(n, affected, m)
		}
		if changed != nil {
			t.reviewClaim(n, changed, m, false)
		}
	}
}

// assignAgents works out which DaemonSets each agent trusts. It returns the agents that have gained or lost one.
func (t *Tracker) assignAgents() (changed policy.Set) {
	believed, found := map[*daemonSet]policy.Set{}, policy.Set{}
	for _, ds := range t.daemonSets {
		for agent := range ds.matches.Each() {
			if ds.standing == policy.Trusted || t.policy.Agents[agent].Lists(ds.object) {
				believed[ds] = believed[ds].Union(policy.Only(agent))
				found.Add(agent)
			}
		}
	}
	t.agentSets, t.settlingSets = nil, nil
	for _, ds := range t.daemonSets {
		agents := believed[ds]
		for agent := range ds.matches.Without(found).Each() {
			// The configuration requires this agent and no trusted DaemonSet matches it, so an untrusted one will do.
			if !t.policy.Agents[agent].Optional {
				agents.Add(agent)
			}
		}
		changed, ds.agents = changed.Union(agents.Without(ds.agents)).Union(ds.agents.Without(agents)), agents
		if !agents.IsEmpty() {
			t.agentSets = append(t.agentSets, ds)
		} else if ds.preset != nil && ds.preset.MinReady > 0 && ds.standing == policy.Trusted {
			t.settlingSets = append(t.settlingSets, ds)
		}
	}
	slices.SortFunc(t.agentSets, byName)
	clear(t.members)
	for _, ds := range t.agentSets {
		for agent := range ds.agents.Each() {
			t.members[agent] = append(t.members[agent], ds)
		}
	}
	t.assignStatic()
	if !changed.IsEmpty() {
		// An inferred DaemonSet takes the settings of the agent that it is in, so the guesses must be judged again.
		changed = changed.Union(t.policy.Guesses())
	}
	return changed.Union(t.assignGuesses())
}

func (t *Tracker) daemonSetOf(pod *corev1.Pod) *daemonSet {
	if owner := needs.DaemonSetOf(pod); owner != nil {
		if ds := t.daemonSets[types.NamespacedName{Namespace: pod.Namespace, Name: owner.Name}]; ds != nil && ds.object.UID == owner.UID {
			return ds
		}
	}
	return nil
}

// Serves reports whether the pod belongs to one of the needed agents or DaemonSets.
func (t *Tracker) Serves(pod *corev1.Pod, needed needs.Needs) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	ds := t.daemonSetOf(pod)
	return ds != nil && (ds.agents.Overlaps(needed.Agents) || slices.Contains(needed.DaemonSets, ds.key()) || slices.Contains(t.allGuessesOf(needed), ds))
}

// AgentsBelow returns the agents whose pods a pod of this priority could preempt.
func (t *Tracker) AgentsBelow(priority int32) (agents policy.Set) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	isBelow := func(ds *daemonSet) bool {
		c := t.census[ds.id]
		return c != nil && c.lowestPriority < priority
	}
	for _, ds := range t.agentSets {
		if isBelow(ds) {
			agents = agents.Union(ds.agents)
		}
	}
	for agent := range t.policy.Guesses().Each() {
		if slices.ContainsFunc(t.guessed[agent], isBelow) {
			agents.Add(agent)
		}
	}
	return agents
}

// HasAgentIn reports whether any agent's DaemonSet is in the namespace.
func (t *Tracker) HasAgentIn(namespace string) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, ds := range t.agentSets {
		if ds.object.Namespace == namespace {
			return true
		}
	}
	return false
}

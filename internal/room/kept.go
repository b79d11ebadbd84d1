// Package room adds up the resources and host ports that a node reserves for DaemonSet pods which are not bound yet.
package room

import (
	"cmp"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/daemongate/daemongate/internal/deadline"
)

const (
	// AgentPriority is the priority of the room for an agent's pod. It is above that of any PriorityClass.
	AgentPriority = math.MaxInt64
	// landingTime is how long a pod's room stays kept once it is bound. The Tracker can see the binding
	// before the scheduler's snapshot has the pod, and the room would look free in between.
	landingTime = 10 * time.Second
	// mostNamed bounds what one node adds to a pod's message.
	mostNamed = 3
)

// Stage is how far a DaemonSet's pod is on its way to a node. Each step forward restarts the time for which its room is kept.
type Stage uint8

// The stages, in order.
const (
	Replacing Stage = iota // its predecessor is terminating
	Tainted                // a start-up taint keeps it off
	Due                    // its controller should create it now
	Created                // it waits for its scheduler
	Landed
)

// Claim is the room for one DaemonSet's pod on one node.
type Claim struct {
	DaemonSet types.NamespacedName
	UID       types.UID
	Stage     Stage
	// Pod gives the size. It is the pod itself, or else the best estimate of it.
	Pod *corev1.Pod
	// Priority is the highest priority of the pods that may not take the room.
	Priority int64
	// Lasts is how long each stage may take.
	Lasts time.Duration
}

type entry struct {
	Claim
	demand Demand
}

// Kept is the room that one node keeps. A change to one claim does not go through the others, and a
// lookup reads the sums. The zero value keeps nothing. It is not safe for concurrent use.
type Kept struct {
	byUID map[types.UID]*entry
	// ordered go by priority, highest first, and then by name.
	ordered []*entry
	// sums are the total amounts for each priority, and ports are the claims on each host port.
	sums  map[int64]amounts
	ports map[int32][]*entry
	ends  deadline.Queue[types.UID]
}

// Len returns the number of pods whose room is kept.
func (k *Kept) Len() int { return len(k.ordered) }

// Claim returns the DaemonSet's claim, if it has one.
func (k *Kept) Claim(uid types.UID) (Claim, bool) {
	if e := k.byUID[uid]; e != nil {
		return e.Claim, true
	}
	return Claim{}, false
}

// Open begins a claim, or begins its time again. It reports whether the kept room has changed.
func (k *Kept) Open(c Claim, node *corev1.Node, since time.Time) (changed bool) {
	if c.Stage == Landed {
		return k.Update(c, node, since)
	}
	k.ends.Set(c.UID, since.Add(c.Lasts))
	return k.put(c, node)
}

// Update changes a claim that is open, and reports whether the kept room has changed.
func (k *Kept) Update(c Claim, node *corev1.Node, now time.Time) (changed bool) {
	before := k.byUID[c.UID]
	switch {
	case before == nil:
		return false
	case c.Stage <= before.Stage:
		// A claim never goes back a stage. Otherwise a tenant could keep the room for ever, by deleting the pod again and again.
		c.Stage = before.Stage
	case c.Stage == Landed:
		k.ends.Set(c.UID, now.Add(landingTime))
	default:
		k.ends.Set(c.UID, now.Add(c.Lasts))
	}
	return k.put(c, node) || (c.Stage == Landed && before.Stage != Landed)
}

// Drop ends a claim, and reports whether there was one.
func (k *Kept) Drop(uid types.UID) (changed bool) {
	k.ends.Set(uid, time.Time{})
	return k.remove(uid) != nil
}

// Expire ends the claims whose time is over, and reports whether there were any.
func (k *Kept) Expire(now time.Time) (changed bool) {
	for _, uid := range k.ends.PopDue(now) {
		changed = k.Drop(uid) || changed
	}
	return changed
}

// NextExpiry returns when the next claim ends, or the zero time if no room is kept.
func (k *Kept) NextExpiry() time.Time { return k.ends.Next() }

func (k *Kept) put(c Claim, node *corev1.Node) (changed bool) {
	e := &entry{c, DemandOf(c.Pod)}
	if e.demand.exceeds(node) {
		return k.Drop(c.UID)
	}
	before := k.remove(c.UID)
	if k.byUID == nil {
		k.byUID, k.sums, k.ports = map[types.UID]*entry{}, map[int64]amounts{}, map[int32][]*entry{}
	}
	k.byUID[c.UID], k.ordered = e, slices.Insert(k.ordered, k.position(e), e)
	k.count(e, +1)
	for _, port := range e.demand.ports {
		k.ports[port.HostPort] = append(k.ports[port.HostPort], e)
	}
	return before == nil || before.Priority != c.Priority || !before.demand.equal(e.demand)
}

func (k *Kept) remove(uid types.UID) *entry {
	e := k.byUID[uid]
	if e == nil {
		return nil
	}
	at := k.position(e)
	k.ordered = slices.Delete(k.ordered, at, at+1)
	delete(k.byUID, uid)
	k.count(e, -1)
	for _, port := range e.demand.ports {
		k.ports[port.HostPort] = slices.DeleteFunc(k.ports[port.HostPort], func(other *entry) bool { return other == e })
	}
	if len(k.ordered) == 0 {
		k.byUID, k.ordered, k.sums, k.ports = nil, nil, nil, nil
	}
	return e
}

func (k *Kept) position(e *entry) int {
	at, _ := slices.BinarySearchFunc(k.ordered, e, func(a, b *entry) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.DaemonSet.Namespace, b.DaemonSet.Namespace),
			cmp.Compare(a.DaemonSet.Name, b.DaemonSet.Name), cmp.Compare(a.UID, b.UID))
	})
	return at
}

func (k *Kept) count(e *entry, sign int64) {
	if k.sums[e.Priority] == nil {
		k.sums[e.Priority] = amounts{}
	}
	for name, amount := range e.demand.amounts {
		k.sums[e.Priority][name] += sign * amount
	}
}

// CrowdedOut names a few of the DaemonSets whose room a pod would take on the node. Only rooms above the given priority count.
// It names none for a pod that would not fit even without them: the scheduler's own filters say why.
func (k *Kept) CrowdedOut(info fwk.NodeInfo, pod Demand, above int64) (names []string) {
	if k.Len() == 0 {
		return nil
	}
	// The sums may count a bound pod that the snapshot counts too. If the pod fits even so, the double counts need not be found.
	short := k.shortfall(info, pod, above, nil)
	if len(short) == 0 && len(pod.ports) == 0 {
		return nil
	}
	landed := k.landedOn(info, above)
	short = k.shortfall(info, pod, above, landed)
	name := func(e *entry) {
		if text := e.DaemonSet.String(); e.Priority > above && !landed.Has(e) && len(names) < mostNamed && !slices.Contains(names, text) {
			names = append(names, text)
		}
	}
	for _, port := range pod.ports {
		for _, e := range k.ports[port.HostPort] {
			if slices.ContainsFunc(e.demand.ports, func(its corev1.ContainerPort) bool { return conflict(its, port) }) {
				name(e)
			}
		}
	}
	for _, e := range k.ordered {
		if len(short) == 0 || len(names) == mostNamed || e.Priority <= above {
			break
		}
		if slices.ContainsFunc(short, func(resource corev1.ResourceName) bool { return e.demand.amounts[resource] > 0 }) {
			name(e)
		}
	}
	return names
}

// shortfall returns the resources of which the pod would have enough if no room were kept, but not as it is.
// It returns nil if the pod does not fit either way.
func (k *Kept) shortfall(info fwk.NodeInfo, pod Demand, above int64, landed sets.Set[*entry]) (short []corev1.ResourceName) {
	for name, amount := range pod.amounts {
		// An extended resource that the node does not list comes from DRA.
		if amount == 0 || amountIn(info.GetAllocatable(), name) == 0 {
			continue
		}
		left := freeOn(info, name) - amount
		if left < 0 {
			return nil
		}
		for priority, sum := range k.sums {
			if priority > above {
				left -= sum[name]
			}
		}
		for e := range landed {
			left += e.demand.amounts[name]
		}
		if left < 0 {
			short = append(short, name)
		}
	}
	return short
}

func (k *Kept) landedOn(info fwk.NodeInfo, above int64) sets.Set[*entry] {
	landed := sets.New[*entry]()
	for _, there := range info.GetPods() {
		if owner := metav1.GetControllerOfNoCopy(there.GetPod()); owner != nil {
			if e := k.byUID[owner.UID]; e != nil && e.Priority > above && e.DaemonSet.Namespace == there.GetPod().Namespace {
				landed.Insert(e)
			}
		}
	}
	return landed
}

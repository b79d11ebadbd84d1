package readiness

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/deadline"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/taints"
)

// doubtPeriod is how long after a node's restart a Ready that was reported before the restart is ignored.
const doubtPeriod = 30 * time.Second

// nodeFacts is all that has been seen of one node name. Pods and the CSINode
// can come before the Node and outlive it.
type nodeFacts struct {
	object *corev1.Node
	// settled is the node as it will be once its transient taints are gone.
	settled    *corev1.Node
	csiNode    *storagev1.CSINode
	hadCSINode bool
	daemons    map[daemonSetID]*daemon
	// signalPods are those that readyWhen.pods select.
	signalPods map[*policy.PodSignal]*daemon

	drivers     map[string]*reading
	conditions  map[config.NodeCondition]*reading
	expressions map[*policy.Expression]*reading

	upSince, driverLeft, doubtUntil time.Time
	// bootReported is when the kubelet reported a new bootID, on the node's clock.
	bootReported time.Time
	// cameUp are the agents that have been ready since the node's boot.
	cameUp policy.Set
	// servedIn has, for each inferred DaemonSet, the bootID under which it was last ready.
	servedIn         map[types.NamespacedName]string
	mayGetMirrorPods bool
}

// daemon is one DaemonSet's pods on one node; there are two during a surge.
type daemon struct {
	pods []daemonPod
	// readySince spans a surge, in which no single pod is ready throughout.
	readySince time.Time
}

type daemonPod struct {
	object *corev1.Pod
	// doubted is set while its Ready dates from before the node's restart.
	doubted bool
}

func (n *nodeFacts) setNode(node *corev1.Node, p *policy.Policy, now time.Time) {
	old := n.object
	n.object, n.settled = node, taints.Without(node, p.IgnoresTaint)
	in := &policy.Variables{Node: node}
	for agent := range p.ReadingNodes().Each() {
		n.readConditions(p.Agents[agent].ReadyWhen)
		n.readExpression(p.Agents[agent].ReadyWhen, in)
	}
	switch {
	case old == nil:
		// If an earlier Node had this name, deleteNode marked its pods as doubted. That doubt needs an end time.
		n.doubtUntil = now.Add(doubtPeriod)
	case old.Status.NodeInfo.BootID != node.Status.NodeInfo.BootID:
		n.doubtPods()
		n.doubtUntil, n.upSince, n.cameUp = now.Add(doubtPeriod), time.Time{}, policy.Set{}
		if old.Status.NodeInfo.BootID != "" {
			n.driverLeft, n.bootReported = now, kube.NodeReadyCondition(node).LastHeartbeatTime.Time
			n.eachReading((*reading).doubt)
		}
	case !kube.NodeReadySince(old).Equal(kube.NodeReadySince(node)):
		// The Ready condition has changed, perhaps twice while the watch was down.
		n.upSince = time.Time{}
	}
}

func (n *nodeFacts) eachReading(visit func(*reading)) {
	for _, r := range n.drivers {
		visit(r)
	}
	for _, r := range n.conditions {
		visit(r)
	}
	for _, r := range n.expressions {
		visit(r)
	}
}

func (n *nodeFacts) eachDaemon(visit func(*daemon)) {
	for _, d := range n.daemons {
		visit(d)
	}
	for _, d := range n.signalPods {
		visit(d)
	}
}

func (n *nodeFacts) deleteNode() {
	n.doubtPods()
	*n = nodeFacts{csiNode: n.csiNode, daemons: n.daemons, signalPods: n.signalPods}
}

func (n *nodeFacts) doubtPods() {
	n.eachDaemon(func(d *daemon) {
		d.readySince = time.Time{}
		for i := range d.pods {
			d.pods[i].doubted = kube.IsServing(d.pods[i].object)
		}
	})
}

func setPod[K comparable](daemons *map[K]*daemon, key K, pod *corev1.Pod) {
	if *daemons == nil {
		*daemons = map[K]*daemon{}
	}
	d := (*daemons)[key]
	if d == nil {
		d = &daemon{}
		(*daemons)[key] = d
	}
	i := slices.IndexFunc(d.pods, func(p daemonPod) bool { return p.object.UID == pod.UID })
	if i < 0 {
		d.pods = append(d.pods, daemonPod{object: pod})
		return
	}
	if !kube.IsServing(pod) || !kube.PodReadySince(pod).Equal(kube.PodReadySince(d.pods[i].object)) {
		// The pod is not serving, or has a new Ready time. A new time means that it was unready in between.
		d.pods[i].doubted = false
		if !slices.ContainsFunc(d.pods, func(p daemonPod) bool { return p.object.UID != pod.UID && kube.IsServing(p.object) }) {
			d.readySince = time.Time{}
		}
	}
	d.pods[i].object = pod
}

func deletePod[K comparable](daemons map[K]*daemon, key K, uid types.UID) {
	if d := daemons[key]; d != nil {
		d.pods = slices.DeleteFunc(d.pods, func(p daemonPod) bool { return p.object.UID == uid })
		if len(d.pods) == 0 {
			delete(daemons, key)
		}
	}
}

// moment is a point on the scheduler's clock.
type moment struct {
	now time.Time
	// atStart is set during Start, which judges the objects that existed before the Tracker.
	atStart bool
	// fromTimestamps lets failOpenAfter count from the objects' timestamps. A scheduler counts only the time that it has seen.
	fromTimestamps bool
	// podOnly is set where nothing has changed but a DaemonSet's pod, or what only readyWhen reads of a node.
	podOnly bool
}

// keep returns the time since which a condition has held without a break, or zero if it does not hold. since is the previous result.
// reported is the object's own timestamp, which is trusted only during Start.
func (m moment) keep(since time.Time, holds bool, reported time.Time) time.Time {
	switch {
	case !holds:
		return time.Time{}
	case !since.IsZero():
		return since
	case m.atStart && !reported.IsZero() && reported.Before(m.now):
		return reported
	}
	return m.now
}

// advance updates the times since which the node, its pods and its readings have been ready.
// It returns when the next doubt ends, or zero if nothing is doubted.
func (n *nodeFacts) advance(m moment) (next time.Time) {
	n.upSince = m.keep(n.upSince, nodeCause(n.object) == "", kube.NodeReadySince(n.object))
	n.eachDaemon(func(d *daemon) {
		ready, reported := false, time.Time{}
		for _, pod := range d.pods {
			if !kube.IsServing(pod.object) {
				continue
			}
			if until := n.doubtedUntil(pod); m.now.Before(until) {
				next = deadline.Earliest(next, until)
				continue
			}
			ready, reported = true, deadline.Earliest(reported, kube.PodReadySince(pod.object))
		}
		d.readySince = m.keep(d.readySince, ready, reported)
	})
	n.readDrivers(m)
	n.eachReading(func(r *reading) {
		if doubted := r.advance(n, m); doubted {
			next = deadline.Earliest(next, n.doubtUntil)
		}
	})
	return next
}

func (n *nodeFacts) doubtedUntil(pod daemonPod) time.Time {
	// Pods and nodes have separate watches, so a Ready from before a reboot can arrive after the reboot is seen.
	if pod.doubted || (!n.bootReported.IsZero() && !kube.PodReadySince(pod.object).After(n.bootReported)) {
		return n.doubtUntil
	}
	// The Node was made again while the scheduler was not looking, or the Ready came while there
	// was no Node. Timestamps have whole seconds, so one that equals the Node's may be the older.
	created := n.object.CreationTimestamp.Time
	if pod.object.CreationTimestamp.Time.Before(created) && !kube.PodReadySince(pod.object).After(created) {
		return created.Add(doubtPeriod)
	}
	return time.Time{}
}

// shouldRun reports whether the DaemonSet controller would run the DaemonSet on the node, once its transient taints are gone.
func (n *nodeFacts) shouldRun(ds *daemonSet) bool {
	if ds.staticOn != nil {
		return n.runsStatic(ds)
	}
	// kube.ShouldRun builds a pod on each call, so the common cases are answered without it.
	if matches, _ := ds.affinity.Match(n.settled); !matches {
		return false
	}
	if ds.template.Spec.NodeName == "" && ds.tolerates(n.settled) {
		return true
	}
	start, keep := kube.ShouldRun(n.settled, ds.object)
	return start || (keep && n.daemons[ds.id].hasLanded())
}

func (d *daemon) hasLanded() bool {
	return d != nil && slices.ContainsFunc(d.pods, func(p daemonPod) bool { return p.object.Spec.NodeName != "" })
}

// awaitedPod returns the DaemonSet's pod that should run on the node but is not bound yet, or nil. It is the template if there is no pod.
func (n *nodeFacts) awaitedPod(ds *daemonSet) *corev1.Pod {
	d := n.daemons[ds.id]
	switch {
	case d.hasLanded(), !n.shouldRun(ds):
		return nil
	case d != nil:
		// Admission may have added to the template.
		return d.pods[0].object
	}
	return ds.template
}

// sameToAgents reports whether two versions of a node give the same verdicts, readyWhen aside.
func sameToAgents(a, b *corev1.Node) bool {
	return a == b || (a.UID == b.UID &&
		a.Status.NodeInfo.BootID == b.Status.NodeInfo.BootID &&
		kube.NodeReadyCondition(a).Status == kube.NodeReadyCondition(b).Status &&
		kube.NodeReadySince(a).Equal(kube.NodeReadySince(b)) &&
		maps.Equal(a.Labels, b.Labels) && sameHandlers(a, b) &&
		slices.EqualFunc(a.Spec.Taints, b.Spec.Taints, func(x, y corev1.Taint) bool { return x.MatchTaint(&y) && x.Value == y.Value }))
}

func (d *daemon) isReady() bool { return d != nil && !d.readySince.IsZero() }

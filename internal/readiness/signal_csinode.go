package readiness

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/internal/deadline"
	"github.com/daemongate/daemongate/internal/policy"
)

// noCSINodeAfter is how long a node may be Ready without a CSINode before it is taken to have no kubelet.
// A kubelet creates its CSINode before it reports Ready.
const noCSINodeAfter = 5 * time.Minute

func (n *nodeFacts) readDrivers(m moment) {
	var listed []storagev1.CSINodeDriver
	leftOver := func(owner metav1.OwnerReference) bool { return owner.Kind == "Node" && owner.UID != n.object.UID }
	if n.csiNode != nil && !slices.ContainsFunc(n.csiNode.OwnerReferences, leftOver) {
		listed, n.hadCSINode = n.csiNode.Spec.Drivers, true
	}
	for name := range n.drivers {
		if !slices.ContainsFunc(listed, func(d storagev1.CSINodeDriver) bool { return d.Name == name }) {
			delete(n.drivers, name)
			n.driverLeft = m.now
		}
	}
	for _, driver := range listed {
		readingOf(&n.drivers, driver.Name).holds = true
	}
}

func csiNodeSignal(agent *policy.Agent, n *nodeFacts) Verdict {
	driver := n.drivers[agent.CSIDriver]
	if agent.CSIDriver == "" || (driver != nil && driver.doubted && agent.HasDaemonSets()) {
		// After a reboot, the report of the driver's own pod says more than the CSINode's old entry.
		return Verdict{State: Ready}
	}
	return driver.verdict(DriverNotRegistered, "")
}

// judgeDriver judges a driver that no agent names, and says when the answer next changes by itself.
// The verdict is not stored, so pods that name many drivers cannot make the index grow.
func (t *Tracker) judgeDriver(n *node, driver string, forDaemons bool, now time.Time) (v Verdict, next time.Time) {
	agent := t.policy.Agents[t.policy.AnyDriver().First()]
	if n.csiNode == nil && !n.hadCSINode && !n.upSince.IsZero() {
		next = n.upSince.Add(noCSINodeAfter)
		if isVirtual(n.object) || !now.Before(next) {
			return Verdict{Agent: agent.Name, State: Ready}, time.Time{}
		}
	}
	agent.CSIDriver = driver
	v = judge(&agent, nil, &n.nodeFacts, forDaemons, now)
	if v.State == Ready {
		return v, next
	}
	if v.Cause == Settling {
		next = deadline.Earliest(next, v.Since.Add(agent.MinReady))
	}
	v.Detail, v.Since = driver, latest(v.Since, n.driverLeft)
	v, ages := age(v, &agent, n.object, latest(v.Since, t.watchingSince), now)
	return t.overridden(v, n, nil, now), deadline.Earliest(next, ages)
}

// nextForDrivers returns when judgeDriver could next give another answer, for any driver.
func (t *Tracker) nextForDrivers(n *node, now time.Time) time.Time {
	_, next := t.judgeDriver(n, "(one that is not registered)", false, now)
	for driver := range n.drivers {
		_, its := t.judgeDriver(n, driver, false, now)
		next = deadline.Earliest(next, its)
	}
	return next
}

// isVirtual reports whether the node is virtual-kubelet or Fargate, which mount volumes, if at all, without a CSINode.
func isVirtual(node *corev1.Node) bool {
	return node.Labels["type"] == "virtual-kubelet" || node.Labels["eks.amazonaws.com/compute-type"] == "fargate" ||
		slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == "virtual-kubelet.io/provider" })
}

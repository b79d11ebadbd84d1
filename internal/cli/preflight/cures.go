package preflight

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/internal/install/routing"
)

const (
	elsewhere = "keep it on nodes that keep their taint, and leave those out with --selector"
	byHand    = "set schedulerName: daemongate in the pod template, or " + elsewhere
)

// coverage is how much of the cluster the installed routing sends to daemongate.
type coverage int

const (
	routesNothing coverage = iota
	routesSome
	// routesAllNamespaces includes DaemonSets, and is the most that Kyverno can do.
	routesAllNamespaces
	routesWholeCluster
)

// cureFor says what to do about a workload whose pods go to a scheduler that gates nothing.
func (c *checker) cureFor(w *workload, scheduler string) string {
	isOurs := w.Namespace == c.Namespace && strings.HasPrefix(w.next.Labels["app.kubernetes.io/name"], "daemongate")
	switch {
	case isOurs && w.next.Spec.HostNetwork:
		return "daemongate cannot gate itself. Accept this, or " + elsewhere + "."
	case isOurs:
		return "daemongate cannot gate itself. Set hostNetwork=true in its chart, or " + elsewhere + "."
	case scheduler != corev1.DefaultSchedulerName:
		return "daemongate does not gate another scheduler's pods: " + elsewhere + "."
	case strings.Contains(w.Name, "karpenter") || strings.Contains(w.Name, "cluster-autoscaler"):
		return "An autoscaler must not depend on daemongate: " + elsewhere + "."
	case w.next.Labels[routing.EnabledLabel] == "false" || c.namespace(w.Namespace).Labels[routing.EnabledLabel] == "false":
		return "It or its namespace is labelled " + routing.EnabledLabel + "=false. Remove that label, or " + elsewhere + "."
	}
	return routingCure(c.engine, c.coverage())
}

// routingCure says how to route a workload that routing leaves out. It suggests only what the cluster supports and does not have yet.
func routingCure(engine Engine, installed coverage) string {
	const upgrade = "Upgrade with the routing that `kubectl daemongate init` prints"
	switch {
	case installed == routesWholeCluster:
		return "The whole cluster is routed, but for excluded namespaces and what daemongate needs in order to start, such as a CNI or a pod webhook. " +
			"Stop excluding its namespace if you do, or " + elsewhere + "."
	case engine == NoEngine:
		return "This cluster has neither MutatingAdmissionPolicy nor Kyverno 1.17 to route pods with. Add one and run `kubectl daemongate init`, or " + byHand + "."
	case engine == Kyverno && installed == routesAllNamespaces:
		return "Routing by Kyverno leaves out excluded namespaces, cluster-critical pods, and what daemongate needs in order to start. " +
			"If daemongate and the agents can start without it, " + byHand + "."
	case engine == Kyverno:
		return "Routing leaves it out. " + upgrade + " (routing.allNamespaces and routing.daemonSets, by Kyverno), or " + byHand + "."
	}
	return "Routing leaves it out. " + upgrade + " (routing.wholeCluster, which takes all but CNIs, autoscalers and pod webhooks), or " + byHand + "."
}

func (c *checker) coverage() coverage {
	// Only the widest routing takes a DaemonSet's pod in a namespace with no label.
	probe := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "probe", OwnerReferences: []metav1.OwnerReference{{Kind: "DaemonSet", Name: "probe"}}}}
	probe.Spec.SchedulerName = corev1.DefaultSchedulerName
	scheduler, _ := c.routing.SchedulerOf(probe, &corev1.Namespace{})
	switch {
	case c.routing.IsEmpty():
		return routesNothing
	case c.routing.IsWholeCluster():
		return routesWholeCluster
	case scheduler != corev1.DefaultSchedulerName:
		return routesAllNamespaces
	}
	return routesSome
}

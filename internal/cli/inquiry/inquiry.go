// Package inquiry works out why a pod waits. The commands explain and status both go by it.
package inquiry

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/daemongate/daemongate/internal/cli/audit"
	"github.com/daemongate/daemongate/internal/cli/session"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/rejection"
	"github.com/daemongate/daemongate/internal/taints"
)

// Inquiry works out why one pod waits. Answer fills in what it finds on the nodes.
type Inquiry struct {
	Pod     *corev1.Pod
	Message string
	cluster *Inspection
	Needs   needs.Needs
	// Fault is the error in the pod's annotations, if any.
	Fault error
	// gated says that the pod names a profile with the plugin.
	gated           bool
	systemNamespace string
	// provisionedFor is the node for which one of its volumes is being made, if any.
	provisionedFor string
	// Missed has an entry for each agent that a running pod started before. The caller sets it.
	Missed []audit.EarlyPod

	usableNodes int
	Blockers    []Blocker
	// StartupTaints keep the pod off TaintedNodes, which would suit it otherwise. otherTaints keep it off the rest.
	StartupTaints, TaintedNodes, otherTaints []string
	// behindTaint are the blockers on those nodes that also have a taint which the pod does not tolerate.
	behindTaint []Blocker
}

// New begins an Inquiry. Call it before the survey is finished.
func New(sess *session.Session, src *session.Source, cluster *Inspection, pod *corev1.Pod) *Inquiry {
	q := &Inquiry{Pod: pod, Message: kube.SchedulerMessage(pod), cluster: cluster, systemNamespace: sess.SystemNamespace, Blockers: []Blocker{}}
	_, q.gated = src.Profile(pod.Spec.SchedulerName)
	q.Needs, q.Fault = cluster.Needs(pod)
	_, q.provisionedFor = cluster.Resolver.Bindings(pod)
	return q
}

// suits returns a test of whether the pod's selectors and tolerations allow a node, once the node's transient taints are gone.
func (q *Inquiry) suits() func(*corev1.Node) bool {
	p := q.cluster.Policy
	return taints.SuitsOnceUp(q.Pod, func(key string) bool {
		return key != corev1.TaintNodeUnschedulable && (p.IgnoresTaint(key) || taints.IsStartup(p, key))
	})
}

// lookAtNodes collects the blockers and taints on the pod's node or, if it has none, on the nodes that it could use.
func (q *Inquiry) lookAtNodes() {
	visible, suits, selects := q.cluster.Visible(q.Needs), q.suits(), q.couldUse()
	startup, other := sets.New[string](), sets.New[string]()
	for name, node := range q.cluster.Nodes {
		own := q.Pod.Spec.NodeName
		if own != name && (own != "" || !selects(node)) {
			continue
		}
		q.usableNodes++
		untolerated := taints.Untolerated(q.Pod.Spec.Tolerations, node)
		if own == "" && !suits(node) {
			other.Insert(untolerated...)
			continue
		}
		dead, tainted := kube.NodeReadyCondition(node).Status == corev1.ConditionUnknown, len(untolerated) > 0
		if keys := taints.Startup(q.cluster.Policy, untolerated); own == "" && !dead && len(keys) > 0 {
			startup.Insert(keys...)
			q.TaintedNodes = append(q.TaintedNodes, name)
		}
		for _, v := range q.cluster.blockers(node, visible) {
			b := BlockerOf(name, v)
			b.nodeIsDead = dead
			if q.rejectedForOtherReason(v) {
				continue
			}
			q.Blockers = append(q.Blockers, b)
			if tainted && !dead {
				q.behindTaint = append(q.behindTaint, b)
			}
		}
	}
	slices.SortStableFunc(q.Blockers, compareBlockers)
	slices.SortStableFunc(q.behindTaint, compareBlockers)
	slices.Sort(q.TaintedNodes)
	q.StartupTaints, q.otherTaints = sets.List(startup), sets.List(other)
}

// rejectedForOtherReason reports whether the agent never runs on the node, and the scheduler has rejected the node for something else.
func (q *Inquiry) rejectedForOtherReason(v readiness.Verdict) bool {
	return v.State == readiness.Excluded && q.gated && q.Pod.Spec.NodeName == "" && q.Message != "" && !rejection.Agent(v.Agent).IsIn(q.Message)
}

// Likeness returns a key that is equal for pods that get the same answer.
func (q *Inquiry) Likeness() string {
	spec := &q.Pod.Spec
	placement := corev1.PodSpec{
		NodeSelector: spec.NodeSelector, Affinity: spec.Affinity, Tolerations: spec.Tolerations, SchedulingGates: spec.SchedulingGates,
		Overhead: resourcehelper.PodRequests(q.Pod, resourcehelper.PodResourcesOptions{}),
	}
	return fmt.Sprint(q.Needs, q.Fault, q.Message, q.provisionedFor, q.cluster.Resolver.VolumeAffinities(q.Pod), placement.String())
}

// Package stuck says whether a stuck node can be replaced without harm, and whether a new node is likely to do better.
// The controller and kubectl daemongate both use it.
package stuck

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/readiness"
)

// protections are the annotations by which people keep an autoscaler off a node.
var protections = []string{"karpenter.sh/do-not-disrupt", "karpenter.sh/do-not-repair", "cluster-autoscaler.kubernetes.io/scale-down-disabled"}

// Serving is the Reason of a node that stays because it runs workload pods.
const Serving = "Serving"

// Obstacle is why a stuck node stays.
type Obstacle struct {
	// Reason is one of a few fixed words, and Detail continues "it stays because".
	Reason, Detail string
}

// Check returns why a stuck node must stay, or nil if it may be replaced.
// pods are those bound to the node, and working are the agents that are ready on some node.
func Check(node *corev1.Node, verdicts []readiness.Verdict, pods []*corev1.Pod, working sets.Set[string]) *Obstacle {
	if count := Workloads(pods); count > 0 {
		return &Obstacle{Serving, fmt.Sprintf("it runs %d workload pod(s)", count)}
	}
	return CheckIfDrained(node, verdicts, pods, working)
}

// CheckIfDrained is like Check, but lets the node have workload pods. The caller must check that those can move.
func CheckIfDrained(node *corev1.Node, verdicts []readiness.Verdict, pods []*corev1.Pod, working sets.Set[string]) *Obstacle {
	if key := Protection(node.Annotations); key != "" {
		return &Obstacle{"Protected", "it has the annotation " + key}
	}
	for _, pod := range pods {
		if key := Protection(pod.Annotations); key != "" {
			return &Obstacle{"Protected", fmt.Sprintf("its pod %s/%s has the annotation %s", pod.Namespace, pod.Name, key)}
		}
	}
	for _, v := range Agents(verdicts) {
		switch {
		case v.FailOpen != "":
			return &Obstacle{"FailsOpen", fmt.Sprintf("agent %s fails open, so pods may use the node", v.Agent)}
		case !v.NeverReady:
			return &Obstacle{"WasReady", fmt.Sprintf("agent %s has been ready there, or may have been", v.Agent)}
		case !working.Has(v.Agent):
			return &Obstacle{"BrokenEverywhere", fmt.Sprintf("agent %s works on no other node, so a new one would not help", v.Agent)}
		}
	}
	return nil
}

// Agents returns the verdicts on the stuck agents that run on the node. On a node that is not Ready every agent is stuck.
// So if one has never been ready, it leaves out the others whose only cause is that the node is not Ready.
func Agents(verdicts []readiness.Verdict) []readiness.Verdict {
	agents := slices.DeleteFunc(slices.Clone(verdicts), func(v readiness.Verdict) bool { return v.State != readiness.Stuck || !v.Runs })
	if !NeverCameUp(agents) {
		return agents
	}
	return slices.DeleteFunc(agents, func(v readiness.Verdict) bool { return !v.NeverReady && v.Cause == readiness.NodeNotReady })
}

// NeverCameUp reports whether an agent that runs on the node has never been ready there.
func NeverCameUp(verdicts []readiness.Verdict) bool {
	return slices.ContainsFunc(verdicts, func(v readiness.Verdict) bool { return v.NeverReady && v.Runs })
}

// Working returns the agents that run, and are ready, among one node's verdicts.
func Working(verdicts []readiness.Verdict) (agents []string) {
	for _, v := range verdicts {
		if v.State == readiness.Ready && v.Runs {
			agents = append(agents, v.Agent)
		}
	}
	return agents
}

// BelongsToNode reports whether the pod is a DaemonSet's or static, and so goes with its node.
func BelongsToNode(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return (owner != nil && owner.Kind == "Node") || needs.DaemonSetOf(pod) != nil
}

// Workloads counts the pods that do not belong to their node.
func Workloads(pods []*corev1.Pod) (count int) {
	for _, pod := range pods {
		if !BelongsToNode(pod) {
			count++
		}
	}
	return count
}

// Protection returns the annotation that forbids a replacement, if there is one.
func Protection(annotations map[string]string) string {
	for _, key := range protections {
		if value, set := annotations[key]; set && value != "false" {
			return key
		}
	}
	return ""
}

// Trim returns a copy of the pod with only the fields that Check and an informer's cache need.
func Trim(pod *corev1.Pod) *corev1.Pod {
	trimmed := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion, OwnerReferences: pod.OwnerReferences},
		Spec:       corev1.PodSpec{NodeName: pod.Spec.NodeName},
	}
	if key := Protection(pod.Annotations); key != "" {
		trimmed.Annotations = map[string]string{key: pod.Annotations[key]}
	}
	return trimmed
}

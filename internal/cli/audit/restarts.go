package audit

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/cli/workloads"
)

const commandTimeout = "10m"

// noAgent is the agent index of a workload that belongs to no agent. It sorts after every agent.
const noAgent = math.MaxInt

// restartPlan is the commands that replace the findings' pods, and the pods that they leave alone.
type restartPlan struct {
	commands []string
	// manual are the pods that the user must restart, as namespace/name.
	manual []string
}

// planRestarts returns the commands that replace the findings' pods. They wait for the missed agents, then replace the agents' own pods in
// start-up order, each with a wait for its node. Workloads come last, so that none races an agent again.
// sizeOf returns nil for a workload whose pods must be left to the user.
func planRestarts(findings []finding, sizeOf func(workloads.Ref) *workloads.Size, command func(verb string) string) (plan restartPlan) {
	w := scriptWriter{command}
	findings = slices.Clone(findings)
	slices.SortStableFunc(findings, func(a, b finding) int { return cmp.Compare(a.agent, b.agent) })

	unreadyNodes := sets.New[string]()
	for _, f := range findings {
		commands, manual := w.replace(f, sizeOf(f.Ref))
		plan.commands = append(plan.commands, commands...)
		for _, pod := range manual {
			plan.manual = append(plan.manual, f.Namespace+"/"+pod.Name)
		}
		for _, pod := range f.Pods {
			if pod.StillUnready && len(commands) > 0 {
				unreadyNodes.Insert(w.awaitNode(pod.Node))
			}
		}
	}
	plan.commands = append(sets.List(unreadyNodes), plan.commands...)
	return plan
}

// scriptWriter builds shell commands. All that it puts in them are names and UIDs from the API server, which need no quoting.
type scriptWriter struct{ command func(verb string) string }

// replace returns the commands that replace a finding's pods, and the pods that are left to the user.
// They take out one Ready pod at a time, and only while another serves.
func (w scriptWriter) replace(f finding, size *workloads.Size) (commands []string, manual []EarlyPod) {
	pods := f.distinctPods()
	if size == nil {
		return nil, pods
	}
	if f.agent != noAgent {
		for _, pod := range pods {
			commands = slices.Concat(commands, w.evict(f.Namespace, pod), []string{w.awaitNode(pod.Node)})
		}
		return commands, nil
	}

	// Evict the unready pods first: that costs no availability, and their replacements raise the number of Ready pods.
	serving := size.Ready
	for _, pod := range pods {
		if !pod.ready {
			commands, serving = append(commands, w.evict(f.Namespace, pod)...), min(serving+1, size.Desired)
		}
	}
	kubectl, workload := w.command("")+" -n "+f.Namespace, strings.ToLower(f.Kind)+"/"+f.Name
	recovered := fmt.Sprintf("%s wait %s --for=jsonpath='{.status.%s}'=%d --timeout=%s", kubectl, workload, size.ReadyField, serving, commandTimeout)
	if len(commands) > 0 {
		commands = append(commands, recovered)
	}
	for _, pod := range pods {
		switch {
		case !pod.ready:
		case serving > 1 || f.Kind == "DaemonSet":
			commands = slices.Concat(commands, w.evict(f.Namespace, pod), []string{recovered})
		case size.Desired == 1 && size.Surges:
			commands = append(commands, kubectl+" rollout restart "+workload, kubectl+" rollout status "+workload+" --timeout="+commandTimeout)
		default:
			manual = append(manual, pod)
		}
	}
	return commands, manual
}

// evict returns commands that evict the pod, heeding PodDisruptionBudgets, and wait until it is gone.
// They compare UIDs, since a StatefulSet's next pod has the same name.
func (w scriptWriter) evict(namespace string, pod EarlyPod) []string {
	eviction := fmt.Sprintf(`{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":%q},"deleteOptions":{"preconditions":{"uid":%q}}}`, pod.Name, pod.uid)
	return []string{
		fmt.Sprintf("echo '%s' | %s create --raw /api/v1/namespaces/%s/pods/%s/eviction -f -", eviction, w.command(""), namespace, pod.Name),
		fmt.Sprintf(`until uid=$(%s -n %s get pod %s --ignore-not-found -o jsonpath='{.metadata.uid}') && [ "$uid" != %s ]; do sleep 1; done`, w.command(""), namespace, pod.Name, pod.uid),
	}
}

func (w scriptWriter) awaitNode(node string) string {
	return fmt.Sprintf("%s %s --wait=%s -o name", w.command("status"), node, commandTimeout)
}

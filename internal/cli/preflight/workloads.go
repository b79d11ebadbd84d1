package preflight

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/daemongate/daemongate/internal/cli/workloads"
	"github.com/daemongate/daemongate/internal/install"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/survey"
)

type workload struct {
	workloads.Ref
	// next is the pod that it would create. Without a template, it is made from one that exists.
	next *corev1.Pod
	// agents and named are the agents, and the DaemonSets named in annotations, that its template or any of its pods needs.
	// Pods count because admission may have added to them, such as a sidecar.
	agents policy.Set
	named  []string
	// waiting are its Pending pods that another scheduler would bind as soon as the taint goes.
	waiting []string
	// placed has the selectors and tolerations of one existing pod. Admission may have added some that next lacks.
	placed *corev1.Pod
}

func (c *checker) policyOf(schedulerName string) *policy.Policy {
	for _, profile := range c.Config.Profiles {
		if profile.SchedulerName == schedulerName {
			return profile.Policy
		}
	}
	return nil
}

func (c *checker) readWorkloads(ctx context.Context) error {
	templates, err := workloads.Templates(ctx, c.Client)
	if err != nil {
		return err
	}
	all := map[workloads.Ref]*workload{}
	for ref, pod := range templates {
		all[ref] = &workload{Ref: ref, next: pod}
		c.addNeeds(all[ref], pod)
	}
	if err := c.Cluster.Pods(ctx, metav1.NamespaceAll, false, func(pod *corev1.Pod) {
		ref, pending := workloads.Of(pod), pod.Spec.NodeName == ""
		c.replicaIsReady = c.replicaIsReady || (pod.Namespace == c.Namespace && pod.Labels["app.kubernetes.io/name"] == "daemongate" && podutil.IsPodReady(pod))
		if pod.DeletionTimestamp != nil || (ref.Kind == "Pod" && !pending) {
			return
		}
		w := all[ref]
		if w == nil {
			w = &workload{Ref: ref, next: pod.DeepCopy()}
			w.next.Spec.NodeName, all[ref] = "", w
		}
		if w.placed == nil && ref.Kind != "DaemonSet" {
			w.placed = &corev1.Pod{Spec: *(&corev1.PodSpec{NodeSelector: pod.Spec.NodeSelector, Affinity: pod.Spec.Affinity, Tolerations: pod.Spec.Tolerations}).DeepCopy()}
		}
		c.addNeeds(w, pod)
		if pending && c.policyOf(pod.Spec.SchedulerName) == nil {
			w.waiting = append(w.waiting, pod.Name)
		}
	}); err != nil {
		return err
	}
	if !c.Cluster.CanRead("pods") {
		return errors.New("you may not list pods across namespaces, and preflight must see everything; ask your administrator for the ClusterRole daemongate-viewer")
	}
	c.workloads = slices.SortedFunc(maps.Values(all), func(a, b *workload) int { return cmp.Compare(a.String(), b.String()) })
	c.Workloads = len(all)
	return nil
}

// addNeeds adds the pod's needs to its workload's. A pod whose annotations have a fault counts as needing every agent.
func (c *checker) addNeeds(w *workload, pod *corev1.Pod) {
	needed, fault := c.Cluster.Needs(pod)
	w.agents = w.agents.Union(needed.Agents)
	if fault != nil {
		w.agents = w.agents.Union(c.Cluster.Tracker.Installed())
	}
	for _, ds := range needed.DaemonSets {
		if !slices.Contains(w.named, ds.String()) {
			w.named = append(w.named, ds.String())
		}
	}
}

func (c *checker) checkWorkloads(context.Context) error {
	var skipping, fallingBack []string
	first := len(c.Findings)
	for _, w := range c.workloads {
		needed := append(c.policy.Names(w.agents.Intersect(c.agents)), w.named...)
		reaches := c.canReach(w.next) || (w.placed != nil && c.canReach(w.placed))
		// daemongate-controller is skipped: it has the scheduler's placement and network, so the scheduler's finding covers both.
		if w.next.Spec.NodeName != "" || !reaches || (w.Namespace == c.Namespace && w.Name == install.ControllerName) {
			continue
		}
		if w.next.Annotations[needs.SkipAnnotation] != "" {
			skipping = append(skipping, w.String())
		}
		skipped := c.skippedAsBootstrap(w)
		if len(needed)+len(skipped) == 0 {
			continue
		}
		need := "It needs " + strings.Join(needed, ", ")
		scheduler, fallsBack := c.routing.SchedulerOf(w.next, c.namespace(w.Namespace))
		switch its := c.policyOf(scheduler); {
		case its == nil && w.Kind != "Pod":
			cure := c.cureFor(w, scheduler)
			if len(w.waiting) > 0 {
				cure += " Then delete its Pending pods, which keep their scheduler."
			}
			c.find("Ungated", w.String(), fmt.Sprintf("%s, and its pods go to %s.", need, scheduler), cure)
		case len(w.waiting) > 0:
			c.find("Ungated", w.String(), fmt.Sprintf("%s, and has Pending pods that another scheduler would bind: %s.", need, survey.Abridge(w.waiting)),
				"Let those pods start, or create them again so that they name daemongate.")
		case its != nil && its != c.policy && !enforcesAll(its, needed), its != nil && !its.Audit && !enforcesAll(its, w.named):
			c.find("Ungated", w.String(), fmt.Sprintf("%s, and profile %s does not enforce all of that.", need, scheduler), "Give that profile these agents, in mode Enforce.")
		case len(skipped) > 0:
			c.find("StartsAhead", w.String(), fmt.Sprintf("It is taken for something that agents depend on, so it does not wait for %s.", strings.Join(skipped, ", ")),
				fmt.Sprintf("If no agent depends on it, annotate its pod template with %s: \"false\". Otherwise accept this.", needs.BootstrapAnnotation))
		case fallsBack && !c.replicaIsReady:
			c.find("Ungated", w.String(), need+", and is routed only while a pod of daemongate is Ready. None is.",
				"See why: kubectl get -n "+c.Namespace+" pods. For a daemongate that runs outside the cluster, use routing.whenDown=Wait, and routing.allNamespaces in place of routing.wholeCluster.")
		case fallsBack:
			fallingBack = append(fallingBack, w.String())
		}
	}
	slices.SortStableFunc(c.Findings[first:], func(a, b Finding) int { return cmp.Compare(a.Cure, b.Cure) })
	if len(skipping) > 0 {
		c.Notes = append(c.Notes, fmt.Sprintf("These skip agents by the annotation %s: %s.", needs.SkipAnnotation, survey.Abridge(skipping)))
	}
	if len(fallingBack) > 0 {
		c.Notes = append(c.Notes, "While daemongate is down, new pods of these are not gated, unless their namespace is labelled daemongate.io/when-down=wait: "+survey.Abridge(fallingBack)+".")
	}
	return nil
}

func enforcesAll(p *policy.Policy, names []string) bool {
	return !slices.ContainsFunc(names, func(name string) bool {
		_, configured := p.Index(name)
		return !p.Enforces(name) || (!configured && !strings.Contains(name, "/"))
	})
}

func (c *checker) skippedAsBootstrap(w *workload) []string {
	if _, said := w.next.Annotations[needs.BootstrapAnnotation]; said {
		return nil
	}
	needsIf := func(bootstrap string) needs.Needs {
		marked := w.next.DeepCopy()
		metav1.SetMetaDataAnnotation(&marked.ObjectMeta, needs.BootstrapAnnotation, bootstrap)
		needed, _ := c.Cluster.Needs(marked)
		return needed
	}
	// When daemongate is the only scheduler it recognizes bootstrap pods itself, so the needs can differ without routing's annotation.
	before := needsIf("false")
	after, _ := c.Cluster.Needs(w.next)
	if c.routing.MarksBootstrap(w.next, c.namespace(w.Namespace)) {
		after = needsIf("true")
	}
	return c.policy.Names(before.Agents.Without(after.Agents).Intersect(c.agents))
}

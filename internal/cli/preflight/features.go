package preflight

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/daemongate/daemongate/internal/kube"
)

// podFeatures are what a pod can ask for, and a scheduler ignores unless the gate is on.
var podFeatures = []struct {
	gate, what string
	usedBy     func(*corev1.Pod) bool
}{
	{"GenericWorkload", "a PodGroup", kube.InPodGroup},
	{"TaintTolerationComparisonOperators", "a toleration with Gt or Lt", func(pod *corev1.Pod) bool { return slices.ContainsFunc(pod.Spec.Tolerations, kube.Compares) }},
}

// checkFeatures finds what the cluster's pods can ask for, and the leader cannot serve.
func (c *checker) checkFeatures(context.Context) error {
	builtFor, err := version.ParseMajorMinor(c.Support.BuiltFor)
	if err != nil {
		return nil //nolint:nilerr // No view says what the leader serves, which checkScheduler reports.
	}
	info, err := c.Client.Discovery().ServerVersion()
	if err != nil {
		return err
	}
	if server, err := version.ParseMajorMinor(info.GitVersion); err == nil && server.GreaterThan(builtFor.AddMinor(1)) {
		c.find("ClusterTooNew", "", fmt.Sprintf("The cluster is Kubernetes %s, and daemongate is built on %s. It ignores the constraints that are newer.", server, builtFor),
			"Upgrade daemongate.")
	}
	for _, w := range c.workloads {
		scheduler, _ := c.routing.SchedulerOf(w.next, c.namespace(w.Namespace))
		for _, feature := range podFeatures {
			if c.policyOf(scheduler) != nil && feature.usedBy(w.next) && !slices.Contains(c.Support.FeatureGates, feature.gate) {
				c.find("UnservedFeature", w.String(), fmt.Sprintf("It uses %s, which daemongate ignores here: its feature gate %s is off.", feature.what, feature.gate),
					"Leave the workload to the default scheduler. daemongate turns the gate on by itself if it knows the cluster's version of that API, and no flag forbids it.")
			}
		}
	}
	return nil
}

// checkStockScheduler adds a finding if the cluster's kube-scheduler has its own --config, which would not apply to routed pods.
func (c *checker) checkStockScheduler(ctx context.Context) error {
	if c.routing.IsEmpty() {
		return nil
	}
	const lost = "Routed pods get none of its scoring, plugins or extenders. Copy them to plugins and extraPluginConfig in daemongate's chart"
	pods, err := c.Client.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: "component=kube-scheduler"})
	if err != nil {
		return err
	}
	for _, pod := range pods.Items {
		main := pod.Spec.Containers[0]
		if slices.ContainsFunc(slices.Concat(main.Command, main.Args), func(arg string) bool { return arg == "--config" || strings.HasPrefix(arg, "--config=") }) {
			c.find("OwnSchedulerConfig", "", "The cluster's kube-scheduler has a configuration of its own. "+lost+".",
				"Compare the two, and accept this. With an extender, run daemongate as the only scheduler, or leave those pods out of routing.")
			return nil
		}
	}
	if len(pods.Items) == 0 && c.routing.IsWholeCluster() {
		c.Notes = append(c.Notes, "The cluster's own scheduler cannot be seen. "+lost+", if your provider has changed any.")
	}
	return nil
}

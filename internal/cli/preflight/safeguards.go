package preflight

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/policy"
)

const (
	brakeName    = "daemongate-karpenter-brake"
	ciliumOption = "set-cilium-node-taints"
	taintReturns = "TaintReturns"
)

// checkOperators finds what would put a taint back on a new node.
func (c *checker) checkOperators(ctx context.Context) error {
	const ciliumCure = "Set operator.setNodeTaints=false in Cilium's chart, and restart cilium-operator."
	all, _ := c.Cluster.Resolver.DaemonSets.List(labels.Everything())
	namespaces := sets.New[string]()
	for _, ds := range all {
		if slices.ContainsFunc(policy.Presets(), func(preset *policy.Agent) bool {
			_, resembles := preset.Resembles(ds)
			return resembles && preset.Name == "cilium"
		}) {
			namespaces.Insert(ds.Namespace)
		}
	}
	for _, namespace := range sets.List(namespaces) {
		settings, err := c.Client.CoreV1().ConfigMaps(namespace).Get(ctx, "cilium-config", metav1.GetOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		if err == nil && settings.Data[ciliumOption] == "true" {
			c.find(taintReturns, namespace+"/configmap/cilium-config", ciliumOption+" is true, so cilium-operator puts its taint back on each new node.", ciliumCure)
		}
	}
	for _, w := range c.workloads {
		for _, container := range w.next.Spec.Containers {
			if slices.ContainsFunc(container.Args, func(arg string) bool { return arg == "--"+ciliumOption || arg == "--"+ciliumOption+"=true" }) {
				c.find(taintReturns, w.String(), "It runs with --"+ciliumOption+", and puts Cilium's taint back on each new node.", ciliumCure)
			}
			if strings.Contains(container.Image, "/nidhogg") {
				c.find(taintReturns, w.String(), "nidhogg puts its taints on each new node.", "Uninstall it when the taints go, and take off those that it leaves on nodes.")
			}
		}
	}
	for _, rule := range c.rules {
		c.find(taintReturns, "nodereadinessrule/"+rule.Metadata.Name, "node-readiness-controller puts "+rule.Spec.Taint.Key+" on these nodes.",
			"Delete the rule, or narrow its nodeSelector, when the taint goes.")
	}
	return nil
}

func (c *checker) checkBrake(ctx context.Context) error {
	if len(c.pools) == 0 && !slices.ContainsFunc(c.nodes, func(node *corev1.Node) bool { return node.Labels[poolLabel] != "" }) {
		return nil
	}
	const harm = "Karpenter would drain an old node before the agents of its replacement are ready."
	_, err := c.Client.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings().Get(ctx, brakeName, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		c.find("NoBrake", "", harm, "Take karpenter.brake=false out of daemongate's values, and upgrade without --reuse-values.")
	case err != nil:
		return err
	case !c.ControllerRuns():
		c.find("NoBrake", "", "The brake is installed, but daemongate-controller is not seen to run. "+harm,
			fmt.Sprintf("See why: kubectl get -n %s deployments,pods", c.Namespace))
	}
	return nil
}

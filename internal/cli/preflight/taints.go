package preflight

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/config/presets"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/taints"
)

const (
	poolLabel     = "karpenter.sh/nodepool"
	nidhoggPrefix = "nidhogg.uswitch.com/"
)

// Taint is a start-up taint, and the agent that takes its place.
type Taint struct {
	Key     string `json:"key"`
	Agent   string `json:"agent,omitempty"`
	Covered bool   `json:"covered"`
	SeenIn  string `json:"seenIn"`
}

// readinessRule is a NodeReadinessRule of node-readiness-controller.
type readinessRule struct {
	Metadata metav1.ObjectMeta
	Spec     struct {
		DryRun       bool
		Taint        corev1.Taint
		NodeSelector *metav1.LabelSelector
		Conditions   []struct {
			Type           corev1.NodeConditionType
			RequiredStatus corev1.ConditionStatus
		}
	}
}

func (c *checker) addTaint(key, agent, seenIn string) {
	if !c.isStartupTaint(key) {
		c.Taints = append(c.Taints, Taint{Key: key, Agent: agent, SeenIn: seenIn})
	}
}

func (c *checker) isStartupTaint(key string) bool {
	return slices.ContainsFunc(c.Taints, func(t Taint) bool { return t.Key == key })
}

// findTaints gathers start-up taints from --taint, NodePools, readiness rules, nodes and the args.
// Nodes alone are not enough, since a node loses its start-up taints once it is up.
func (c *checker) findTaints(ctx context.Context) (err error) {
	for _, given := range c.NamedTaints {
		key, agent, _ := strings.Cut(given, "=")
		if key == "" || strings.Contains(given, ":") {
			return fmt.Errorf("--taint %q: give KEY or KEY=AGENT, without the taint's value and effect", given)
		}
		c.addTaint(key, agent, "--taint")
	}
	for _, pool := range c.pools {
		for _, taint := range pool.Spec.Template.Spec.StartupTaints {
			c.addTaint(taint.Key, "", "NodePool "+pool.Metadata.Name)
		}
	}
	if c.rules, err = kube.ListJSON[readinessRule](ctx, c.Client, "/apis/readiness.node.x-k8s.io/v1alpha1/nodereadinessrules"); err != nil {
		return err
	}
	c.rules = slices.DeleteFunc(c.rules, func(rule readinessRule) bool {
		selector, err := metav1.LabelSelectorAsSelector(cmp.Or(rule.Spec.NodeSelector, &metav1.LabelSelector{}))
		return rule.Spec.DryRun || (err == nil && len(c.nodes) > 0 && !c.choosesAny(selector))
	})
	for _, rule := range c.rules {
		c.addTaint(rule.Spec.Taint.Key, c.agentOfRule(rule), "NodeReadinessRule "+rule.Metadata.Name)
	}
	for _, node := range c.nodes {
		for _, key := range taints.Startup(c.policy, taints.Untolerated(nil, node)) {
			c.addTaint(key, "", "node "+node.Name)
		}
	}
	for _, key := range c.policy.IgnoredByArgs() {
		prefix, wildcard := strings.CutSuffix(key, "*")
		seen := wildcard && slices.ContainsFunc(c.Taints, func(t Taint) bool { return strings.HasPrefix(t.Key, prefix) })
		if !seen && !presets.IsLifecycleTaint(key) {
			c.addTaint(key, "", "ignoreTaints")
		}
	}
	return nil
}

func (c *checker) choosesAny(selector labels.Selector) bool {
	return slices.ContainsFunc(c.nodes, func(node *corev1.Node) bool { return selector.Matches(labels.Set(node.Labels)) })
}

func (c *checker) checkTaints(ctx context.Context) error {
	if err := c.findTaints(ctx); err != nil {
		return err
	}
	c.checkPermanentTaints()
	for i := range c.Taints {
		taint := &c.Taints[i]
		taint.Agent = cmp.Or(taint.Agent, c.agentOfKey(taint.Key))
		index, configured := c.policy.Index(taint.Agent)
		runs := configured && c.agents.Has(index)
		outside := slices.IndexFunc(c.nodes, func(node *corev1.Node) bool { return runs && !c.policy.Agents[index].ExpectedOn(node) })
		taint.Covered = runs && outside < 0
		switch {
		case taint.Agent == "":
			c.find("UncoveredTaint", taint.Key, "No agent is known to stand for this taint.",
				fmt.Sprintf("List what it waits for under agents in the args, and name that agent here: --taint %s=AGENT", taint.Key))
		case outside >= 0:
			c.find("UncoveredTaint", taint.Key, fmt.Sprintf("It stands for agent %s, whose nodeSelector leaves out node %s.", taint.Agent, c.nodes[outside].Name),
				"Widen that nodeSelector. If such nodes never get the taint, leave them out with --selector.")
		case !runs:
			c.find("UncoveredTaint", taint.Key, fmt.Sprintf("It stands for agent %s, which is not configured, or runs on none of these nodes.", taint.Agent),
				"See what each agent matches, and what is left out: kubectl daemongate check --live")
		}
	}
	return nil
}

// checkPermanentTaints adds a note that lists the taints which are assumed to be permanent. If no start-up taint is known,
// it adds a finding instead, since one of these probably is a start-up taint.
func (c *checker) checkPermanentTaints() {
	permanent := sets.New[string]()
	for _, node := range c.nodes {
		permanent.Insert(slices.DeleteFunc(taints.Untolerated(nil, node), func(key string) bool { return c.policy.IgnoresTaint(key) || c.isStartupTaint(key) })...)
	}
	text := "These taints are taken to stay"
	if !c.Selector.Empty() {
		text += ", so the workloads that they keep off were not checked"
	}
	text += ": " + strings.Join(sets.List(permanent), ", ") + "."
	switch {
	case len(permanent) == 0:
	case len(c.Taints) == 0:
		c.find("UnknownTaints", "", "No start-up taint is known. "+text, "Name the taint that is to go with --taint.")
	default:
		c.Notes = append(c.Notes, text)
	}
}

func (c *checker) agentOfKey(key string) string {
	if name := presets.OfTaint(key); name != "" {
		// A listed agent may have the preset's DaemonSet under another name.
		all, _ := c.Cluster.Resolver.DaemonSets.List(labels.Everything())
		for _, ds := range all {
			if agents, preset := c.policy.Matching(ds).Intersect(c.agents), policy.PresetOf(ds); !agents.IsEmpty() && preset != nil && preset.Name == name {
				return c.policy.Agents[agents.First()].Name
			}
		}
		return name
	}
	if rest, ofNidhogg := strings.CutPrefix(key, nidhoggPrefix); ofNidhogg {
		namespace, name, _ := strings.Cut(rest, ".")
		if ds, err := c.Cluster.Resolver.DaemonSets.DaemonSets(namespace).Get(name); err == nil && !c.policy.Matching(ds).IsEmpty() {
			return c.policy.Names(c.policy.Matching(ds))[0]
		}
	}
	driver, ofDriver := strings.CutSuffix(key, taints.DriverSuffix)
	if !ofDriver {
		return ""
	}
	_, notCSI := c.Cluster.Resolver.CSIDrivers.Get(driver)
	for i := range c.agents.Each() {
		if agent := &c.policy.Agents[i]; agent.CSIDriver == driver || (agent.CSIDriver == config.AnyDriver && notCSI == nil) {
			return agent.Name
		}
	}
	return ""
}

func (c *checker) agentOfRule(rule readinessRule) string {
	for _, agent := range c.policy.Agents {
		covers := agent.ReadyWhen != nil
		for _, wanted := range rule.Spec.Conditions {
			covers = covers && slices.Contains(agent.ReadyWhen.Conditions, config.NodeCondition{Type: wanted.Type, Status: wanted.RequiredStatus})
		}
		if covers {
			return agent.Name
		}
	}
	return ""
}

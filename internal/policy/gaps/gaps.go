// Package gaps finds the DaemonSets that look like agents, and that a configuration leaves out.
package gaps

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/labels"
	appslisters "k8s.io/client-go/listers/apps/v1"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/config/presets"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
)

// Kind is why DaemonSets are in no agent.
type Kind string

// The kinds.
const (
	// ByRequest is a preset that is never detected.
	ByRequest Kind = "ByRequest"
	// NotDetected is an agent that detect would cover.
	NotDetected Kind = "NotDetected"
	// NearMiss is a DaemonSet that looks like a preset, but does not match it.
	NearMiss Kind = "NearMiss"
	// UnknownCNI is a DaemonSet that installs a network plugin, and has no preset.
	UnknownCNI Kind = "UnknownCNI"
	// NotTrusted is a DaemonSet that matches a preset, but could be a tenant's imitation, or gets no pods.
	NotTrusted Kind = "NotTrusted"
)

// Gap is one agent that no pod waits for.
type Gap struct {
	Kind       Kind     `json:"kind"`
	Agent      string   `json:"agent"`
	DaemonSets []string `json:"daemonSets"`
	Problem    string   `json:"problem"`
	// Args are the lines of YAML that would cover it.
	Args string `json:"args"`
	// Trusted says that no tenant could have made any of the DaemonSets.
	Trusted bool `json:"-"`
}

// AgentEntry returns the indented list item that Args adds to agents. It is empty if Args sets another field.
func (g Gap) AgentEntry() string {
	if entry, found := strings.CutPrefix(g.Args, "agents:\n"); found {
		return entry
	}
	return ""
}

type cause struct {
	kind  Kind
	agent string
}

type member struct {
	*appsv1.DaemonSet
	part string
}

// Find returns the gaps, by agent.
func Find(p *policy.Policy, lister appslisters.DaemonSetLister, tracker needs.Agents) (gaps []Gap) {
	all, _ := lister.List(labels.Everything())
	all = slices.DeleteFunc(all, func(ds *appsv1.DaemonSet) bool { return ds.DeletionTimestamp != nil })
	slices.SortFunc(all, func(a, b *appsv1.DaemonSet) int { return cmp.Compare(nameOf(a), nameOf(b)) })
	found := map[cause][]member{}
	for _, ds := range all {
		var c cause
		var part string
		switch standing, agents := tracker.Standing(ds); {
		case !agents.IsEmpty():
		case !p.Matching(ds).IsEmpty():
			agent := &p.Agents[p.Matching(ds).First()]
			c, part = cause{NotTrusted, agent.Name}, agent.PartOf(ds)
		case p.LeavesOut(ds), slices.ContainsFunc(p.Agents, func(a policy.Agent) bool { return a.Excepts(ds) }):
		case standing == policy.Trusted || (standing == policy.Ordinary && ds.Labels[presets.DeclaredLabel] != ""):
			c, part = classify(p, ds, tracker)
		}
		if c.kind != "" {
			found[c] = append(found[c], member{ds, part})
		}
	}
	for _, c := range slices.SortedFunc(maps.Keys(found), func(a, b cause) int { return cmp.Or(cmp.Compare(a.agent, b.agent), cmp.Compare(a.kind, b.kind)) }) {
		gap := Gap{Kind: c.kind, Agent: c.agent, Args: c.args(found[c], membersOf(p, c.agent, all, tracker)), Trusted: true}
		for _, ds := range found[c] {
			standing, _ := tracker.Standing(ds.DaemonSet)
			gap.Trusted = gap.Trusted && standing == policy.Trusted
			gap.DaemonSets = append(gap.DaemonSets, nameOf(ds.DaemonSet))
		}
		gap.Problem = "DaemonSet " + strings.Join(gap.DaemonSets, ", ") + " " + c.problem()
		gaps = append(gaps, gap)
	}
	return gaps
}

func classify(p *policy.Policy, ds *appsv1.DaemonSet, tracker needs.Agents) (_ cause, part string) {
	if preset := policy.PresetOf(ds); preset != nil {
		switch _, narrowed := p.Index(preset.Name); {
		case narrowed:
			return cause{NearMiss, preset.Name}, preset.PartOf(ds)
		case slices.ContainsFunc(presets.Detected(), func(a config.Agent) bool { return a.Name == preset.Name }):
			return cause{NotDetected, preset.Name}, ""
		}
		return cause{ByRequest, preset.Name}, ""
	}
	for _, preset := range policy.Presets() {
		if part, resembles := preset.Resembles(ds); resembles {
			return cause{NearMiss, preset.Name}, part
		}
	}
	switch {
	case kube.IsCSINodePlugin(&ds.Spec.Template.Spec):
		if p.AnyDriver().IsEmpty() {
			return cause{NotDetected, "csi"}, ""
		}
	case kube.MountsFromHost(&ds.Spec.Template.Spec, "secrets-store-csi-providers"):
		return cause{NearMiss, "secrets-store"}, "provider"
	case policy.IsCNI(ds) && !tracker.Inferences().Offering.Has(ds.UID):
		return cause{UnknownCNI, strings.TrimRight(fmt.Sprintf("%.63s", ds.Name), "-.")}, ""
	}
	return cause{}, ""
}

func (c cause) problem() string {
	switch {
	case c.kind == ByRequest:
		return "is preset " + c.agent + ", which counts only if it is listed"
	case c.kind == NotDetected:
		return "is preset " + c.agent + ", which is neither listed nor detected"
	case c.kind == NotTrusted:
		return "matches agent " + c.agent + ", but is ignored: it has no host access, or its pods are refused"
	case c.kind == UnknownCNI:
		return "looks like a CNI, and is in no agent"
	case c.agent == presets.Declared:
		return "declares itself an agent, but not in kube-system or agentNamespaces"
	}
	return "looks like preset " + c.agent + ", but is not where that looks"
}

// args returns the YAML that makes the members a part of the agent, beside those that it has.
func (c cause) args(members, present []member) string {
	if c == (cause{NearMiss, presets.Declared}) {
		var namespaces []string
		for _, ds := range members {
			namespaces = append(namespaces, fmt.Sprintf("%q", ds.Namespace))
		}
		return "agentNamespaces: [" + strings.Join(slices.Compact(namespaces), ", ") + "]\n"
	}
	var lines strings.Builder
	if c.kind == UnknownCNI {
		fmt.Fprintf(&lines, "agents:\n  - name: %q\n    pods: {expression: %q}\n", c.agent, presets.Detected()[0].Pods.Expression)
	} else {
		fmt.Fprintf(&lines, "agents:\n  - preset: %s\n", c.agent)
	}
	if c.kind == ByRequest || c.kind == NotDetected {
		return lines.String()
	}
	lines.WriteString("    daemonSets:\n")
	for _, ds := range slices.Concat(present, members) {
		if ds.part != "" {
			ds.part = ", part: " + ds.part
		}
		fmt.Fprintf(&lines, "      - {namespace: %q, name: %q%s}\n", ds.Namespace, ds.Name, ds.part)
	}
	return lines.String()
}

// membersOf returns the DaemonSets that are already in the named agent.
func membersOf(p *policy.Policy, name string, all []*appsv1.DaemonSet, tracker needs.Agents) (members []member) {
	if i, configured := p.Index(name); configured {
		for _, ds := range all {
			if _, agents := tracker.Standing(ds); agents.Has(i) {
				members = append(members, member{ds, p.Agents[i].PartOf(ds)})
			}
		}
	}
	return members
}

func nameOf(ds *appsv1.DaemonSet) string { return ds.Namespace + "/" + ds.Name }

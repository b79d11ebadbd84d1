package policy

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/config/presets"
)

// entry is an agent on its way to being compiled.
type entry struct {
	config.Agent
	// path is where it is listed, or nil if it is detected.
	path *field.Path
	// fromPreset is how many entries at the start of DaemonSets come from a preset. The operator wrote the rest.
	fromPreset int
}

// inStartUpOrder merges the listed agents with the detected presets. A listed agent with a preset's name takes that preset's place. The
// others follow the presets, none of which depends on them, in their own order. written are the listed agents before presets fill them in.
func inStartUpOrder(args config.Args, written []config.Agent, path *field.Path) []entry {
	var listed, first, last []entry
	for i, agent := range args.Agents {
		listed = append(listed, entry{agent, path.Child("agents").Index(i), len(agent.DaemonSets) - len(written[i].DaemonSets)})
	}
	detect, taken := ptr.Deref(args.Detect, true), takenFromDetection(args)
	for _, preset := range presets.Detected() {
		e := entry{Agent: preset, fromPreset: len(preset.DaemonSets)}
		takesItsPlace := func(e entry) bool {
			return e.Name == preset.Name || (e.Preset == preset.Name && (e.Disabled || e.Rule != ""))
		}
		switch i := slices.IndexFunc(listed, takesItsPlace); {
		case preset.Rule != "" && i >= 0 && listed[i].Rule == "":
			// The operator's own agent has that name, and keeps its place in the order.
			continue
		case detect && i >= 0:
			e = listed[i]
			listed = slices.Delete(listed, i, i+1)
		case detect && preset.CSIDriver != nil && *preset.CSIDriver == config.AnyDriver && slices.ContainsFunc(args.Agents, coversAnyDriver):
			continue
		case detect && preset.Rule != "":
		case detect:
			e.Except = slices.Concat(e.Except, taken)
		case i >= 0 || preset.Name != presets.Declared || len(args.AgentNamespaces) == 0:
			continue
		}
		if presets.StartsLast(preset.Name) {
			last = append(last, e)
		} else {
			first = append(first, e)
		}
	}
	all := slices.DeleteFunc(slices.Concat(first, listed, last), func(e entry) bool { return e.Disabled })
	for i, e := range all {
		if e.Preset == presets.Declared || (e.path == nil && e.Name == presets.Declared) {
			all[i].DaemonSets = alsoIn(e.DaemonSets, args.AgentNamespaces)
		}
	}
	return all
}

func coversAnyDriver(agent config.Agent) bool {
	return ptr.Deref(agent.CSIDriver, "") == config.AnyDriver
}

// takenFromDetection returns the DaemonSets that listed agents pick by name or label. A preset that matched one too would
// override the listed agent's settings, such as its failOpenAfter. An operator who wants both writes detect: true.
func takenFromDetection(args config.Args) (taken []config.DaemonSetMatch) {
	for _, agent := range args.Agents {
		for _, match := range agent.DaemonSets {
			if args.Detect == nil && !agent.Disabled && (match.Name != "" || match.Selector != nil) {
				taken = append(taken, match)
			}
		}
	}
	return taken
}

func alsoIn(matches []config.DaemonSetMatch, namespaces []string) []config.DaemonSetMatch {
	declared, _ := presets.Get(presets.Declared)
	matches = slices.Clone(matches)
	for _, namespace := range namespaces {
		matches = append(matches, config.DaemonSetMatch{Namespace: namespace, Selector: declared.DaemonSets[0].Selector})
	}
	return matches
}

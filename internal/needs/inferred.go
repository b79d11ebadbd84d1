package needs

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/infer"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/policy"
)

// Guess is a DaemonSet that an inferred agent's rule has found for a pod.
type Guess struct {
	Agent     int
	DaemonSet types.NamespacedName
	// OfTenant says that the DaemonSet is not trusted and is in no agent. It counts only because the pod dials its node-local Service.
	OfTenant bool
}

// Inferences are what the cluster's objects offer under each rule. They are immutable: a change makes a new value.
type Inferences struct {
	// ByAgent has an Index for each inferred agent.
	ByAgent map[int]*infer.Index
	// Offering are the DaemonSets that are in any of those indexes.
	Offering sets.Set[types.UID]
}

// matches are the sources that one pod uses, by inferred agent.
type matches struct {
	agents  policy.Set
	byAgent map[int][]infer.Match
}

type inferenceKey struct {
	inferences *Inferences
	pod        types.UID
}

// matchesOf returns the sources that the pod uses. The result is cached by the pod's UID, since the rules read only immutable fields.
func (r *Resolver) matchesOf(pod *corev1.Pod) (found matches) {
	if r.Agents == nil {
		return found
	}
	key := inferenceKey{r.Agents.Inferences(), pod.UID}
	if len(key.inferences.ByAgent) == 0 {
		return found
	}
	if r.memo != nil {
		if known, isKnown := r.memo.Get(key); isKnown {
			return known.(matches)
		}
	}
	found.byAgent = map[int][]infer.Match{}
	for agent, index := range key.inferences.ByAgent {
		if its := index.Find(pod); len(its) > 0 {
			found.byAgent[agent] = its
			found.agents.Add(agent)
		}
	}
	if r.memo != nil {
		r.memo.Add(key, found)
	}
	return found
}

// inferred returns the sources of an inferred agent that the pod waits for. If there are none, rule says why.
func (s *subject) inferred(index int) (found []infer.Match, rule string) {
	agent, isGuess := &s.Policy.Agents[index], s.Policy.Guesses().Has(index)
	found = slices.Clone(s.matchesOf(s.pod).byAgent[index])
	switch {
	case len(found) == 0:
		return nil, ""
	case s.requests.skipped.Has(index):
		return nil, "annotation " + SkipAnnotation + " names it"
	case isGuess && s.isAnAgentsPod():
		return nil, ruleAgentsPod
	}
	if selected, by := s.selectedBy(agent); !selected {
		return nil, by
	}
	if !isGuess {
		return found, ""
	}
	// A pod cannot start without its device or its profile, so to bind it sooner would help no agent.
	cannotStart := agent.Rule == infer.DevicePlugin || agent.Rule == infer.SecurityProfile
	agentsDependOnIt := s.offers() || (s.owner == nil && !cannotStart && looksLikeDependency(s.pod))
	found = slices.DeleteFunc(found, func(m infer.Match) bool {
		// No CNI depends on the pod network, so waiting for one cannot deadlock.
		isHarmless := agent.Rule == infer.CNIPlugin && policy.IsCNI(m.DaemonSet)
		return s.ownersOf(m).Overlaps(s.requests.skipped) || (agentsDependOnIt && !isHarmless)
	})
	if s.offers() {
		return found, ruleAgentsPod
	} else if agentsDependOnIt {
		return found, ruleBootstrap
	}
	return found, "annotation " + SkipAnnotation + " names the agent of its DaemonSet"
}

// ownersOf returns the presets and listed agents that a guessed DaemonSet is in.
func (s *subject) ownersOf(m infer.Match) policy.Set {
	if m.DaemonSet == nil {
		return policy.Set{}
	}
	_, agents := s.Agents.Standing(m.DaemonSet)
	return agents
}

const ruleAgentsPod = "it is a guess, and no guess holds back an agent's own pod"

func (s *subject) isAnAgentsPod() bool {
	if s.owner == nil || !s.ownerAgents.IsEmpty() {
		return !s.ownerAgents.IsEmpty()
	}
	return policy.PresetOf(s.owner) != nil || kube.IsCSINodePlugin(&s.pod.Spec) || len(infer.Offers(infer.CNIPlugin, infer.Source{DaemonSet: s.owner})) > 0
}

// offers reports whether an inference rule has found the pod's own DaemonSet, so that other pods may wait for it.
// That is true of many log shippers, which must still wait for the CNI.
func (s *subject) offers() bool {
	return s.owner != nil && s.Agents != nil && s.Agents.Inferences().Offering.Has(s.owner.UID)
}

// requiresAll reports whether the pod's annotation asks for all DaemonSets of an inferred agent.
func (s *subject) requiresAll(agent int) bool {
	return s.requests.required.Has(agent) && s.Policy.Guesses().Has(agent) && !s.isAnAgentsPod() && !s.offers()
}

// addInferred adds what one inferred agent finds for the pod. Call it last: it skips the DaemonSets that needs already covers.
func (s *subject) addInferred(agent int, needs *Needs) {
	if s.requiresAll(agent) {
		needs.Agents.Add(agent)
		return
	}
	found, _ := s.inferred(agent)
	for _, m := range found {
		if m.RuntimeClass != nil {
			needs.Agents.Add(agent)
			needs.Handler = m.RuntimeClass.Handler
			continue
		}
		standing, owners := s.Agents.Standing(m.DaemonSet)
		if name := nameOf(m.DaemonSet); !s.needsAny(owners, needs) && !slices.Contains(needs.DaemonSets, name) {
			needs.Agents.Add(agent)
			needs.Guesses = append(needs.Guesses, Guess{agent, name, standing != policy.Trusted && owners.IsEmpty()})
		}
	}
}

// explainInferred adds the inferred agents' decisions, with their evidence. A rule that finds nothing for the pod is left out.
func (s *subject) explainInferred(decisions []Decision) []Decision {
	for agent := range s.among.Intersect(s.Policy.Inferred()).Each() {
		name := s.Policy.Agents[agent].Name
		found, rule := s.inferred(agent)
		if s.requiresAll(agent) {
			decisions, found = append(decisions, Decision{name, true, ruleRequired}), nil
		} else if len(found) == 0 && rule != "" {
			decisions = append(decisions, Decision{name, false, rule})
		}
		for _, m := range found {
			owners := s.Policy.Names(s.ownersOf(m))
			if slices.ContainsFunc(decisions, func(d Decision) bool { return d.Needed && slices.Contains(owners, d.Name) }) {
				continue
			}
			for i, d := range decisions {
				if slices.Contains(owners, d.Name) {
					decisions[i].Needed, decisions[i].Rule = true, "its DaemonSet is needed by the rule "+name
				}
			}
			decisions = append(decisions, Decision{name, true, m.Evidence})
		}
	}
	return decisions
}

// needsAny reports whether the pod needs any of the agents. It also runs the rules of those that the caller has left out,
// so that the guesses are the same for every caller.
func (s *subject) needsAny(agents policy.Set, known *Needs) bool {
	for agent := range agents.Without(s.among).Each() {
		if needed, _ := s.needsAgent(agent); needed && (!s.EnforcedOnly || s.Policy.Enforced().Has(agent)) {
			return true
		}
	}
	return agents.Overlaps(known.Agents)
}

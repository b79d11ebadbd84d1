package readiness

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/infer"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
)

// This file keeps what package infer finds among the cluster's objects. guesses.go judges it.

// Inferences implements needs.Agents.
func (t *Tracker) Inferences() *needs.Inferences { return t.inferences.Load() }

// SetService adds or updates a Service; old is nil if it is new. One that is not node-local costs no lock.
func (t *Tracker) SetService(old, service *corev1.Service) {
	was, is := old != nil && infer.IsNodeLocal(old), service != nil && infer.IsNodeLocal(service)
	if was == is && (!is || maps.Equal(old.Spec.Selector, service.Spec.Selector)) {
		return
	}
	t.update(func(m moment) {
		changed := cmp.Or(service, old)
		local := slices.DeleteFunc(slices.Clone(t.services[changed.Namespace]), func(s *corev1.Service) bool { return s.Name == changed.Name })
		if is {
			local = append(local, service)
		}
		if t.services[changed.Namespace] = local; len(local) == 0 {
			delete(t.services, changed.Namespace)
		}
		selectsAny := false
		for _, ds := range t.daemonSets {
			if before := ds.offers; ds.object.Namespace == changed.Namespace {
				t.readOffers(ds)
				selectsAny = selectsAny || !maps.EqualFunc(before, ds.offers, slices.Equal)
			}
		}
		if selectsAny {
			t.regroup(nil, policy.Set{}, m)
		}
	})
}

// DeleteService removes a Service.
func (t *Tracker) DeleteService(service *corev1.Service) { t.SetService(service, nil) }

// SetRuntimeClass adds or updates a RuntimeClass.
func (t *Tracker) SetRuntimeClass(class *nodev1.RuntimeClass) {
	t.update(func(m moment) {
		t.runtimeClasses[class.Name] = class
		t.regroup(nil, t.policy.Runtime(), m)
	})
}

// DeleteRuntimeClass removes a RuntimeClass.
func (t *Tracker) DeleteRuntimeClass(class *nodev1.RuntimeClass) {
	t.update(func(m moment) {
		delete(t.runtimeClasses, class.Name)
		t.regroup(nil, policy.Set{}, m)
	})
}

// readOffers runs the rules on one DaemonSet.
func (t *Tracker) readOffers(ds *daemonSet) {
	ds.offers = map[int][]infer.Clue{}
	for index := range t.policy.Guesses().Each() {
		agent := &t.policy.Agents[index]
		if offers := infer.Offers(agent.Rule, infer.Source{DaemonSet: ds.object, Services: t.services[ds.object.Namespace]}); len(offers) > 0 && !agent.Excepts(ds.object) {
			ds.offers[index] = offers
		}
	}
}

// assignGuesses indexes the offers that believes accepts, and returns the inferred agents that have gained or lost a DaemonSet.
// Call it once the DaemonSets are assigned to their agents.
func (t *Tracker) assignGuesses() (changed policy.Set) {
	next := &needs.Inferences{ByAgent: map[int]*infer.Index{}, Offering: sets.New[types.UID]()}
	add := func(agent int, source infer.Source, offer infer.Clue) {
		if next.ByAgent[agent] == nil {
			next.ByAgent[agent] = infer.NewIndex(t.policy.Agents[agent].Rule)
		}
		next.ByAgent[agent].Add(source, offer)
	}
	clear(t.guessed)
	for _, ds := range slices.SortedFunc(maps.Values(t.daemonSets), byName) {
		var guessedBy policy.Set
		for agent, offers := range ds.offers {
			for _, offer := range offers {
				if t.believes(ds, agent, offer) {
					add(agent, infer.Source{DaemonSet: ds.object}, offer)
					guessedBy.Add(agent)
				}
			}
		}
		for agent := range guessedBy.Each() {
			t.guessed[agent] = append(t.guessed[agent], ds)
			next.Offering.Insert(ds.object.UID)
		}
		changed, ds.guessedBy = changed.Union(guessedBy.Without(ds.guessedBy)).Union(ds.guessedBy.Without(guessedBy)), guessedBy
	}
	for agent := range t.policy.Runtime().Each() {
		for _, class := range t.runtimeClasses {
			source := infer.Source{RuntimeClass: class}
			for _, offer := range infer.Offers(infer.Runtime, source) {
				add(agent, source, offer)
			}
		}
	}
	t.inferences.Store(next)
	return changed
}

func (t *Tracker) believes(ds *daemonSet, agent int, offer infer.Clue) bool {
	switch enforced := t.policy.Enforced(); {
	case ds.deleted:
		return false
	case !ds.agents.IsEmpty():
		// An enforced rule must not make pods wait for a DaemonSet whose own agent is in Audit mode.
		return ds.agents.Overlaps(enforced) || !enforced.Has(agent)
	case ds.isLeftOut:
		return false
	}
	return ds.standing == policy.Trusted || (ds.standing == policy.Ordinary && offer.Chosen)
}

func byName(a, b *daemonSet) int { return cmp.Compare(a.name, b.name) }

// Guesses returns every trusted DaemonSet of these inferred agents.
func (t *Tracker) Guesses(agents policy.Set) (guesses []needs.Guess) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for agent := range agents.Intersect(t.policy.Guesses()).Each() {
		for _, ds := range t.guessed[agent] {
			if ds.standing == policy.Trusted {
				guesses = append(guesses, needs.Guess{Agent: agent, DaemonSet: ds.key()})
			}
		}
	}
	return guesses
}

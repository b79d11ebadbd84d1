// Package infer tells from the cluster's objects what a pod needs of its node, whatever the agent is called.
//
// Each rule has a file. It names what an object offers, and what a pod uses, by keys of its own choosing. An Index matches the two.
// A new rule is one more file, an entry in rules, and its settings in presets.yaml.
package infer

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
)

// Rule is one way in which a pod shows a need.
type Rule interface {
	// Offers returns what a source provides. It is called when the source changes.
	Offers(Source) []Clue
	// Uses returns what a pod depends on. It is called once for each pod.
	Uses(*corev1.Pod) []Clue
}

// The rules' names, which are also those of their presets.
const (
	CNIPlugin       = "cni-plugin"
	Runtime         = "runtime"
	SecurityProfile = "security-profile"
	HostPath        = "host-path"
	LocalEndpoint   = "local-endpoint"
	DevicePlugin    = "device-plugin"
)

var rules = map[string]Rule{
	CNIPlugin: cniPlugin{}, Runtime: runtimeHandler{}, SecurityProfile: securityProfile{},
	HostPath: hostPath{}, LocalEndpoint: localEndpoint{}, DevicePlugin: devicePlugin{},
}

// mostItems limits the variables and the host mounts that are read of one pod, so that no pod can make the rules slow.
const mostItems = 512

// Source is a DaemonSet with the node-local Services of its namespace, or else a RuntimeClass.
type Source struct {
	DaemonSet    *appsv1.DaemonSet
	Services     []*corev1.Service
	RuntimeClass *nodev1.RuntimeClass
}

// spec returns the DaemonSet's pod spec, or an empty one for a RuntimeClass.
func (s Source) spec() *corev1.PodSpec {
	if s.DaemonSet == nil {
		return &corev1.PodSpec{}
	}
	return &s.DaemonSet.Spec.Template.Spec
}

// Clue is something that is offered or used.
type Clue struct {
	Key string
	// Evidence is, for a use, what the pod does: "mounts /var/x". For an offer it continues that: "which ns/agent writes".
	Evidence string
	// Chosen marks an offer that matches only a pod that names it. So it counts even from a DaemonSet that is not trusted.
	Chosen bool
}

// Offers returns what the source offers under the named rule.
func Offers(rule string, source Source) []Clue { return rules[rule].Offers(source) }

// Match is a source that a pod uses.
type Match struct {
	Source
	// Evidence is a sentence about the pod, such as "mounts /var/odigos, which odigos-system/odiglet writes".
	Evidence string
}

// Index has one rule's offers. It is safe for concurrent use once it is filled. A nil Index has none.
type Index struct {
	rule   Rule
	offers map[string][]Match
}

// NewIndex returns an empty Index for the named rule.
func NewIndex(rule string) *Index { return &Index{rules[rule], map[string][]Match{}} }

// Add notes one of the source's offers.
func (x *Index) Add(source Source, offer Clue) {
	x.offers[offer.Key] = append(x.offers[offer.Key], Match{source, offer.Evidence})
}

// IsEmpty reports whether nothing is offered.
func (x *Index) IsEmpty() bool { return x == nil || len(x.offers) == 0 }

// Find returns the sources that the pod uses, each once.
func (x *Index) Find(pod *corev1.Pod) (matches []Match) {
	if x.IsEmpty() {
		return nil
	}
	for _, use := range x.rule.Uses(pod) {
		for _, offer := range x.offers[use.Key] {
			if !slices.ContainsFunc(matches, func(m Match) bool { return m.DaemonSet == offer.DaemonSet && m.RuntimeClass == offer.RuntimeClass }) {
				matches = append(matches, Match{offer.Source, use.Evidence + ", " + offer.Evidence})
			}
		}
	}
	return matches
}

func nameOf(ds *appsv1.DaemonSet) string { return ds.Namespace + "/" + ds.Name }

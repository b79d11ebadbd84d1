package needs

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/daemongate/daemongate/internal/config/presets"
	"github.com/daemongate/daemongate/internal/config/spelling"
	"github.com/daemongate/daemongate/internal/policy"
)

// The annotations by which a pod changes its own needs.
const (
	RequiresAnnotation = "daemongate.io/requires"
	SkipAnnotation     = "daemongate.io/skip"
	// BootstrapAnnotation, set to "true", marks a pod that agents depend on.
	BootstrapAnnotation = "daemongate.io/bootstrap"
)

const (
	maxItems     = 64
	maxQuotedLen = 128
	// maxUnknown bounds the unknown annotations that are reported for one object, so that one pod cannot slow a shared event handler.
	maxUnknown = 8
)

// isAnnotated reports whether the pod, or its namespace, asks for more than the configured agents.
func (r *Resolver) isAnnotated(pod *corev1.Pod) bool {
	return pod.Annotations[RequiresAnnotation] != "" || r.requiredByNamespace(pod) != ""
}

func (r *Resolver) requiredByNamespace(pod *corev1.Pod) string {
	if namespace, err := r.Namespaces.Get(pod.Namespace); err == nil {
		return namespace.Annotations[RequiresAnnotation]
	}
	return ""
}

// UnknownAnnotations returns a sentence for each key that starts with "daemongate" and means nothing on a pod or a Namespace, up to a limit.
func UnknownAnnotations(object metav1.Object) (faults []string) {
	known := []string{RequiresAnnotation}
	if _, isPod := object.(*corev1.Pod); isPod {
		known = append(known, SkipAnnotation, BootstrapAnnotation)
	}
	for key := range object.GetAnnotations() {
		if !strings.HasPrefix(strings.ToLower(key), "daemongate") {
			continue
		}
		if !slices.Contains(known, key) {
			faults = append(faults, "The annotation "+quote(key)+" is ignored"+spelling.Advice(key, known))
		}
		if len(faults) == maxUnknown {
			break
		}
	}
	slices.Sort(faults)
	return faults
}

type requests struct {
	required, skipped policy.Set
	// everywhere are the entries of daemonSets that must run on the pod's node.
	daemonSets, everywhere []types.NamespacedName
	// presets are named, but not among the configured agents.
	presets   []*policy.Agent
	bootstrap bool
}

// requestsOf parses the pod's annotations, and finds the DaemonSets that they name. After an error, the other requests are still valid.
func (r *Resolver) requestsOf(pod *corev1.Pod) (requests, error) {
	requests, err := parseAnnotations(pod.Annotations, r.Policy)
	requests.bootstrap = r.agentsMayDependOn(pod)
	ownDaemonSets, ownPresets := len(requests.daemonSets), len(requests.presets)
	if err == nil {
		err = requests.requireAll(r.requiredByNamespace(pod), annotationName(false), r.Policy)
	}
	if err != nil {
		return requests, err
	}
	for i, name := range requests.daemonSets {
		if r.daemonSet(name) == nil {
			return requests, fmt.Errorf("annotation %s: there is no DaemonSet %s", annotationName(i < ownDaemonSets), name)
		}
	}
	for i, preset := range requests.presets {
		installed := r.daemonSetsOf(preset)
		if len(installed) == 0 && slices.Contains(presets.StaticPods(), preset.Name) {
			requests.add(types.NamespacedName{Namespace: metav1.NamespaceSystem, Name: preset.Name}, false)
		} else if len(installed) == 0 {
			return requests, fmt.Errorf("annotation %s: preset %s matches no DaemonSet", annotationName(i < ownPresets), preset.Name)
		}
		for _, ds := range installed {
			requests.add(nameOf(ds), isIndispensable(pod, preset, ds, installed))
		}
	}
	return requests, nil
}

// annotationName returns how an error names the requires annotation: the pod's own, or its namespace's.
func annotationName(isOwn bool) string {
	if isOwn {
		return RequiresAnnotation
	}
	return RequiresAnnotation + " of its namespace"
}

// isIndispensable reports whether a preset's DaemonSet must run on the pod's node.
// It need not if another installed DaemonSet could do its job, since each may cover only some of the nodes.
func isIndispensable(pod *corev1.Pod, preset *policy.Agent, ds *appsv1.DaemonSet, installed []*appsv1.DaemonSet) bool {
	os, part := corev1.Linux, preset.PartOf(ds)
	if isForWindows(pod) {
		os = corev1.Windows
	}
	couldServe := func(other *appsv1.DaemonSet) bool {
		return preset.PartOf(other) == part && allowsOS(&other.Spec.Template.Spec, os)
	}
	return (preset.AllNodes || preset.CSIDriver != "" || part != "") && couldServe(ds) &&
		!slices.ContainsFunc(installed, func(other *appsv1.DaemonSet) bool { return other != ds && couldServe(other) })
}

func parseAnnotations(annotations map[string]string, p *policy.Policy) (requests, error) {
	var r requests
	// An unknown item skips nothing, which is safe. The list needs no length limit, since it only sets bits in a Set.
	for item := range items(annotations[SkipAnnotation]) {
		if item == "*" {
			r.skipped = p.All()
		} else if agent, known := p.Index(item); known {
			r.skipped.Add(agent)
		}
	}
	err := r.requireAll(annotations[RequiresAnnotation], RequiresAnnotation, p)
	return r, err
}

// requireAll adds each item of a requires annotation's list. annotation is the name to use in errors.
func (r *requests) requireAll(list, annotation string, p *policy.Policy) error {
	count := 0
	for item := range items(list) {
		if count++; count > maxItems {
			return fmt.Errorf("annotation %s has more than %d items", annotation, maxItems)
		}
		if err := r.require(item, p); err != nil {
			return fmt.Errorf("annotation %s: %w", annotation, err)
		}
	}
	return nil
}

func (r *requests) require(item string, p *policy.Policy) error {
	namespace, name, isDaemonSet := strings.Cut(item, "/")
	if !isDaemonSet {
		return r.requireAgent(item, p)
	}
	name, whereItRuns := strings.CutSuffix(name, "?")
	ds := types.NamespacedName{Namespace: strings.TrimSpace(namespace), Name: strings.TrimSpace(name)}
	if len(validation.IsDNS1123Label(ds.Namespace))+len(validation.IsDNS1123Subdomain(ds.Name)) > 0 {
		return fmt.Errorf("%s is neither an agent's name nor namespace/daemonset", quote(item))
	}
	r.add(ds, !whereItRuns)
	return nil
}

func (r *requests) requireAgent(name string, p *policy.Policy) error {
	if agent, configured := p.Index(name); configured {
		r.required.Add(agent)
		return nil
	}
	known := p.Names(p.All())
	for _, preset := range policy.Presets() {
		if preset.Name == name && !preset.HasDaemonSets() {
			return fmt.Errorf("preset %s has no DaemonSet to wait for, so it must be among the agents in the args", name)
		}
		if preset.Name == name {
			r.presets = append(r.presets, preset)
			return nil
		}
		if _, near := spelling.Nearest(name, []string{preset.Name}); near && preset.HasDaemonSets() {
			known = append(known, preset.Name)
		}
	}
	return fmt.Errorf("unknown agent %s%s", quote(name), spelling.Advice(name, known))
}

func (r *requests) add(ds types.NamespacedName, everywhere bool) {
	if !slices.Contains(r.daemonSets, ds) {
		r.daemonSets = append(r.daemonSets, ds)
	}
	if everywhere {
		r.everywhere = append(r.everywhere, ds)
	}
}

// items yields a list's entries. It splits at commas, and at line breaks so that a YAML block works too.
func items(list string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for item := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || r == '\n' || r == '\r' }) {
			item = strings.TrimSpace(item)
			if item != "" && !yield(item) {
				return
			}
		}
	}
}

// quote makes a user's text safe for a pod's message, which the scheduler also
// uses as an event's format string.
func quote(item string) string {
	if len(item) > maxQuotedLen {
		item = item[:maxQuotedLen] + "..."
	}
	return strings.ReplaceAll(strconv.QuoteToASCII(item), "%", `\x25`)
}

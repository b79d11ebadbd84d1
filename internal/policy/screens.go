package policy

import (
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
)

// screen is a cheap test that rules a pod out for a preset's expression, without running CEL. Otherwise each pod would pay for the GPU
// presets' CEL for as long as some node has no GPU, and for that of all presets while any node is warming.
//
// It holds the strings that the expression quotes, such as "nvidia.com/gpu". An expression that is false for an empty
// pod is true only for a pod which has one of them. A test checks this for every preset.
type screen []string

var quoted = regexp.MustCompile(`'([^']*)'`)

// screenOf returns the strings that the expression quotes, or nil for an expression that most pods match.
func screenOf(e *Expression) (words screen) {
	if matches, err := e.evaluate(&Variables{Pod: &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{}}}}, Namespace: &corev1.Namespace{}}); matches || err != nil {
		return nil
	}
	for _, match := range quoted.FindAllStringSubmatch(e.source, -1) {
		if match[1] != "" {
			words = append(words, match[1])
		}
	}
	slices.Sort(words)
	return slices.Compact(words)
}

// RulesOut reports whether the expression is known to be false for a pod without running it. The namespace may be nil.
func (e *Expression) RulesOut(pod *corev1.Pod, namespace *corev1.Namespace) bool {
	return e != nil && e.screen != nil && namespace != nil && !e.screen.passes(pod, namespace)
}

// passes reports whether one of the words occurs where presets read: in keys of labels and annotations, containers and volumes.
func (s screen) passes(pod *corev1.Pod, namespace *corev1.Namespace) bool {
	for _, word := range s {
		if hasKey(pod.Labels, word) || hasKey(pod.Annotations, word) || hasKey(namespace.Labels, word) {
			return true
		}
	}
	for c := range podutil.ContainerIter(&pod.Spec, podutil.InitContainers|podutil.Containers) {
		for name := range c.Resources.Limits {
			if s.starts(string(name)) {
				return true
			}
		}
		if s.starts(c.Name) {
			return true
		}
	}
	for i := range pod.Spec.Volumes {
		if v := &pod.Spec.Volumes[i]; s.starts(v.Name) || (v.HostPath != nil && s.starts(v.HostPath.Path)) || (v.CSI != nil && s.starts(v.CSI.Driver)) {
			return true
		}
	}
	return false
}

// starts reports whether the text starts with one of the words.
func (s screen) starts(text string) bool {
	return slices.ContainsFunc(s, func(word string) bool { return strings.HasPrefix(text, word) })
}

func hasKey(in map[string]string, key string) bool {
	_, has := in[key]
	return has
}

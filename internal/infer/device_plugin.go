package infer

import (
	"maps"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	v1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"
)

// devicePlugin: a pod that asks for an extended resource needs the node's device plugins. No object says which plugin has which resource.
type devicePlugin struct{}

func (devicePlugin) Offers(s Source) []Clue {
	for _, mount := range written(s.spec()) {
		if path.Base(mount.onNode) == "device-plugins" {
			return []Clue{{Evidence: "and " + nameOf(s.DaemonSet) + " is a device plugin"}}
		}
	}
	return nil
}

func (devicePlugin) Uses(pod *corev1.Pod) []Clue {
	for container := range podutil.ContainerIter(&pod.Spec, podutil.InitContainers|podutil.Containers) {
		// An extended resource always has a limit.
		for _, name := range slices.Sorted(maps.Keys(container.Resources.Limits)) {
			if amount := container.Resources.Limits[name]; v1helper.IsExtendedResourceName(name) && !amount.IsZero() {
				return []Clue{{Evidence: "asks for " + string(name)}}
			}
		}
	}
	return nil
}

package infer

import (
	"regexp"

	corev1 "k8s.io/api/core/v1"
)

// cniPlugin: a pod on the pod network needs each DaemonSet that writes the node's CNI configuration.
type cniPlugin struct{}

// cniConfiguration matches /etc/cni/net.d, and where distributions move it.
var cniConfiguration = regexp.MustCompile(`/cni(/[^/]+)?/net\.d$|/etc/cni$|/args/cni-network$`)

func (cniPlugin) Offers(s Source) []Clue {
	for _, mount := range written(s.spec()) {
		if cniConfiguration.MatchString(mount.onNode) {
			return []Clue{{Evidence: "which " + nameOf(s.DaemonSet) + " configures in " + mount.onNode}}
		}
	}
	return nil
}

func (cniPlugin) Uses(pod *corev1.Pod) []Clue {
	if pod.Spec.HostNetwork {
		return nil
	}
	return []Clue{{Evidence: "is on the pod network"}}
}

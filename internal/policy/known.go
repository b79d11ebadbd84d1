package policy

import (
	"slices"
	"strings"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/daemongate/daemongate/internal/config/presets"
	"github.com/daemongate/daemongate/internal/kube"
)

// knownAgents are all presets, whether or not a configuration has them. Their rules on pods are not compiled.
var knownAgents = sync.OnceValue(func() (agents []*Agent) {
	var c compiler
	for _, name := range presets.Names() {
		preset, _ := presets.Get(name)
		preset.Pods = nil
		agents = append(agents, new(c.agent(preset, nil)))
	}
	utilruntime.Must(c.errs.ToAggregate())
	return agents
})

// Presets returns every preset, without its rule on pods. The caller must not change them.
func Presets() []*Agent { return knownAgents() }

// PresetOf returns the first of Presets that matches the DaemonSet, or nil.
func PresetOf(ds *appsv1.DaemonSet) *Agent {
	for _, preset := range knownAgents() {
		if preset.Matches(ds) {
			return preset
		}
	}
	return nil
}

// IsNetwork reports whether one of Presets provides the pod network. It is false for nil.
func IsNetwork(preset *Agent) bool {
	return slices.Contains(knownAgents()[:presets.Networks()], preset)
}

// IsCNI reports whether a DaemonSet brings the pod network. It is a CNI's
// preset, or it runs on the host's network and mounts the node's CNI configuration.
func IsCNI(ds *appsv1.DaemonSet) bool {
	if slices.ContainsFunc(knownAgents()[:presets.Networks()], func(preset *Agent) bool { return preset.Matches(ds) }) {
		return true
	}
	spec := &ds.Spec.Template.Spec
	return spec.HostNetwork && slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool {
		return v.HostPath != nil && strings.Contains(v.HostPath.Path, "/cni/net.d")
	})
}

// IsDevicePlugin reports whether a DaemonSet registers devices with the kubelet. It is false for a CNI that also registers some.
func IsDevicePlugin(ds *appsv1.DaemonSet) bool {
	if preset := PresetOf(ds); preset != nil && preset.Name != presets.Declared {
		return presets.IsDevicePlugin(preset.Name)
	}
	return kube.MountsFromHost(&ds.Spec.Template.Spec, "/device-plugins") && !IsCNI(ds)
}

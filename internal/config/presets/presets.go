// Package presets serves the known agents of presets.yaml.
package presets

import (
	_ "embed"
	"maps"
	"slices"
	"strings"
	"sync"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/yaml"

	"github.com/daemongate/daemongate/internal/config"
)

//go:embed presets.yaml
var source []byte

// Declared names the preset for DaemonSets that declare themselves agents, by setting DeclaredLabel to "true".
const (
	Declared      = "declared"
	DeclaredLabel = "daemongate.io/agent"
)

type catalog struct {
	Networks        []config.Agent    `json:"networks"`
	Last            []config.Agent    `json:"last"`
	Detected        []config.Agent    `json:"detected"`
	Inferred        []config.Agent    `json:"inferred"`
	StaticPods      []string          `json:"staticPods"`
	ByRequest       []config.Agent    `json:"byRequest"`
	DevicePlugins   []string          `json:"devicePlugins"`
	DeviceOperators []string          `json:"deviceOperators"`
	LifecycleTaints []string          `json:"lifecycleTaints"`
	StartupTaints   map[string]string `json:"startupTaints"`
}

var load = sync.OnceValue(func() (c catalog) {
	utilruntime.Must(yaml.UnmarshalStrict(source, &c))
	for i := range c.Inferred {
		c.Inferred[i].Rule = c.Inferred[i].Name
	}
	return c
})

func all() []config.Agent {
	return slices.Concat(load().Networks, load().Detected, load().Last, load().Inferred, load().ByRequest)
}

// Get finds a preset by name.
func Get(name string) (config.Agent, bool) {
	for _, preset := range all() {
		if preset.Name == name {
			return preset, true
		}
	}
	return config.Agent{}, false
}

// Names lists every preset.
func Names() []string {
	var names []string
	for _, preset := range all() {
		names = append(names, preset.Name)
	}
	return names
}

// Detected returns the agents of a configuration that lists none. Each is
// optional, so it counts for just as long as it is installed.
func Detected() []config.Agent {
	agents := slices.Concat(load().Networks, load().Detected, load().Last, load().Inferred)
	for i := range agents {
		agents[i].Optional = new(true)
	}
	return agents
}

// Networks returns the number of presets that provide the pod network. They come first in Names and in Detected.
func Networks() int { return len(load().Networks) }

// StartsLast reports whether a detected preset comes after the listed agents in start-up order.
func StartsLast(name string) bool {
	return slices.ContainsFunc(slices.Concat(load().Last, load().Inferred), func(preset config.Agent) bool { return preset.Name == name })
}

// TransientTaints returns the keys, or "prefix/*", of taints that come and go by themselves.
func TransientTaints() []string {
	return slices.Concat(load().LifecycleTaints, slices.Sorted(maps.Keys(load().StartupTaints)))
}

// IsLifecycleTaint reports whether a taint belongs to the node's own lifecycle, and so stands for no agent.
func IsLifecycleTaint(key string) bool {
	prefix, _, _ := strings.Cut(key, "/")
	return slices.Contains(load().LifecycleTaints, key) || slices.Contains(load().LifecycleTaints, prefix+"/*")
}

// OfTaint returns the preset that a start-up taint stands for, or "".
func OfTaint(key string) string { return load().StartupTaints[key] }

// IsDevicePlugin reports whether the preset brings an extended resource.
func IsDevicePlugin(name string) bool { return slices.Contains(load().DevicePlugins, name) }

// BringsDevices reports whether the preset is a device plugin, or must be ready before one starts.
func BringsDevices(name string) bool {
	return IsDevicePlugin(name) || slices.Contains(load().DeviceOperators, name)
}

// StaticPods returns the presets that some platforms run as a static pod in kube-system, under the preset's name.
func StaticPods() []string { return load().StaticPods }

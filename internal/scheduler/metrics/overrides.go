package metrics

import (
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// The state of the ConfigMap of overrides.
var (
	Overrides = metrics.NewGaugeVec(&metrics.GaugeOpts{
		Name: "daemongate_overrides",
		Help: "Overrides that are in force.",
	}, []string{"agent"})

	InvalidOverrides = metrics.NewGauge(&metrics.GaugeOpts{
		Name: "daemongate_invalid_overrides",
		Help: "Entries of the ConfigMap daemongate-overrides that are ignored.",
	})
)

// RegisterOverrides registers the overrides' gauges. The leader calls it once.
func RegisterOverrides() { legacyregistry.MustRegister(Overrides, InvalidOverrides) }

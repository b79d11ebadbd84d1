package config

import (
	"cmp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	defaultHoldTimeout   = 2 * time.Minute
	defaultPreemptAfter  = time.Minute
	defaultDaemonSetRoom = 5 * time.Minute
	defaultStuckAfter    = 5 * time.Minute
)

// WithDefaults returns the args with every general setting filled in.
func (a Args) WithDefaults() Args {
	a.Mode = cmp.Or(a.Mode, new(Enforce))
	a.HoldTimeout = cmp.Or(a.HoldTimeout, &metav1.Duration{Duration: defaultHoldTimeout})
	a.PreemptAfter = cmp.Or(a.PreemptAfter, &metav1.Duration{Duration: defaultPreemptAfter})
	a.DaemonSetRoom = cmp.Or(a.DaemonSetRoom, &metav1.Duration{Duration: defaultDaemonSetRoom})
	a.StuckAfter = cmp.Or(a.StuckAfter, &metav1.Duration{Duration: defaultStuckAfter})
	return a
}

// Over returns the agent with each field that it leaves out taken from preset.
func (a Agent) Over(preset Agent) Agent {
	a.Name, a.Rule = cmp.Or(a.Name, preset.Name), preset.Rule
	if a.DaemonSets == nil {
		a.DaemonSets = preset.DaemonSets
	}
	if a.Except == nil {
		a.Except = preset.Except
	}
	if a.ExceptNodes == nil {
		a.ExceptNodes = preset.ExceptNodes
	}
	a.Optional = cmp.Or(a.Optional, preset.Optional)
	a.CSIDriver = cmp.Or(a.CSIDriver, preset.CSIDriver)
	a.Pods = cmp.Or(a.Pods, preset.Pods)
	a.Nodes = cmp.Or(a.Nodes, preset.Nodes)
	a.NodeSelector = cmp.Or(a.NodeSelector, preset.NodeSelector)
	a.ReadyWhen = cmp.Or(a.ReadyWhen, preset.ReadyWhen)
	a.AfterStartup = cmp.Or(a.AfterStartup, preset.AfterStartup)
	a.Repair = cmp.Or(a.Repair, preset.Repair)
	a.MinReady = cmp.Or(a.MinReady, preset.MinReady)
	a.StuckAfter = cmp.Or(a.StuckAfter, preset.StuckAfter)
	a.FailOpenAfter = cmp.Or(a.FailOpenAfter, preset.FailOpenAfter)
	a.MaxNodeAge = cmp.Or(a.MaxNodeAge, preset.MaxNodeAge)
	return a
}

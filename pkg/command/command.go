// Package command is kube-scheduler's command line with the AgentReadiness plugin built in.
package command

import (
	"k8s.io/kubernetes/cmd/kube-scheduler/app"

	"github.com/daemongate/daemongate/internal/scheduler"
)

// Main runs the scheduler, with further plugins if any are given, and returns its exit code.
func Main(name string, plugins ...app.Option) int { return scheduler.Main(name, plugins...) }

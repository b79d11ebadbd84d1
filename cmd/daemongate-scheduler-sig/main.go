//go:build k8s134

// Command daemongate-scheduler-sig is daemongate-scheduler with plugins of
// sigs.k8s.io/scheduler-plugins beside ours, since a pod has one schedulerName.
package main

import (
	"os"

	"k8s.io/kubernetes/cmd/kube-scheduler/app"
	_ "sigs.k8s.io/scheduler-plugins/apis/config/scheme" // their args
	"sigs.k8s.io/scheduler-plugins/pkg/capacityscheduling"
	"sigs.k8s.io/scheduler-plugins/pkg/coscheduling"
	"sigs.k8s.io/scheduler-plugins/pkg/noderesources"

	"github.com/daemongate/daemongate/pkg/command"
)

func main() {
	os.Exit(command.Main("daemongate-scheduler-sig",
		app.WithPlugin(coscheduling.Name, coscheduling.New),
		app.WithPlugin(capacityscheduling.Name, capacityscheduling.New),
		app.WithPlugin(noderesources.AllocatableName, noderesources.NewAllocatable),
	))
}

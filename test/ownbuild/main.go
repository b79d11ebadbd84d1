// Command ownbuild is the manual's example of a scheduler that someone else builds with the plugin.
package main

import (
	"os"

	"k8s.io/component-base/cli"
	"k8s.io/kubernetes/cmd/kube-scheduler/app"

	"github.com/daemongate/daemongate/plugins/agentreadiness"
)

func main() {
	os.Exit(cli.Run(app.NewSchedulerCommand(app.WithPlugin(agentreadiness.Name, agentreadiness.New))))
}

package integration

import (
	"testing"
	"time"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

func TestReportTimesEveryDaemonSetWithNoInstall(t *testing.T) {
	s := newStory(t, cluster.Options{})
	cilium, logs := s.installAgent(build.Agent("kube-system/cilium")), s.installAgent(build.Agent("kube-system/logs"))
	s.join(build.Node("new").Label("karpenter.sh/nodepool", "general"), cilium, logs)
	s.create(stockPod("web"))
	s.areRunning("default", 1)
	s.cliSays("report", 0, "0 of 1 node measured in full", "pod is not Ready +kube-system/cilium, kube-system/logs")

	// Timestamps have whole seconds.
	time.Sleep(2 * time.Second)
	s.agentIs(build.Ready, "new", cilium)
	time.Sleep(2 * time.Second)
	s.agentIs(build.Ready, "new", logs)
	s.cliSays("report", 0, "Pool general: 1 of 1 node measured in full. kube-system/logs most often finishes last",
		`kube-system/cilium \* +\d+s +\d+s +1/1 +- +█`, `default/pod/web +1 `, "Estimates, not measurements")
	s.cliSays("report -o json", 0, `"last": "kube-system/logs"`, `"leftOut": \[\]`, `"podsConsidered": 1`)
	s.cliSays("report -o html", 0, "<!DOCTYPE html>", "<svg", "default/pod/web")
}

package plugin

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/test/build"
)

func TestAnOverrideMustChooseANodeWhereTheAgentNeverRuns(t *testing.T) {
	inWorld(t, setup{args: "agents: [{name: scanner, daemonSets: [{namespace: kube-system, name: scanner}], nodes: All}]"}, func(w *world) {
		scanner, pod := agent("scanner"), build.Pod("web").Needs()
		scanner.Spec.Template.Spec.NodeSelector = map[string]string{"pool": "scanned"}
		w.add(scanner)
		w.joinAndWait(build.Node("elsewhere"), build.Ready)
		w.add(pod)
		override := policy.Override{Agent: "scanner", Selector: labels.Everything(), Until: time.Now().Add(time.Hour)}
		w.plugin.tracker.SetOverrides([]policy.Override{override})
		w.wait(time.Minute)
		w.waits("agent scanner does not run there", pod)

		override.Node = "elsewhere"
		w.plugin.tracker.SetOverrides([]policy.Override{override})
		w.isBound("elsewhere", pod)
	})
}

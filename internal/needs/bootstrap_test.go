package needs

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/daemongate/daemongate/test/build"
)

func TestWhichPodsLookLikeSomethingThatAgentsDependOn(t *testing.T) {
	for name, c := range map[string]struct {
		pod  build.PodBuilder
		want bool
	}{
		"a workload":                  {build.Pod("web").App("web"), false},
		"DNS":                         {build.Pod("dns").Label("k8s-app", "kube-dns"), true},
		"an operator":                 {build.Pod("operator").App("gpu-operator"), true},
		"a controller manager":        {build.Pod("manager").Label("control-plane", "controller-manager"), true},
		"that label with no value":    {build.Pod("manager").Label("control-plane", ""), true},
		"a pod in a system namespace": {build.Pod("kube-system/metrics"), true},
		"one that says it is not":     {build.Pod("kube-system/metrics").Annotate(BootstrapAnnotation, "false"), false},
	} {
		assert.Equal(t, c.want, looksLikeDependency(c.pod.Pod), name)
	}
}

package prepull

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/test/build"
)

func TestNextImages(t *testing.T) {
	using := func(pod build.PodBuilder, image string, policy corev1.PullPolicy) build.PodBuilder {
		pod.Spec.Containers[0].Image, pod.Spec.Containers[0].ImagePullPolicy = image, policy
		return pod
	}
	withSecret := func(p *corev1.Pod) { p.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "registry"}} }
	agent := func() build.PodBuilder { return using(build.Agent("a"), "agent", corev1.PullIfNotPresent).On("n") }
	running := agent().Status(build.ProbeFailing, time.Now())
	app := func(image string) build.PodBuilder { return using(build.Pod("p"), image, corev1.PullIfNotPresent) }
	type pods = []build.PodBuilder
	many, full := pods{}, outcomes{}
	for i := range maxImagesPerNode {
		many, full[fmt.Sprint("old", i)] = append(many, app(fmt.Sprint(i))), pulled
	}
	for name, c := range map[string]struct {
		agent    build.PodBuilder
		expected pods
		tried    outcomes
		want     []string
	}{
		"each image once":                  {running, pods{app("a"), app("a"), app("b")}, nil, []string{"a", "b"}},
		"not what is there, or has failed": {running, pods{app("on-node"), app("a"), app("b")}, outcomes{"a": failed}, []string{"b"}},
		"not with a secret, or never":      {running, pods{app("a").With(withSecret), using(app(""), "b", corev1.PullNever)}, nil, nil},
		"a few at a time":                  {running, many, nil, []string{"0", "1", "2", "3"}},
		"no more than a node's share":      {running, many, full, nil},
		"the agent is pulling":             {agent(), pods{app("a")}, nil, nil},
		"the agent cannot pull yet":        {agent().PodNetwork(), pods{app("a")}, nil, []string{"agent"}},
		"and then has its image":           {agent().PodNetwork(), pods{app("a")}, outcomes{"agent": pulled}, []string{"a"}},
		"or has not got it":                {agent().PodNetwork(), pods{app("a")}, outcomes{"agent": failed}, nil},
		"it will ask the registry anyway":  {using(agent().PodNetwork(), "on-node", corev1.PullAlways), pods{app("a")}, nil, nil},
		"it has a secret":                  {agent().PodNetwork().With(withSecret), pods{app("a")}, nil, nil},
		"its second container has yet to":  {agent().Status(build.ProbeFailing, time.Now()).Container("second"), pods{app("a")}, nil, nil},
		"its image came with the machine":  {using(agent(), "on-node", corev1.PullIfNotPresent), pods{app("a")}, nil, []string{"a"}},
	} {
		node := build.Node("n").Node
		node.Status.Images = []corev1.ContainerImage{{Names: []string{"on-node"}}}
		var expected []*corev1.Pod
		for _, pod := range c.expected {
			expected = append(expected, pod.Pod)
		}
		agents := []needs.Daemon{{DaemonSet: c.agent.DaemonSet(), Pods: []*corev1.Pod{c.agent.Pod}}}
		assert.Equal(t, fmt.Sprint(c.want), fmt.Sprint(nextImages(node, agents, expected, c.tried)), name)
	}
}

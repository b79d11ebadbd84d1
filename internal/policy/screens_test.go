package policy

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/daemongate/daemongate/test/build"
)

// The pods are made of an expression's own strings, so a new one in presets.yaml is tried with no change here.
func TestAScreenPassesEveryPodThatItsExpressionMatches(t *testing.T) {
	screened := slices.DeleteFunc(mustLoad(t, "{}").Agents, func(a Agent) bool { return a.Expression == nil || a.Expression.screen == nil })
	require.GreaterOrEqual(t, len(screened), 10)
	for _, agent := range screened {
		t.Run(agent.Name, func(t *testing.T) {
			expression := agent.Expression
			words := append([]string{"other"}, expression.screen...)
			random := rand.New(rand.NewPCG(1, 2))
			var matched, ruledOut int
			for range 2000 {
				in := variablesOf(random, words)
				matches, err := expression.evaluate(in)
				if expression.RulesOut(in.Pod, in.Namespace) {
					require.NoError(t, err)
					require.False(t, matches, "%+v in %+v", in.Pod, in.Namespace)
					ruledOut++
				} else if matches {
					matched++
				}
			}
			assert.Positive(t, matched)
			assert.Positive(t, ruledOut)
		})
	}
}

// variablesOf puts words in up to three of the places that a preset could read.
func variablesOf(random *rand.Rand, words []string) *Variables {
	word := func() string { return words[random.IntN(len(words))] }
	pod := build.Pod("p")
	in := &Variables{Pod: pod.Pod, Namespace: build.Namespace("default")}
	limited := func() corev1.Container {
		return corev1.Container{Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{corev1.ResourceName(word()): resource.MustParse("1")}}}
	}
	places := []func(){
		func() { pod.Label(word(), word()) },
		func() { pod.Annotate(word(), word()) },
		func() { pod.Container(word()) },
		func() { pod.InitContainer(word()) },
		func() { pod.Spec.Containers = append(pod.Spec.Containers, limited()) },
		func() { pod.Spec.InitContainers = append(pod.Spec.InitContainers, limited()) },
		func() { pod.Spec.RuntimeClassName = new(word()) },
		func() { pod.Volume(word(), corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}) },
		func() { pod.Volume("v", corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: word()}}) },
		func() { pod.InlineCSI(word()) },
		func() { pod.HostNetwork() },
		func() { in.Namespace = nil },
		func() {
			in.Namespace = build.Namespace("default")
			in.Namespace.Labels = map[string]string{word(): word()}
		},
	}
	for range 3 {
		places[random.IntN(len(places))]()
	}
	return in
}

func TestAnExpressionOfTheUsersHasNoScreen(t *testing.T) {
	expression := mustLoad(t, `detect: false
agents: [{preset: multus, pods: {expression: "'own' in pod.metadata.labels"}}]`).Agents[0].Expression
	matches, err := expression.Matches(&Variables{Pod: build.Pod("p").Label("own", "").Pod})
	require.NoError(t, err)
	assert.True(t, matches)
}

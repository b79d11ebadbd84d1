package agentreadiness

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/test/build"
)

func replica(name string) build.PodBuilder {
	token := tokenVolumePrefix + name
	return build.Pod(name).Label("app", "web").Volume(token, corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{}}).
		With(func(p *corev1.Pod) {
			p.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: token, MountPath: "/token"}}
		})
}

// fullWorld has a warming node, and a ready one that the returned pod fills.
func fullWorld(t *testing.T) (*world, *corev1.Pod) {
	t.Helper()
	w, cni := warmingWorld(t, cniArgs)
	w.put(build.Node("ready").Node)
	w.agentIs(build.Ready, "ready", cni)
	filler := w.pod(build.Pod("filler").CPU("4").On("ready"))
	w.advance(time.Minute)
	return w, filler
}

func TestAReplicaRepeatsItsTwinsFirstPassWithItsReasons(t *testing.T) {
	w, _ := fullWorld(t)
	w.pod(replica("aaaaa"))
	w.settle()

	twin := w.pod(replica("bbbbb"))
	w.framework.refuses = func(_ *corev1.Pod, node string) bool {
		require.Fail(t, "a filter ran", node)
		return false
	}
	w.framework.cycle()
	assert.Equal(t, "1 does not fit, 1 node(s) where agent cni is warming (kube-system/cni: probe failing)", w.framework.messages[twin.UID])

	w.framework.refuses = func(*corev1.Pod, string) bool { return false }
	w.settle()
	assert.Equal(t, 2, w.ledger.heldPods())
}

func TestAPodTakesItsOwnFirstPassWhereItCouldEndOtherwise(t *testing.T) {
	same := func(*corev1.Pod) {}
	for name, c := range map[string]struct {
		both, second func(*corev1.Pod)
		meanwhile    func(w *world, filler *corev1.Pod)
	}{
		"other labels":  {both: same, second: func(p *corev1.Pod) { p.Labels["app"] = "other" }},
		"another spec":  {both: same, second: func(p *corev1.Pod) { p.Spec.Containers[0].Image = "other" }},
		"an annotation": {both: same, second: func(p *corev1.Pod) { p.Annotations = map[string]string{"for": "an-extender"} }},
		"may preempt":   {both: func(p *corev1.Pod) { p.Spec.Priority = new(int32(1)) }, second: same},
		"spreads": {second: same, both: func(p *corev1.Pod) {
			p.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{WhenUnsatisfiable: corev1.DoNotSchedule}}
		}},
		"a ready node gained room": {same, same, func(w *world, filler *corev1.Pod) { w.remove(filler) }},
		"the warming node is gone": {same, same, func(w *world, _ *corev1.Pod) {
			w.changeNode("new", func(n *corev1.Node) { n.Spec.Unschedulable = true })
		}},
		"time has passed": {same, same, func(w *world, _ *corev1.Pod) { w.advance(failureLifetime + time.Millisecond) }},
	} {
		t.Run(name, func(t *testing.T) {
			w, filler := fullWorld(t)
			w.pod(replica("aaaaa").With(c.both))
			w.settle()
			require.Equal(t, 1, w.ledger.heldPods())
			if c.meanwhile != nil {
				c.meanwhile(w, filler)
			}
			_, _, status := w.preFilter(w.pod(replica("bbbbb").With(c.both).With(c.second)))
			assert.Nil(t, status)
		})
	}
}

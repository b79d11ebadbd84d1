package plugin

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/test/build"
)

// The steps that stories are told in. Each check waits, on the virtual clock, until it holds.

const (
	zone, host, diskDriver = corev1.LabelTopologyZone, corev1.LabelHostname, "ebs.csi.aws.com"
	requires, skip         = "daemongate.io/requires", "daemongate.io/skip"
	// patience is shorter than holdTimeout, so that cannot rescue a pod that was not woken.
	patience, poll = time.Minute, 50 * time.Millisecond
)

// withCNI starts with one agent, and no node.
func withCNI(t *testing.T, s setup, story func(w *world, cni *appsv1.DaemonSet)) {
	t.Helper()
	inWorld(t, s, func(w *world) {
		cni := agent("cni")
		w.add(cni)
		story(w, cni)
	})
}

// add creates objects, and lets every scheduler act on each before the next.
func (w *world) add(objects ...runtime.Object) {
	w.Helper()
	for _, object := range objects {
		w.create(object)
		w.wait(time.Millisecond)
	}
}

func (w *world) remove(object runtime.Object) {
	w.Helper()
	require.NoError(w, w.api.remove(object.DeepCopyObject()))
	w.wait(time.Millisecond)
}

func (w *world) joinAndWait(node build.NodeBuilder, state build.State, agents ...*appsv1.DaemonSet) {
	w.join(node, state, agents...)
	w.wait(poll)
}

func (w *world) replicas(count int, template build.PodBuilder) (pods []build.PodBuilder) {
	for _, pod := range w.submit(count, template) {
		pods = append(pods, build.PodBuilder{Pod: pod})
	}
	return pods
}

func (w *world) changeNode(name string, how func(*corev1.Node)) { edit(w, build.Node(name).Node, how) }

func (w *world) changePod(pod build.PodBuilder, how func(*corev1.Pod)) { edit(w, pod.Pod, how) }

func (w *world) eventually(check func(*assert.CollectT)) {
	w.Helper()
	require.EventuallyWithT(w, check, patience, poll)
}

func (w *world) isBound(node string, pods ...build.PodBuilder) {
	w.Helper()
	for _, pod := range pods {
		w.eventually(func(t *assert.CollectT) {
			assert.NotEmpty(t, w.nodeOf(pod.Pod), "%s waits: %s", pod.Name, messageOf(w.newest(pod.Pod)))
		})
		require.Equal(w, node, w.nodeOf(pod.Pod), pod.Name)
	}
}

func (w *world) countOn(node string, pods []build.PodBuilder) int {
	return len(slices.DeleteFunc(slices.Clone(pods), func(pod build.PodBuilder) bool { return w.nodeOf(pod.Pod) != node }))
}

// unschedulable checks that a pod looks as an autoscaler needs it to, and returns why it waits.
func (w *world) unschedulable(t require.TestingT, pod build.PodBuilder) string {
	newest := w.newest(pod.Pod)
	require.Empty(t, newest.Spec.NodeName, "%s is bound", pod.Name)
	require.Len(t, newest.Status.Conditions, 1)
	assert.Equal(t, corev1.PodReasonUnschedulable, newest.Status.Conditions[0].Reason)
	assert.Empty(t, newest.Status.NominatedNodeName)
	return messageOf(newest)
}

func (w *world) waits(message string, pods ...build.PodBuilder) {
	w.Helper()
	for _, pod := range pods {
		w.eventually(func(t *assert.CollectT) { assert.Contains(t, w.unschedulable(t, pod), message) })
	}
}

// waitsFor is waits for a cause that is none of daemongate's.
func (w *world) waitsFor(cause string, pod build.PodBuilder) {
	w.Helper()
	w.eventually(func(t *assert.CollectT) {
		message := w.unschedulable(t, pod)
		assert.Contains(t, message, cause)
		assert.NotRegexp(t, "agent|daemongate:", message)
	})
}

// settlesAt checks that so many of the pods are bound to the node, and that the others wait with the message.
func (w *world) settlesAt(bound int, node, message string, pods []build.PodBuilder) {
	w.Helper()
	w.eventually(func(t *assert.CollectT) {
		for _, pod := range pods {
			if w.nodeOf(pod.Pod) == "" {
				assert.Contains(t, w.unschedulable(t, pod), message)
			}
		}
		assert.Equal(t, bound, w.countOn(node, pods))
	})
}

func (w *world) holds(pods int) {
	w.Helper()
	w.eventually(func(t *assert.CollectT) { assert.Len(t, w.held(), pods) })
}

func (w *world) holdsEnded(outcome string, count int) {
	w.Helper()
	w.eventually(func(t *assert.CollectT) { assert.Len(t, w.logged(`"Ended hold: `+outcome+`"`), count) })
}

// open turns an agent Ready, and returns once a pod that waited for it is bound.
func (w *world) open(node string, ds *appsv1.DaemonSet) {
	w.Helper()
	witness := build.Pod("witness").CPU("0").Select(host, node).Needs(ds)
	w.add(witness)
	w.waits("agent "+ds.Name, witness)
	w.agentIs(build.Ready, node, ds)
	w.isBound(node, witness)
}

func messageOf(pod *corev1.Pod) string { return kube.SchedulerMessage(pod) }

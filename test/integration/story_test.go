// Package integration tells stories of the built scheduler on a real API server.
// Each runs on a cluster of its own, under the rights that we ship, and ends
// with an independent check of every binding.
package integration

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
	"github.com/daemongate/daemongate/test/observer"
)

// patience bounds a wait for something that must happen. It is shorter than
// holdTimeout and the queue's flush, so neither can rescue a pod that was not woken.
const patience, poll = 60 * time.Second, 200 * time.Millisecond

const cniArgs = `
agents:
  - name: cni
    daemonSets: [{namespace: kube-system, name: cni}]`

func cniDaemonSet() *appsv1.DaemonSet { return build.Agent("kube-system/cni").DaemonSet() }

type story struct {
	*testing.T
	*cluster.Cluster
	ctx       context.Context
	observer  *observer.Observer
	scheduler *cluster.Server
	// rightRevoked says that the story has taken one of daemongate's rights away.
	rightRevoked bool
	// endsWaiting says that pods are left waiting for an agent which is no DaemonSet, and which the observer cannot see.
	endsWaiting bool
}

var controlPlanes cluster.Pool

func TestMain(m *testing.M) {
	m.Run()
	utilruntime.Must(controlPlanes.Stop())
}

// newStory starts a cluster without daemongate.
func newStory(t *testing.T, options cluster.Options) *story {
	t.Helper()
	t.Parallel()
	return newStoryAlone(t, options)
}

// newStoryAlone is newStory for a story that needs all the cores. It ends before the others begin.
func newStoryAlone(t *testing.T, options cluster.Options) *story {
	t.Helper()
	// The last checks run after the test's own context has ended.
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.Context()))
	t.Cleanup(cancel)
	c, err := controlPlanes.Start(ctx, options)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Stop()) })
	s := &story{T: t, Cluster: c, ctx: ctx}
	s.observer, err = observer.Start(ctx, c.Etcd)
	require.NoError(t, err)
	t.Cleanup(s.checkPromise)
	return s
}

// withCNI starts the usual story: one agent, and daemongate with further args.
func withCNI(t *testing.T, args string) (*story, *appsv1.DaemonSet) {
	t.Helper()
	s, cni := newStory(t, cluster.Options{}), cniDaemonSet()
	s.create(cni)
	s.run(args + cniArgs)
	return s, cni
}

func (s *story) checkPromise() {
	require.NoError(s, s.observer.Sync(s.ctx))
	assert.Empty(s, observer.Early(s.observer.Bindings("daemongate")), "pods were bound before an agent that they need")
	assert.Empty(s, s.observer.Violations("daemongate"), "pods were bound against a hard constraint")
	for _, eviction := range s.observer.Evictions("daemongate", time.Minute) {
		assert.False(s, eviction.Needless, "%s was evicted needlessly", eviction.Pod)
	}
	assert.Zero(s, s.writes()["nodes"], "daemongate tried to write to a node")
	controllerWrites, err := s.Writes(cluster.ControllerUser)
	require.NoError(s, err)
	assert.Zero(s, cluster.CountWrites(controllerWrites)["nodes"], "the controller tried to write to a node")

	runs := slices.ContainsFunc(s.Daemongates(), func(replica *cluster.Server) bool { return !replica.Exited() })
	if runs && !s.Failed() && !s.endsWaiting {
		assert.EventuallyWithT(s, func(t *assert.CollectT) { assert.Empty(t, s.observer.Stranded("daemongate")) }, patience, poll)
	}
	for _, replica := range s.Daemongates() {
		if !s.rightRevoked {
			// Nobody may write an event in a namespace that is being deleted.
			log := strings.ReplaceAll(replica.Log(), "is forbidden: unable to create new content in namespace", "")
			assert.NotContains(s, log, "is forbidden", "daemongate lacks a right")
		}
		assert.NotContains(s, replica.Log(), "tracked in multiple places", "the queue has discarded a pod")
		assert.NotContains(s, replica.Log(), "can not retrieve list of objects using index", "a lister goes through every object")
		if s.Failed() {
			s.Log(replica.Tail(30))
		}
	}
}

func (s *story) run(args string) {
	s.start(cluster.SchedulerOptions{Config: cluster.ConfigWithArgs(args)})
}

// runExample runs a configuration from manifests/examples as it stands.
func (s *story) runExample(name string) {
	s.start(cluster.SchedulerOptions{Config: readFile(s.T, "manifests", "examples", name)})
}

func (s *story) start(options cluster.SchedulerOptions) *cluster.Server {
	s.Helper()
	var err error
	s.scheduler, err = s.StartDaemongate(s.ctx, options)
	require.NoError(s, err)
	return s.scheduler
}

// readFile takes a path below the repository's root.
func readFile(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(cluster.Root(), filepath.Join(path...)))
	require.NoError(t, err)
	return string(data)
}

func (s *story) kubectl(args ...string) {
	s.Helper()
	output, code := execute(s.T, cluster.Kubectl, append([]string{"--kubeconfig", s.Kubeconfig}, args...)...)
	require.Zero(s, code, output)
}

func (s *story) pods(t require.TestingT, namespace string) []corev1.Pod {
	list, err := s.Client.CoreV1().Pods(namespace).List(s.ctx, metav1.ListOptions{})
	require.NoError(t, err)
	return list.Items
}

func (s *story) create(objects ...runtime.Object) {
	s.Helper()
	require.NoError(s, s.Create(s.ctx, objects...))
}

// join adds a node and waits for its agents' pods, which are not ready.
func (s *story) join(node build.NodeBuilder, agents ...*appsv1.DaemonSet) {
	s.Helper()
	s.create(node)
	for _, ds := range agents {
		s.agentIs(build.ProbeFailing, node.Name, ds)
	}
}

// joinReady adds a node, and waits until the scheduler sees one more ready for the agent.
func (s *story) joinReady(node build.NodeBuilder, agent *appsv1.DaemonSet) {
	s.Helper()
	series := fmt.Sprintf(`daemongate_nodes{agent=%q,state="ready"}`, agent.Name)
	before := s.metric(series)
	s.create(node)
	s.agentIs(build.Ready, node.Name, agent)
	s.metricIs(series, before+1)
}

func (s *story) agentIs(state build.State, node string, agents ...*appsv1.DaemonSet) {
	s.Helper()
	for _, ds := range agents {
		require.NoError(s, s.SetAgent(s.ctx, node, ds, state))
	}
}

func (s *story) changeNode(name string, change func(*corev1.Node)) {
	s.Helper()
	require.NoError(s, cluster.Change(s.ctx, s.Client.CoreV1().Nodes(), name, change))
}

func (s *story) untaint(name string) {
	s.changeNode(name, func(n *corev1.Node) { n.Spec.Taints = nil })
}

func (s *story) changePod(pod build.PodBuilder, change func(*corev1.Pod)) {
	s.Helper()
	require.NoError(s, cluster.Change(s.ctx, s.Client.CoreV1().Pods(pod.Namespace), pod.Name, change))
}

func (s *story) deletePod(pod build.PodBuilder) {
	s.Helper()
	require.NoError(s, s.Client.CoreV1().Pods(pod.Namespace).Delete(s.ctx, pod.Name, metav1.DeleteOptions{}))
}

func highPriority() *schedulingv1.PriorityClass { return build.PriorityClass("high", 100) }

func (s *story) get(t require.TestingT, pod build.PodBuilder) *corev1.Pod {
	got, err := s.Client.CoreV1().Pods(pod.Namespace).Get(s.ctx, pod.Name, metav1.GetOptions{})
	require.NoError(t, err)
	return got
}

func (s *story) eventually(check func(*assert.CollectT)) {
	s.Helper()
	require.EventuallyWithT(s, check, patience, poll)
}

// eventuallyRuns is eventually for a check that runs a program, and so must not be repeated as fast.
func (s *story) eventuallyRuns(check func(*assert.CollectT)) {
	s.Helper()
	require.EventuallyWithT(s, check, patience, time.Second)
}

func (s *story) isBound(node string, pods ...build.PodBuilder) {
	s.Helper()
	for _, pod := range pods {
		s.eventually(func(t *assert.CollectT) {
			got := s.get(t, pod)
			assert.NotEmpty(t, got.Spec.NodeName, "pod %s waits: %+v", pod.Name, got.Status.Conditions)
		})
		require.Equal(s, node, s.get(s, pod).Spec.NodeName, "pod %s", pod.Name)
	}
}

// messageOf checks that a pod looks as an autoscaler needs it to, and returns why it waits.
func messageOf(t require.TestingT, pod *corev1.Pod) string {
	require.Empty(t, pod.Spec.NodeName, "pod %s is bound", pod.Name)
	require.Len(t, pod.Status.Conditions, 1)
	scheduled := pod.Status.Conditions[0]
	assert.Equal(t, corev1.ConditionFalse, scheduled.Status)
	assert.Equal(t, corev1.PodReasonUnschedulable, scheduled.Reason)
	assert.Empty(t, pod.Status.NominatedNodeName)
	return scheduled.Message
}

func (s *story) waits(message string, pods ...build.PodBuilder) {
	s.Helper()
	for _, pod := range pods {
		s.eventually(func(t *assert.CollectT) { assert.Contains(t, messageOf(t, s.get(t, pod)), message) })
	}
}

// waitsFor is waits for a cause that is no agent, nor a hold that has ended.
func (s *story) waitsFor(cause string, pod build.PodBuilder) {
	s.Helper()
	s.eventually(func(t *assert.CollectT) {
		message := messageOf(t, s.get(t, pod))
		assert.Contains(t, message, cause)
		assert.NotRegexp(t, "agent|daemongate:", message)
	})
}

func (s *story) metric(series string) float64 {
	s.Helper()
	metrics, err := s.scheduler.Metrics(s.ctx)
	require.NoError(s, err)
	return metrics[series]
}

func (s *story) metricIs(series string, want float64) {
	s.Helper()
	s.serves(s.scheduler, series, want)
}

func (s *story) serves(server *cluster.Server, series string, want float64) {
	s.Helper()
	s.eventually(func(t *assert.CollectT) {
		metrics, err := server.Metrics(s.ctx)
		require.NoError(t, err)
		require.Contains(t, metrics, series)
		assert.InDelta(t, want, metrics[series], 0, series)
	})
}

func (s *story) holds(pods float64) {
	s.Helper()
	s.metricIs("daemongate_held_pods", pods)
}

func holdsEnded(outcome string) string {
	return fmt.Sprintf(`daemongate_hold_duration_seconds_count{outcome=%q}`, outcome)
}

func (s *story) events(t require.TestingT, reason, regarding string) (events []eventsv1.Event) {
	list, err := s.Client.EventsV1().Events("").List(s.ctx, metav1.ListOptions{FieldSelector: "reason=" + reason + ",regarding.name=" + regarding})
	require.NoError(t, err)
	return list.Items
}

// hasEvent waits for exactly one Warning.
func (s *story) hasEvent(reason, regarding, note string) {
	s.Helper()
	s.eventually(func(t *assert.CollectT) {
		events := s.events(t, reason, regarding)
		require.Len(t, events, 1)
		assert.Equal(t, corev1.EventTypeWarning, events[0].Type)
		assert.Contains(t, events[0].Note, note)
		assert.Nil(t, events[0].Series, "the event was repeated")
	})
}

func (s *story) logs(text string) {
	s.Helper()
	s.eventually(func(t *assert.CollectT) { assert.Contains(t, s.scheduler.Log(), text) })
}

func (s *story) writes() map[string]int {
	s.Helper()
	writes, err := s.Writes(cluster.DaemongateUser)
	require.NoError(s, err)
	return cluster.CountWrites(writes)
}

// replicas creates pods that differ in their name alone.
func (s *story) replicas(count int, template build.PodBuilder) []build.PodBuilder {
	s.Helper()
	pods := make([]build.PodBuilder, count)
	for i := range pods {
		pods[i] = build.PodBuilder{Pod: template.DeepCopy()}
		pods[i].Name = fmt.Sprintf("%s-%d", template.Name, i)
		s.create(pods[i])
	}
	return pods
}

func (s *story) countOn(t require.TestingT, node string, pods []build.PodBuilder) (count int) {
	for _, pod := range pods {
		if s.get(t, pod).Spec.NodeName == node {
			count++
		}
	}
	return count
}

package integration

import (
	"net/http"
	"path"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
	"github.com/daemongate/daemongate/test/observer"
)

func TestHeldPodsAreReleasedWithNoFurtherCycleAndNoWriteButTheBinding(t *testing.T) {
	s, cni := withCNI(t, "")
	s.join(build.Node("new"), cni)
	pods := s.replicas(5, build.Pod("web").Needs(cni).TolerateAll())
	stock := build.Pod("stock").Needs(cni).Scheduler(corev1.DefaultSchedulerName)
	s.create(stock)

	s.isBound("new", stock)
	require.NoError(t, s.observer.Sync(s.ctx))
	require.Len(t, observer.Early(s.observer.Bindings(corev1.DefaultSchedulerName)), 1, "the observer must see the race")
	s.holds(5)
	s.waits("agent cni is warming", pods...)
	cyclesBefore, before := s.metric(cycles), s.writes()

	s.agentIs(build.Ready, "new", cni)
	s.isBound("new", pods...)
	s.metricIs(holdsEnded("released"), 5)
	s.metricIs(cycles, cyclesBefore)
	s.eventually(func(t *assert.CollectT) { assert.Equal(t, 5, s.writes()["pods/binding"]) })
	assert.Equal(t, before["pods/status"], s.writes()["pods/status"])
}

func TestKilledWhileHoldingItBindsNoneEarlyAndLosesNone(t *testing.T) {
	s, cni := withCNI(t, "")
	s.join(build.Node("new"), cni)
	pods := s.replicas(10, build.Pod("web").Needs(cni))
	s.holds(10)

	s.scheduler.Kill()
	s.run(cniArgs)
	s.holds(10)
	s.waits("agent cni", pods...)

	s.agentIs(build.Ready, "new", cni)
	s.isBound("new", pods...)
}

func TestAMissingAgentIsNamedAndAnOptionalOneIsNotRequired(t *testing.T) {
	s := newStory(t, cluster.Options{})
	s.run(cniArgs + `
  - name: extra
    optional: true
    daemonSets: [{namespace: kube-system, name: extra}]`)
	cni := cniDaemonSet()
	pod := build.Pod("web").Needs(cni)
	s.create(build.Node("new"), pod)
	s.waits("agent cni is missing (no DaemonSet matches kube-system/cni)", pod)
	s.metricIs(`daemongate_agent_missing{agent="cni"}`, 1)

	s.create(cni)
	s.holds(1)
	s.metricIs(`daemongate_agent_missing{agent="cni"}`, 0)
	s.agentIs(build.Ready, "new", cni)
	s.isBound("new", pod)
}

func TestNothingIsBoundWhileAWatchIsDown(t *testing.T) {
	s, cni := newStory(t, cluster.Options{}), cniDaemonSet()
	s.create(cni)
	proxy, err := s.StartProxy(s.ctx)
	require.NoError(t, err)
	s.start(cluster.SchedulerOptions{Config: cluster.ConfigWithArgs(cniArgs), Server: proxy.URL})
	s.joinReady(build.Node("node"), cni)

	proxy.Throttle(func(r *http.Request) bool { return r.URL.Path == "/api/v1/nodes" })
	proxy.CloseClientConnections()
	require.NoError(t, s.SetNodeReady(s.ctx, "node", false))
	pod := build.Pod("web").Needs(cni)
	s.create(pod)
	s.waits("its watch of nodes is down", pod)

	require.NoError(t, s.SetNodeReady(s.ctx, "node", true))
	proxy.Throttle(nil)
	s.isBound("node", pod)
}

func TestAPodThatWasPlacedWhileAWatchWasDownIsPlacedAgain(t *testing.T) {
	s := newStory(t, cluster.Options{NoControllers: true, NoStockScheduler: true})
	proxy, err := s.StartProxy(s.ctx)
	require.NoError(t, err)
	s.start(cluster.SchedulerOptions{Server: proxy.URL})
	s.create(build.Node("node"))
	s.isBound("node", s.replicas(1, build.Pod("first"))...)

	// The pod comes by one watch while another is down, and the node is filled before that is back.
	proxy.Throttle(func(r *http.Request) bool { return r.URL.Path == "/api/v1/namespaces" })
	proxy.CloseClientConnections()
	pod := build.Pod("web").CPU("3")
	s.create(pod)
	s.metricIs(`scheduler_goroutines{operation="binding"}`, 1)
	s.create(build.Pod("rival").CPU("3").On("node"))
	proxy.Throttle(nil)
	s.waitsFor("Insufficient cpu", pod)
}

func TestABindingThatIsRepeatedIsCheckedAgain(t *testing.T) {
	s, cni := newStory(t, cluster.Options{}), cniDaemonSet()
	s.create(cni)
	proxy, err := s.StartProxy(s.ctx)
	require.NoError(t, err)
	s.start(cluster.SchedulerOptions{Config: cluster.ConfigWithArgs(cniArgs), Server: proxy.URL})
	s.joinReady(build.Node("node"), cni)
	s.metricIs(`daemongate_nodes{agent="cni",state="ready"}`, 1)

	// The first binding is answered with 429 once the scheduler has seen the agent fail. Any other would go through.
	var sent atomic.Bool
	failed := make(chan struct{})
	proxy.Throttle(func(r *http.Request) bool {
		if !strings.HasSuffix(r.URL.Path, "/binding") || sent.Swap(true) {
			return false
		}
		select {
		case <-failed:
		case <-r.Context().Done():
		}
		return true
	})
	pod := build.Pod("web").Needs(cni)
	s.create(pod)
	s.eventually(func(t *assert.CollectT) { assert.True(t, sent.Load()) })
	s.agentIs(build.ProbeFailing, "node", cni)
	s.metricIs(`daemongate_nodes{agent="cni",state="warming"}`, 1)
	close(failed)
	s.waits("agent cni is warming", pod)

	s.agentIs(build.Ready, "node", cni)
	s.isBound("node", pod)
}

// A namespace's labels decide what its pods need.
func TestNothingIsBoundWhileTheWatchOfNamespacesIsDown(t *testing.T) {
	s, cni := newStory(t, cluster.Options{}), cniDaemonSet()
	s.create(cni)
	proxy, err := s.StartProxy(s.ctx)
	require.NoError(t, err)
	s.start(cluster.SchedulerOptions{Config: cluster.ConfigWithArgs(cniArgs), Server: proxy.URL})
	s.joinReady(build.Node("node"), cni)

	proxy.Throttle(func(r *http.Request) bool { return r.URL.Path == "/api/v1/namespaces" })
	proxy.CloseClientConnections()
	pod := build.Pod("web").Needs(cni)
	s.create(pod)
	s.waits("its watch of namespaces is down", pod)

	proxy.Throttle(nil)
	s.isBound("node", pod)
}

func TestAPodOfAnEarlierDaemonSetOfTheSameNameDoesNotCount(t *testing.T) {
	s, cni := withCNI(t, "")
	s.joinReady(build.Node("node"), cni)
	// No garbage collector runs, so the old pod stays, and stays Ready.
	require.NoError(t, s.Client.AppsV1().DaemonSets(cni.Namespace).Delete(s.ctx, cni.Name, metav1.DeleteOptions{}))
	replacement := cniDaemonSet()
	replacement.Spec.Selector.MatchLabels["generation"], replacement.Spec.Template.Labels["generation"] = "2", "2"
	s.create(replacement)
	s.metricIs(`daemongate_nodes{agent="cni",state="warming"}`, 1)

	pod := build.Pod("web").Needs(cni)
	s.create(pod)
	s.waits("agent cni is warming", pod)
	s.agentIs(build.Ready, "node", replacement)
	s.isBound("node", pod)
}

func TestDaemonSetsUnderOurSchedulerStartInOrderOnANodeThatIsNotReady(t *testing.T) {
	s := newStory(t, cluster.Options{})
	ours := func(name string, needs ...*appsv1.DaemonSet) *appsv1.DaemonSet {
		return build.Agent("kube-system/" + name).Scheduler("daemongate").Needs(needs...).DaemonSet()
	}
	cni, mesh := ours("cni"), ours("mesh")
	logs := ours("logs", cni, mesh)
	s.create(cni, mesh, logs)
	s.run(cniArgs + `
  - name: mesh
    daemonSets: [{namespace: kube-system, name: mesh}]`)

	s.join(build.Node("new").NotReady(), cni)
	s.holds(2)
	s.agentIs(build.Ready, "new", cni)
	s.agentIs(build.ProbeFailing, "new", mesh)
	s.holds(1)

	require.NoError(t, s.SetNodeReady(s.ctx, "new", true))
	s.agentIs(build.Ready, "new", mesh, logs)
}

func TestOurCheckComesAfterTheWaitForAVolumeWhereverTheProfileListsIt(t *testing.T) {
	t.Parallel()
	for _, binary := range []string{cluster.UnderTest(), cluster.OwnBuild} {
		t.Run(path.Base(binary), func(t *testing.T) {
			const driver = "disk.example.com"
			s, cni := newStory(t, cluster.Options{}), cniDaemonSet()
			s.create(cni, build.StorageClass("slow", driver, true), build.Claim("data", new("slow")), build.CSINode("node", driver))
			s.start(cluster.SchedulerOptions{
				Binary: binary, Config: strings.Replace(cluster.ConfigWithArgs(cniArgs), "plugins: {", "plugins: {preBind: {enabled: [{name: AgentReadiness}]}, ", 1),
			})
			s.joinReady(build.Node("node"), cni)
			db := build.Pod("db").Claim("data").Needs(cni)
			s.create(db)
			s.eventually(func(t *assert.CollectT) { assert.Positive(t, s.writes()["persistentvolumeclaims"]) })

			s.agentIs(build.ProbeFailing, "node", cni)
			s.metricIs(`daemongate_nodes{agent="cni",state="warming"}`, 1)
			s.provision("data", "node", driver)
			s.eventually(func(t *assert.CollectT) { assert.Contains(t, s.get(t, db).Status.String(), "agent cni is warming") })
			s.agentIs(build.Ready, "node", cni)
			s.isBound("node", db)
		})
	}
}

package plugin

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"

	"github.com/daemongate/daemongate/internal/kube/watches"
	"github.com/daemongate/daemongate/internal/scheduler/bindguard"
	"github.com/daemongate/daemongate/test/build"
)

type obligingServer struct{}

func (obligingServer) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func connectWatch(w *world, monitor *watches.Monitor) io.Closer {
	request := httptest.NewRequestWithContext(w.Context(), http.MethodGet, "/api/v1/pods?watch=true", nil)
	response, err := monitor.Observe(obligingServer{}).RoundTrip(request)
	require.NoError(w, err)
	return response.Body
}

func TestAPodThatWasPlacedWhileAWatchWasDownKeepsItsNodeOnlyIfItStillFits(t *testing.T) {
	web := func() build.PodBuilder {
		return build.Pod("web").App("web").CPU("3").Select(corev1.LabelHostname, "new")
	}
	changeNode := func(how func(*corev1.Node)) func(*world) {
		return func(w *world) { edit(w, build.Node("new").Node, how) }
	}
	add := func(pod build.PodBuilder) func(*world) { return func(w *world) { w.create(pod.Pod) } }
	for name, c := range map[string]struct {
		pod       build.PodBuilder
		meanwhile func(*world)
		want      string
		keeps     bool
	}{
		"nothing changes":             {web(), func(*world) {}, "new", true},
		"a small pod comes":           {web(), add(build.Pod("small").CPU("1").On("new")), "new", true},
		"its room is taken":           {web(), add(build.Pod("rival").CPU("3").On("new")), "", false},
		"a DaemonSet wants its room":  {web(), changeNode(func(n *corev1.Node) { n.Labels["logs"] = "on" }), "", false},
		"a pod in the zone shuns it":  {web(), add(build.Pod("loner").On("neighbour").Shun("web", corev1.LabelTopologyZone)), "", false},
		"the node is cordoned":        {web(), changeNode(func(n *corev1.Node) { n.Spec.Unschedulable = true }), "", false},
		"the node loses a label":      {web(), changeNode(func(n *corev1.Node) { delete(n.Labels, corev1.LabelTopologyZone) }), "new", false},
		"the node is deleted":         {web(), func(w *world) { require.NoError(w, w.api.remove(build.Node("new").Node)) }, "", false},
		"the agent fails":             {web(), func(w *world) { w.agentIs(build.CrashLoopBackOff, "new", agent("cni")) }, "", false},
		"no bind bears on its spread": {web().App("web").Spread(corev1.LabelTopologyZone), add(build.Pod("db").App("db").On("neighbour")), "new", true},
		"only the filters can tell":   {web().Shun("db", corev1.LabelTopologyZone), add(build.Pod("db").App("db").On("neighbour")), "", false},
	} {
		t.Run(name, func(t *testing.T) {
			acrossAGap(t, cniArgs, c.pod, c.meanwhile, func(w *world, pod *corev1.Pod) {
				assert.Equal(w, c.want, w.nodeOf(pod))
				assert.Equal(w, c.keeps, w.cycles() == 1, "%d cycles", w.cycles())
			})
		})
	}
}

func TestAPodIsPlacedAnewAfterAGapWhereTheBoardCannotTellThatItFits(t *testing.T) {
	for name, c := range map[string]struct {
		args      string
		meanwhile func(*world)
	}{
		"a long gap":                  {cniArgs, func(w *world) { w.wait(time.Second) }},
		"a profile that is not known": {cniArgs, func(w *world) { w.plugin.mayHold = false }},
	} {
		t.Run(name, func(t *testing.T) {
			acrossAGap(t, c.args, build.Pod("web").Select(corev1.LabelHostname, "new"), c.meanwhile, func(w *world, pod *corev1.Pod) {
				assert.Equal(w, "new", w.nodeOf(pod))
				assert.EqualValues(w, 2, w.cycles())
			})
		})
	}
}

// acrossAGap has a pod placed on the ready node "new" while a watch is down, for half a second more than meanwhile takes.
func acrossAGap(t *testing.T, args string, template build.PodBuilder, meanwhile func(*world), check func(*world, *corev1.Pod)) {
	t.Helper()
	monitor := watches.NewMonitor(clock.RealClock{}, "pods")
	inWorld(t, setup{args: args, watches: monitor}, func(w *world) {
		cni, first := agent("cni"), connectWatch(w, monitor)
		shipper := logs().CPU("2").Select("logs", "on").DaemonSet()
		w.create(cni, shipper, build.PendingDaemonPod(shipper, "elsewhere"), build.Node("neighbour").Zone("a"))
		w.join(build.Node("new").Zone("a"), build.Ready, cni)
		w.wait(time.Minute)

		require.NoError(w, first.Close())
		pod := w.submit(1, template)[0]
		meanwhile(w)
		w.wait(500 * time.Millisecond)
		require.Empty(w, w.nodeOf(pod), "the watch is down")

		defer connectWatch(w, monitor).Close()
		w.wait(time.Minute)
		check(w, pod)
	})
}

func TestABindingsGuardEndsWithItsCycle(t *testing.T) {
	guard := new(bindguard.Guard)
	warming(t, setup{args: cniArgs, bindGuard: guard}, func(w *world, cni *appsv1.DaemonSet) {
		w.agentIs(build.Ready, "new", cni)
		w.wait(time.Second)
		bound := w.submit(1, build.Pod("bound"))[0]
		require.Equal(w, "new", w.nodeOf(bound))
		for _, h := range w.pluginHandlers {
			h.stall(time.Minute)
		}
		w.agentIs(build.CrashLoopBackOff, "new", cni)
		w.wait(time.Second)
		refused := w.submit(1, build.Pod("refused"))[0]
		require.Contains(w, messageOf(w.newest(refused)), "agent cni")

		// A guard that was left over would refuse the second request for each, since the node has closed.
		for _, pod := range []*corev1.Pod{bound, bound, refused, refused} {
			request := httptest.NewRequestWithContext(w.Context(), http.MethodPost, "/api/v1/namespaces/default/pods/"+pod.Name+"/binding", nil)
			response, err := guard.Wrap(obligingServer{}).RoundTrip(request)
			require.NoError(w, err, pod.Name)
			require.NoError(w, response.Body.Close())
		}
	})
}

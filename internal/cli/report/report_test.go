package report

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/daemongate/daemongate/internal/cli/audit"
	"github.com/daemongate/daemongate/internal/cli/output"
	"github.com/daemongate/daemongate/internal/cli/workloads"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/starttime"
	"github.com/daemongate/daemongate/test/build"
)

func after(n int) time.Duration { return time.Duration(n) * time.Second }

func at(n int) time.Time { return time.Date(2030, 1, 1, 0, 0, n, 0, time.UTC) }

func timed(name string, ready int) daemonStart {
	return daemonStart{name: types.NamespacedName{Namespace: "kube-system", Name: name}, Startup: starttime.Startup{Ready: after(ready)}}
}

func agent(name string, ready int) daemonStart {
	d := timed(name, ready)
	d.isAgent = true
	return d
}

func doubted(name string, doubt starttime.Doubt) daemonStart {
	d := timed(name, 0)
	d.doubt = doubt
	return d
}

func TestOnlyAFirstReadyIsTimed(t *testing.T) {
	for name, c := range map[string]struct {
		installed, created, started, ready int
		restarts                           int32
		want                               starttime.Startup
		doubt                              starttime.Doubt
	}{
		"created with the node":   {created: 1, started: 10, ready: 20, want: starttime.Startup{Created: after(1), Ready: after(20)}},
		"created once it's Ready": {created: 31, started: 40, ready: 45, want: starttime.Startup{Created: after(31), Ready: after(45)}},
		"created a little later":  {created: 60, started: 70, ready: 75, doubt: starttime.PodCameLate},
		"rolled out":              {created: 9000, started: 9010, ready: 9020, doubt: starttime.PodReplaced},
		"installed later":         {installed: 9000, created: 9000, started: 9010, ready: 9020, doubt: starttime.AddedLater},
		"restarted":               {created: 1, started: 100, ready: 110, restarts: 1, doubt: starttime.PodRestarts},
		"a probe's recovery":      {created: 1, started: 10, ready: 9000, doubt: starttime.PodFlapped},
		"never Ready":             {created: 1, started: 10, doubt: starttime.PodNotReady},
		"older than its Node":     {created: -60, started: -50, ready: -40, doubt: starttime.NodeRemade},
		"on a slow clock":         {created: 1, started: -50, ready: -40, doubt: starttime.ClockIsOff},
	} {
		ds, node := build.Agent("kube-system/cni").DaemonSet(), build.Node("node")
		ds.CreationTimestamp, node.CreationTimestamp = metav1.NewTime(at(c.installed)), metav1.NewTime(at(0))
		node.Status.Conditions[0].LastTransitionTime = metav1.NewTime(at(30))
		pod := build.DaemonPod(ds, "node").Status(build.ProbeFailing, at(c.started)).Pod
		if c.ready != 0 {
			build.SetStatus(pod, build.Ready, at(c.ready))
		}
		pod.CreationTimestamp, pod.Status.ContainerStatuses[0].RestartCount = metav1.NewTime(at(c.created)), c.restarts

		got, doubt := starttime.StartupOf(needs.Daemon{DaemonSet: ds, Pods: []*corev1.Pod{pod}}, node.Node)
		assert.Equal(t, c.want, got, name)
		assert.Equal(t, c.doubt, doubt, name)
	}
}

func TestPercentilesAreTimesThatANodeTook(t *testing.T) {
	for count, want := range map[int]spread{0: {}, 1: {1, 1, 1}, 2: {2, 1, 2}, 20: {20, 10, 19}, 101: {101, 51, 96}} {
		var times []time.Duration
		for i := range count {
			times = append(times, after(count-i))
		}
		assert.Equal(t, want, spreadOf(times))
	}
}

func TestARolloutHidesOnlyWhatItOverwrote(t *testing.T) {
	var r report
	r.addNodes([]nodeStart{
		{pool: "web", daemons: []daemonStart{agent("cni", 10), timed("logs", 40)}},
		{pool: "web", daemons: []daemonStart{agent("cni", 20), timed("logs", 50), doubted("new", starttime.AddedLater)}},
		{pool: "web", daemons: []daemonStart{agent("cni", 90), doubted("logs", starttime.PodReplaced)}},
		{},
	})
	assert.Equal(t, totals{Nodes: 4, AllReady: spread{2, 40, 50}, Waiting: waiting{3, 120}}, r.totals)
	assert.Equal(t, []omission{{starttime.PodReplaced, 1, []string{"kube-system/logs"}}, {noDaemonSet, 1, []string{}}}, r.LeftOut)
	require.Len(t, r.Pools, 2)
	assert.Equal(t, "kube-system/logs", r.Pools[0].Last)
	assert.Equal(t, []daemonSet{
		{Name: "kube-system/cni", IsAgent: true, Created: spread{Nodes: 3}, Ready: spread{3, 20, 90}},
		{Name: "kube-system/logs", Created: spread{Nodes: 2}, Ready: spread{2, 40, 50}, LeftOut: 1, LastOn: 2},
		{Name: "kube-system/new", LeftOut: 1},
	}, r.Pools[0].DaemonSets)
}

func TestAPodThatMissedTwoAgentsIsOnePod(t *testing.T) {
	got := countEarly(audit.Outcome{Checked: 9, InDoubt: 1, Early: map[workloads.Ref][]audit.EarlyPod{
		{Namespace: "shop", Kind: "Deployment", Name: "web"}: {
			{Name: "a", Node: "one", Agent: "cni", GapSeconds: 5},
			{Name: "a", Node: "one", Agent: "mesh", GapSeconds: 30},
			{Name: "b", Node: "two", Agent: "mesh", GapSeconds: 7},
		},
	}}, []nodeStart{{name: "one", pool: "x"}, {name: "two", pool: "y"}})
	assert.Equal(t, earlyPods{
		Checked: 9, Pods: 2, CannotTell: 1,
		ByAgent:    []tally{{"mesh", 2, 30}, {"cni", 1, 5}},
		ByPool:     []tally{{"x", 1, 30}, {"y", 1, 7}},
		ByWorkload: []tally{{"shop/deployment/web", 2, 30}},
	}, got)
}

func TestEstimates(t *testing.T) {
	const untainted = 60
	for name, c := range map[string]struct {
		created, opens, pullFrom, pullUntil int
		perPod, prepull                     saving
	}{
		"needs every agent":         {created: -30, opens: 60},
		"needs only a quick one":    {created: -30, opens: 20, perPod: saving{1, 40}},
		"came after its agents":     {created: 50, opens: 20, pullFrom: 51, pullUntil: 70, perPod: saving{1, 10}},
		"a short pull":              {created: -30, opens: 60, pullFrom: 61, pullUntil: 71, prepull: saving{1, 10}},
		"a pull longer than a wait": {created: -30, opens: 60, pullFrom: 61, pullUntil: 300, prepull: saving{1, 60}},
		"a wait that is no pull":    {created: -30, opens: 60, pullFrom: 5, pullUntil: 63, prepull: saving{1, 3}},
	} {
		var got estimates
		got.add(podStart{created: after(c.created), pullFrom: after(c.pullFrom), pullUntil: after(c.pullUntil)}, after(c.opens), after(untainted))
		assert.Equal(t, estimates{Pods: 1, PerPodNeeds: c.perPod, Prepull: c.prepull}, got, name)
	}
}

func TestAnEmptyClusterHasAReportInEachFormat(t *testing.T) {
	r := &report{EarlyPods: countEarly(audit.Outcome{}, nil)}
	r.addNodes(nil)
	for format, want := range map[string]string{"": "0 of 0 nodes", "json": `"pools": []`, "yaml": "byAgent: []", "html": "There are no estimates"} {
		text, err := output.Render(r, format, &output.Screen{})
		require.NoError(t, err)
		assert.Contains(t, text, want)
	}
}

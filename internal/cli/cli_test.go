package cli

import (
	"bytes"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/kubernetes/fake"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	restfake "k8s.io/client-go/rest/fake"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/scheme"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/daemongate/daemongate/internal/cli/session"
	"github.com/daemongate/daemongate/internal/rejection"
	"github.com/daemongate/daemongate/test/build"
)

// fakeCluster answers typed requests from its objects, and has none of the APIs that are read as JSON.
type fakeCluster struct{ *fake.Clientset }

type fakeCore struct{ corev1client.CoreV1Interface }

func (c fakeCluster) CoreV1() corev1client.CoreV1Interface { return fakeCore{c.Clientset.CoreV1()} }

func (fakeCore) RESTClient() rest.Interface {
	return &restfake.RESTClient{NegotiatedSerializer: scheme.Codecs, Resp: &http.Response{StatusCode: http.StatusNotFound, Body: http.NoBody}}
}

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// runOn runs a command on a cluster with Cilium and one node, which joined a minute ago.
func runOn(t *testing.T, cilium build.State, pod build.PodBuilder, args ...string) (output string, exitCode int) {
	t.Helper()
	ds, node, joined := build.Agent("kube-system/cilium").DaemonSet(), build.Node("node"), metav1.NewTime(now.Add(-time.Minute))
	node.CreationTimestamp, node.Status.Conditions[0].LastTransitionTime = joined, joined
	agent := build.DaemonPod(ds, node.Name).Status(cilium, joined.Time)
	agent.CreationTimestamp = joined

	var out bytes.Buffer
	exitCode = run(t.Context(), &session.Session{
		IOStreams: genericiooptions.IOStreams{Out: &out, ErrOut: &out}, Clock: clocktesting.NewFakeClock(now), Kube: genericclioptions.NewConfigFlags(false),
		Client: fakeCluster{fake.NewSimpleClientset(build.Namespace("default"), ds, node.Node, agent.Pod, pod.Pod)}, Namespace: "default",
	}, args)
	return out.String(), exitCode
}

func pendingWith(message string) build.PodBuilder {
	return build.Pod("web").With(func(p *corev1.Pod) {
		p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: message}}
	})
}

func TestExplainGoesByCodesAndNeverByWords(t *testing.T) {
	for name, c := range map[string]struct {
		cilium          build.State
		message, reason string
	}{
		"an agent":                   {build.ProbeFailing, rejection.Agent("cilium").Mark("any words"), "WaitsForAgent"},
		"a passing cause":            {build.ProbeFailing, rejection.Retry.Mark("any words"), "WaitsForAgent"},
		"a node that just opened":    {build.Ready, rejection.Retry.Mark("any words"), "WaitsForAgent"},
		"a preemption that waits":    {build.Ready, rejection.Preemption.Mark("any words"), "WaitsForAgent"},
		"a watch that is down":       {build.Ready, rejection.WatchDown.Mark("any words"), "WaitsForAgent"},
		"kept room":                  {build.Ready, rejection.KeptRoom.Mark("any words"), "RoomIsKept"},
		"another plugin's rejection": {build.ProbeFailing, "1 Insufficient cpu", "NotAgents"},
		"our words with no code":     {build.Ready, "1 node(s) where agent cilium is warming", "NotAgents"},
	} {
		output, _ := runOn(t, c.cilium, pendingWith(c.message), "explain", "web", "-o", "yaml")
		assert.Contains(t, output, "reason: "+c.reason+"\n", name)
	}
}

func TestAgesAreCountedOnTheSessionsClock(t *testing.T) {
	output, code := runOn(t, build.CrashLoopBackOff, pendingWith(rejection.Agent("cilium").Mark("")), "explain", "web")
	assert.Equal(t, exitFindings, code)
	assert.Regexp(t, `node +cilium +warming +60s +CrashLoopBackOff`, output)
}

func TestStatusTellsHowANodeStarted(t *testing.T) {
	output, _ := runOn(t, build.Ready, build.Pod("web").Scheduler("other"), "status", "node")
	assert.Regexp(t, `(?s)23:59:00Z +\+0s +registered.*cilium ready.*The node waits for no agent`, output)
}

package readiness

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/test/build"
)

func (s *scene) conditionIs(status corev1.ConditionStatus) {
	s.changeNode(func(n build.NodeBuilder) {
		n.Status.Conditions = append(n.Status.Conditions[:1], corev1.NodeCondition{Type: "Tuned", Status: status, LastHeartbeatTime: s.now()})
	})
}

func started(t *testing.T, fields string) *scene {
	s := newScene(t, fields)
	s.Start()
	s.ready()
	return s
}

func TestAConditionMustHoldAndIsDoubtedAfterAReboot(t *testing.T) {
	s := started(t, "readyWhen: {conditions: [{type: Tuned}]}")
	s.is("warming, condition not met")
	s.conditionIs(corev1.ConditionTrue)
	s.is("ready")

	s.reboot()
	s.pass(time.Second)
	s.podIs(build.ProbeFailing)
	s.ready()
	s.is("warming, " + string(StaleReady))
	s.conditionIs(corev1.ConditionTrue)
	s.is("ready")
	s.conditionIs(corev1.ConditionUnknown)
	s.is("warming, condition not met")
}

func TestAnExpressionFollowsAFieldThatNothingElseReads(t *testing.T) {
	s := started(t, `readyWhen: {expression: "node.metadata.annotations['setup'] == 'done'"}`)
	s.is("warming, " + string(ExpressionNotTrue))
	s.changeNode(func(n build.NodeBuilder) { metav1.SetMetaDataAnnotation(&n.ObjectMeta, "setup", "done") })
	s.is("ready")

	unseen := s.node.DeepCopy()
	unseen.Annotations = nil
	access, _ := s.Judge(unseen, needs.Needs{Agents: policy.Only(0)}, nil)
	assert.Equal(t, Holdable, access, "a bind must not go by the reading of an older version")

	s.reboot()
	s.podIs(build.ProbeFailing)
	s.ready()
	s.is("warming, " + string(StaleReady))
	s.pass(doubtPeriod)
	s.is("ready")
}

func TestAPodSignalEndsWhenThePodLosesItsLabel(t *testing.T) {
	s := started(t, "readyWhen: {pods: [{namespace: sys, selector: {matchLabels: {app: proxy}}}]}")
	proxy := func(name string) build.PodBuilder {
		return build.Pod(name).App("proxy").Status(build.Ready, s.time.Now())
	}
	s.SetPod(nil, proxy("tenant/proxy").On("n").Pod)
	s.SetPod(nil, proxy("sys/elsewhere").On("other").Pod)
	s.is("warming, no pod")
	static := proxy("sys/proxy").On("n").With(func(p *corev1.Pod) { p.CreationTimestamp = s.now() })
	s.SetPod(nil, static.Pod)
	s.is("ready")
	s.SetPod(static.Pod, proxy("sys/proxy").On("n").App("other").Pod)
	s.is("warming, no pod")
}

func TestNodeSelectorSaysWhereTheAgentIsExpected(t *testing.T) {
	s := newScene(t, "nodeSelector: {matchLabels: {pool: gpu}}")
	s.Start()
	s.is("ready")
	assert.Empty(t, s.Daemons("n", needs.Needs{Agents: policy.Only(0)}), "audit and repair would blame it")
	s.toWindows()
	s.changeNode(func(n build.NodeBuilder) { n.Label("pool", "gpu") })
	s.is("warming, " + string(NotSelected))
	s.pass(5 * time.Minute)
	s.is("stuck, " + string(NotSelected))
}

func TestAfterStartup(t *testing.T) {
	for mode, want := range map[string]string{
		"Enforce": "warming, probe failing", "FailOpen": "warming, probe failing, after_startup", "Ignore": "ready, probe failing",
	} {
		t.Run(mode, func(t *testing.T) {
			s := newScene(t, "afterStartup: "+mode)
			s.Start()
			s.podIs(build.ProbeFailing)
			s.is("warming, probe failing")
			s.ready()
			s.podIs(build.ProbeFailing)
			s.is(want)
			s.reboot()
			s.is("warming, probe failing")
		})
	}
}

func TestAValueFromBeforeARebootDoesNotEndTheStartUp(t *testing.T) {
	t.Run("a pod's Ready", func(t *testing.T) {
		s := started(t, "afterStartup: Ignore")
		s.reboot()
		s.pass(doubtPeriod)
		s.is("ready")
		s.podIs(build.ProbeFailing)
		s.is("warming, probe failing")
	})
	t.Run("a condition", func(t *testing.T) {
		s := started(t, "afterStartup: Ignore, readyWhen: {conditions: [{type: Tuned}]}")
		s.conditionIs(corev1.ConditionTrue)
		s.reboot()
		s.podIs(build.ProbeFailing)
		s.ready()
		s.pass(doubtPeriod)
		s.is("ready")
		s.conditionIs(corev1.ConditionFalse)
		s.is("warming, condition not met")
		s.conditionIs(corev1.ConditionTrue)
		s.conditionIs(corev1.ConditionFalse)
		s.is("ready, condition not met")
	})
}

func TestAtARestartAFlappingPodProvesNothingOfTheOtherSignals(t *testing.T) {
	for fields, want := range map[string]string{"": "ready, probe failing", ", readyWhen: {conditions: [{type: Tuned}]}": "warming, probe failing"} {
		s := newScene(t, "afterStartup: Ignore"+fields)
		s.ready()
		s.time.Step(time.Minute)
		s.podIs(build.ProbeFailing)
		s.Start()
		s.is(want)
	}
}

func TestAProbeThatIsAllowedToFailDoesNotMakeANodeStuck(t *testing.T) {
	s := started(t, "afterStartup: FailOpen")
	s.podIs(build.ProbeFailing)
	s.pass(time.Hour)
	s.is("warming, probe failing, after_startup")
	s.podIs(build.CrashLoopBackOff)
	s.is("stuck, CrashLoopBackOff, after_startup")
}

func TestADriverThatNoAgentNames(t *testing.T) {
	scene := func() (*scene, func() Access) {
		s := newScene(t, "optional: false}, {preset: csi")
		s.Start()
		return s, func() Access {
			return s.Access(s.node, needs.Needs{Agents: s.policy.AnyDriver(), Drivers: []string{"disk"}})
		}
	}
	s, access := scene()
	s.SetCSINode(build.CSINode("n", "other"))
	assert.Equal(t, Holdable, access())
	s.pass(time.Hour)
	assert.Equal(t, Closed, access())
	s.SetCSINode(build.CSINode("n", "other", "disk"))
	assert.Equal(t, Open, access())
	s.reboot()
	assert.Equal(t, Holdable, access())
	s.DeleteCSINode(build.CSINode("n"))
	s.pass(time.Hour)
	assert.Equal(t, Closed, access(), "it has had a CSINode, so it is not virtual")

	s, access = scene()
	assert.Equal(t, Holdable, access(), "the CSINode may be on its way")
	s.changeNode(func(n build.NodeBuilder) { n.Label("type", "virtual-kubelet") })
	assert.Equal(t, Open, access())
}

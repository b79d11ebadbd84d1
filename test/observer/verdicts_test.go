package observer

import (
	"path"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/daemongate/daemongate/test/build"
)

const ours, zone, host, driver = "daemongate", corev1.LabelTopologyZone, corev1.LabelHostname, "disk.example.com"

// scene has the nodes a and b, in zones of those names.
type scene struct {
	*testing.T
	*Observer
}

func inScene(t *testing.T, name string, story func(scene)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			s := scene{t, New()}
			s.put(build.Node("a").Zone("a"), build.Node("b").Zone("b"))
			story(s)
		})
	})
}

func (s scene) put(objects ...runtime.Object) {
	for _, object := range objects {
		object = object.DeepCopyObject()
		kinds, _, err := scheme.Scheme.ObjectKinds(object)
		require.NoError(s, err)
		resource, _ := meta.UnsafeGuessKindToResource(kinds[0])
		m := object.(metav1.Object)
		s.See(resource.Resource, path.Join(m.GetNamespace(), m.GetName()), object)
	}
}

func (s scene) bind(pod build.PodBuilder, node string) {
	s.put(pod)
	s.put(pod.On(node))
}

func disk(name, zone string, mode corev1.PersistentVolumeAccessMode) []runtime.Object {
	claim, volume := build.Disk(name, driver, zone)
	claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{mode}
	return []runtime.Object{claim, volume}
}

func TestEachRuleIsBrokenOnOneNodeAndKeptOnTheOther(t *testing.T) {
	there := func() build.PodBuilder { return build.Pod("there").App("web").On("a") }
	portAt := func(name, address string) build.PodBuilder {
		return build.Pod(name).HostPort(80).With(func(p *corev1.Pod) { p.Spec.Containers[0].Ports[0].HostIP = address })
	}
	for name, c := range map[string]struct {
		rule    Rule
		pod     build.PodBuilder
		objects []runtime.Object
	}{
		"selector":         {NodeSelection, build.Pod("pod").Select(zone, "b"), nil},
		"taint":            {Taints, build.Pod("pod"), []runtime.Object{build.Node("a").Taint("gpu", corev1.TaintEffectNoSchedule)}},
		"cpu":              {Resources, build.Pod("pod").CPU("2"), []runtime.Object{there().CPU("3")}},
		"port":             {Ports, build.Pod("pod").HostPort(80), []runtime.Object{there().HostPort(80)}},
		"port's address":   {Ports, portAt("pod", "192.0.2.1"), []runtime.Object{there().HostPort(80), portAt("apart", "192.0.2.2").On("b")}},
		"volume's zone":    {Claims, build.Pod("pod").Claim("data"), disk("data", "b", corev1.ReadWriteOnce)},
		"its own shunning": {AntiAffinity, build.Pod("pod").Shun("web", host), []runtime.Object{there()}},
		"being shunned":    {AntiAffinity, build.Pod("pod").App("db"), []runtime.Object{there().Shun("db", zone)}},
		"affinity":         {Affinity, build.Pod("pod").Near("web", zone), []runtime.Object{there().On("b")}},
		"spread":           {Spread, build.Pod("pod").App("web").Spread(zone), []runtime.Object{there()}},
		"attach limit": {AttachLimit, build.Pod("pod").Claim("data"), append(append(disk("data", "", corev1.ReadWriteOnce),
			disk("used", "", corev1.ReadWriteOnce)...), there().Claim("used"), build.LimitedCSINode("a", driver, 1))},
	} {
		for node, want := range map[string][]Rule{"a": {c.rule}, "b": nil} {
			inScene(t, name+" on "+node, func(s scene) {
				s.put(c.objects...)
				s.bind(build.PodBuilder{Pod: c.pod.DeepCopy()}, node)
				var broken []Rule
				for _, v := range s.Violations(ours) {
					broken = append(broken, v.Rule)
				}
				assert.Equal(s, want, broken)
			})
		}
	}
}

func TestAViolationsLagCountsFromAnotherSchedulersBindButNotFromOurOwn(t *testing.T) {
	for scheduler, lag := range map[string]time.Duration{corev1.DefaultSchedulerName: time.Second, ours: LongAgo} {
		inScene(t, scheduler, func(s scene) {
			s.put(disk("data", "", corev1.ReadWriteOncePod)...)
			time.Sleep(time.Hour)
			s.bind(build.Pod("first").Claim("data").Scheduler(scheduler), "a")
			time.Sleep(time.Second)
			s.bind(build.Pod("second").Claim("data"), "b")
			assert.Equal(s, []Violation{{"default/second", "b", Claims, time.Now(), lag}}, s.Violations(ours))
		})
	}
}

func TestAnEvictionIsNeedlessWhileThePodCouldWaitForAWarmingNode(t *testing.T) {
	for preemptAfter, needless := range map[time.Duration]bool{time.Second: false, time.Minute: true} {
		inScene(t, preemptAfter.String(), func(s scene) {
			cni, victim := build.Agent("kube-system/cni").DaemonSet(), build.Pod("victim").CPU("4").On("a")
			urgent := build.Pod("urgent").Priority(100).Needs(cni).With(func(p *corev1.Pod) { p.CreationTimestamp = metav1.Now() })
			s.put(cni, build.DaemonPod(cni, "a").Status(build.Ready, time.Now()), victim, urgent)
			time.Sleep(10 * time.Second)
			victim.Pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Reason: corev1.PodReasonPreemptionByScheduler, Message: ours + ": preempting"}}
			s.put(victim)
			assert.Equal(s, []Eviction{{"default/victim", "a", time.Now(), needless}}, s.Evictions(ours, preemptAfter))
		})
	}
}

func TestAPodIsStrandedOnceANodeThatFitsHasItsAgents(t *testing.T) {
	inScene(t, "one agent", func(s scene) {
		cni := build.Agent("kube-system/cni").DaemonSet()
		s.put(cni, build.Pod("small").Needs(cni), build.Pod("large").CPU("5").Needs(cni))
		assert.Empty(s, s.Stranded(ours))
		s.put(build.DaemonPod(cni, "b").Status(build.Ready, time.Now()))
		assert.Equal(s, []string{"default/small beside b"}, s.Stranded(ours))
	})
}

func TestOnlyAChangeThatLetsOneOfTwoRivalsFitMakesItTheLaterOne(t *testing.T) {
	for name, c := range map[string]struct {
		ourCPU    string
		fitsLater bool
	}{"ours fit before": {"1", true}, "both came to fit": {"3", false}} {
		inScene(t, name, func(s scene) {
			theirPod, ourPod := build.Pod("theirs").CPU("4").Scheduler(corev1.DefaultSchedulerName), build.Pod("ours").CPU(c.ourCPU)
			s.put(build.Node("small").CPU("4"), build.Pod("old").CPU("2").On("small"), theirPod, ourPod)
			time.Sleep(time.Second)
			freed := time.Now()
			s.See("pods", "default/old", nil)
			time.Sleep(time.Millisecond)
			s.put(ourPod.On("small"), theirPod.On("small"))

			theirBind, ourBind := s.Bindings(corev1.DefaultSchedulerName)[0], s.Bindings(ours)[0]
			assert.Equal(s, c.fitsLater, s.FitLater(theirBind, ourBind).Equal(freed))
			assert.Zero(s, s.FitLater(ourBind, theirBind))
		})
	}
}

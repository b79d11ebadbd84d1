package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

// Waiting bends no rule that the stock scheduler keeps.

const zone, host, diskDriver = corev1.LabelTopologyZone, corev1.LabelHostname, "ebs.csi.aws.com"

func TestAnAttachLimitThatComesWithTheDriverIsKept(t *testing.T) {
	s, ebs := newStory(t, cluster.Options{}), build.Agent("kube-system/ebs-csi-node").DaemonSet()
	s.create(ebs)
	s.run("agents: [{preset: ebs-csi}]")
	s.join(build.Node("new"), ebs)
	var pods []build.PodBuilder
	for i := range 6 {
		claim, volume := build.Disk(fmt.Sprint("data-", i), diskDriver, "")
		pods = append(pods, build.Pod(fmt.Sprint("db-", i)).Claim(claim.Name).Needs(ebs))
		s.create(volume, claim, pods[i])
	}
	s.waits("agent ebs-csi is warming", pods...)

	s.agentIs(build.Ready, "new", ebs)
	s.create(build.LimitedCSINode("new", diskDriver, 2))
	s.settlesAt(2, "new", "exceed max volume count", pods)
}

func TestAHostPortThatAnotherSchedulerTakesMeanwhileIsNotTakenTwice(t *testing.T) {
	s, cni := withCNI(t, "")
	s.join(build.Node("new"), cni)
	pod := build.Pod("ingress").HostPort(80).Needs(cni)
	s.create(pod)
	s.waits("agent cni is warming", pod)
	rival := build.Pod("rival").HostPort(80).Scheduler(corev1.DefaultSchedulerName)
	s.create(rival)
	s.isBound("new", rival)

	s.agentIs(build.Ready, "new", cni)
	s.waitsFor("didn't have free ports", pod)
	s.deletePod(rival)
	s.isBound("new", pod)
}

// raceForPort puts two pods with one host port on the node, and removes the loser at once.
func (s *story) raceForPort(port int32, node string) (winner build.PodBuilder) {
	s.Helper()
	winner, loser := build.Pod("winner").HostPort(port).On(node), build.Pod("loser").HostPort(port).On(node)
	s.create(winner, loser)
	require.NoError(s, s.Client.CoreV1().Pods(loser.Namespace).Delete(s.ctx, loser.Name, *metav1.NewDeleteOptions(0)))
	return winner
}

func TestAHostPortStaysTakenWhenTheLoserOfARaceForItLeaves(t *testing.T) {
	for name, c := range map[string]struct {
		args        string
		warmingNode bool
	}{
		"every node is ready": {},
		"a node is warming":   {warmingNode: true},
		"audit mode":          {args: "mode: Audit\n"},
	} {
		t.Run(name, func(t *testing.T) {
			s, cni := withCNI(t, c.args)
			s.joinReady(build.Node("node"), cni)
			if c.warmingNode {
				s.join(build.Node("warming"), cni)
			}
			winner := s.raceForPort(80, "node")

			pod := build.Pod("ingress").HostPort(80).Select(host, "node").Needs(cni)
			other := build.Pod("other-port").HostPort(443).Select(host, "node").Needs(cni)
			s.create(pod, other)
			s.waitsFor("didn't have free ports", pod)
			s.isBound("node", other)
			s.deletePod(winner)
			s.isBound("node", pod)
		})
	}
}

func TestAnUrgentPodPreemptsForAHostPortThatWasRacedFor(t *testing.T) {
	s, cni := withCNI(t, "")
	s.joinReady(build.Node("node"), cni)
	s.create(highPriority())
	winner := s.raceForPort(80, "node")

	urgent := build.Pod("urgent").HostPort(80).PriorityClass("high").Needs(cni)
	s.create(urgent)
	s.isBound("node", urgent)
	_, err := s.Client.CoreV1().Pods(winner.Namespace).Get(s.ctx, winner.Name, metav1.GetOptions{})
	assert.True(t, apierrors.IsNotFound(err), "the port's holder must have been evicted, but: %v", err)
}

func TestSpreadDoesNotCountPodsThatWait(t *testing.T) {
	const byDefault = `
      - name: PodTopologySpread
        args:
          defaultingType: List
          defaultConstraints: [{maxSkew: 1, topologyKey: ` + zone + `, whenUnsatisfiable: DoNotSchedule}]`
	for name, c := range map[string]struct {
		config string
		pod    build.PodBuilder
	}{
		"the pod's own":         {"", build.Pod("web").App("web").Spread(zone)},
		"the profile's default": {byDefault, build.Pod("web").App("web")},
	} {
		t.Run(name, func(t *testing.T) {
			s, cni := newStory(t, cluster.Options{}), cniDaemonSet()
			// Default constraints apply to the pods of a Service.
			s.create(cni, &corev1.Service{
				ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"},
				Spec:       corev1.ServiceSpec{Selector: c.pod.Labels, Ports: []corev1.ServicePort{{Port: 80}}},
			})
			s.start(cluster.SchedulerOptions{Config: cluster.ConfigWithArgs(cniArgs) + c.config})
			s.joinReady(build.Node("a").Zone("a"), cni)
			s.join(build.Node("b").Zone("b"), cni)
			pods := s.replicas(10, c.pod.Needs(cni))
			s.settlesAt(1, "a", "didn't match pod topology spread constraints", pods)

			s.agentIs(build.Ready, "b", cni)
			s.eventually(func(t *assert.CollectT) {
				assert.Equal(t, []int{5, 5}, []int{s.countOn(t, "a", pods), s.countOn(t, "b", pods)})
			})
		})
	}
}

func TestNoPodFollowsAHeldOneIntoItsZone(t *testing.T) {
	const secondProfile = `
  - schedulerName: second
    plugins: {multiPoint: {enabled: [{name: AgentReadiness}]}}
    pluginConfig: [{name: AgentReadiness, args: {agents: [{name: cni, daemonSets: [{namespace: kube-system, name: cni}]}]}}]`
	for _, profile := range []string{"daemongate", "second"} {
		t.Run("the follower is of profile "+profile, func(t *testing.T) {
			s, cni := newStory(t, cluster.Options{}), cniDaemonSet()
			s.create(cni)
			s.start(cluster.SchedulerOptions{Config: cluster.ConfigWithArgs(cniArgs) + secondProfile})
			s.joinReady(build.Node("small-a").Zone("a").CPU("1"), cni)
			s.join(build.Node("warming-a").Zone("a"), cni)
			db := build.Pod("db").App("db").CPU("2").Needs(cni)
			s.create(db)
			s.holds(1)
			client := build.Pod("client").Scheduler(profile).Near("db", zone).Needs(cni)
			s.create(client)
			s.waits("didn't match pod affinity rules", client)

			s.joinReady(build.Node("b").Zone("b"), cni)
			s.isBound("b", db, client)
		})
	}
}

func TestAPodThatShunsAHeldOneEndsThatHold(t *testing.T) {
	for _, scheduler := range []string{"daemongate", corev1.DefaultSchedulerName} {
		t.Run(scheduler, func(t *testing.T) {
			s, cni := withCNI(t, "")
			s.joinReady(build.Node("small").Zone("a").CPU("1"), cni)
			s.join(build.Node("warming").Zone("a"), cni)
			web := build.Pod("web").App("web").CPU("2").Needs(cni)
			s.create(web)
			s.holds(1)
			loner := build.Pod("loner").Scheduler(scheduler).Select(host, "small").Shun("web", zone)
			s.create(loner)
			s.isBound("small", loner)

			s.agentIs(build.Ready, "warming", cni)
			s.waitsFor("didn't satisfy existing pods anti-affinity rules", web)
			s.deletePod(loner)
			s.isBound("warming", web)
		})
	}
}

func TestAClaimForOnePodStaysTakenWhenItsNodeIsMadeAgain(t *testing.T) {
	s, cni := withCNI(t, "")
	s.joinReady(build.Node("remade"), cni)
	s.joinReady(build.Node("other"), cni)
	claim, volume := build.DiskForOnePod("data", diskDriver, "")
	first := build.Pod("first").Claim(claim.Name).Select(host, "remade").Needs(cni)
	s.create(volume, claim, build.CSINode("remade", diskDriver), build.CSINode("other", diskDriver), first)
	s.isBound("remade", first)

	// No cycle runs while the node is gone.
	require.NoError(t, s.Client.CoreV1().Nodes().Delete(s.ctx, "remade", metav1.DeleteOptions{}))
	s.create(build.Node("remade"))
	s.metricIs(`scheduler_event_handling_duration_seconds_count{event="NodeAdd"}`, 3)
	second := build.Pod("second").Claim(claim.Name).Select(host, "other").Needs(cni)
	s.create(second)
	s.waitsFor("ReadWriteOncePod", second)

	s.deletePod(first)
	s.isBound("other", second)
}

func TestAWaitingPodIsJudgedOnItsClaimAsItIsNow(t *testing.T) {
	deleteClaim := func(s *story) {
		claims := s.Client.CoreV1().PersistentVolumeClaims("default")
		// No controller runs that would remove the finalizer.
		require.NoError(s, cluster.Change(s.ctx, claims, "data", func(c *corev1.PersistentVolumeClaim) { c.Finalizers = nil }))
		require.NoError(s, claims.Delete(s.ctx, "data", metav1.DeleteOptions{}))
	}
	for name, c := range map[string]struct {
		change  func(*story)
		message string
	}{
		"deleted": {deleteClaim, `persistentvolumeclaim "data" not found`},
		"made again in another zone": {func(s *story) {
			deleteClaim(s)
			claim, volume := build.DiskForOnePod("data", diskDriver, "b")
			s.create(volume, claim)
		}, "didn't match PersistentVolume's node affinity"},
		"taken by another pod": {func(s *story) {
			rival := build.Pod("rival").Claim("data").Scheduler(corev1.DefaultSchedulerName)
			s.create(rival)
			s.isBound("new", rival)
		}, "ReadWriteOncePod"},
	} {
		t.Run(name, func(t *testing.T) {
			s, cni := withCNI(t, "")
			s.join(build.Node("new").Zone("a"), cni)
			claim, volume := build.DiskForOnePod("data", diskDriver, "a")
			db := build.Pod("db").Claim("data").Needs(cni)
			s.create(volume, claim, build.CSINode("new", diskDriver), db)
			s.waits("agent cni is warming", db)

			c.change(s)
			s.open("new", cni)
			s.waitsFor(c.message, db)
		})
	}
}

func TestAHeldPodThatIsResizedIsJudgedOnItsNewSize(t *testing.T) {
	s, cni := withCNI(t, "")
	s.join(build.Node("new"), cni)
	pod := build.Pod("web").CPU("1").Needs(cni)
	s.create(pod)
	s.holds(1)

	larger := build.PodBuilder{Pod: s.get(s, pod)}.CPU("8")
	larger.ResourceVersion = ""
	_, err := s.Client.CoreV1().Pods(pod.Namespace).UpdateResize(s.ctx, pod.Name, larger.Pod, metav1.UpdateOptions{})
	require.NoError(t, err)
	s.open("new", cni)
	s.waitsFor("Insufficient cpu", pod)
}

// open turns an agent Ready, and returns once a pod that waited for it is bound.
func (s *story) open(node string, agent *appsv1.DaemonSet) {
	s.Helper()
	witness := build.Pod("witness").CPU("0").Select(host, node).Needs(agent)
	s.create(witness)
	s.waits("agent "+agent.Name, witness)
	s.agentIs(build.Ready, node, agent)
	s.isBound(node, witness)
}

// settlesAt checks that so many of the pods are bound to the node, and that the others wait with the message.
func (s *story) settlesAt(bound int, node, message string, pods []build.PodBuilder) {
	s.Helper()
	s.eventually(func(t *assert.CollectT) {
		for _, pod := range pods {
			if got := s.get(t, pod); got.Spec.NodeName == "" {
				assert.Contains(t, messageOf(t, got), message)
			}
		}
		assert.Equal(t, bound, s.countOn(t, node, pods))
	})
}

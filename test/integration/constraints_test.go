package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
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

func TestSpreadDoesNotCountPodsThatWait(t *testing.T) {
	t.Parallel()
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

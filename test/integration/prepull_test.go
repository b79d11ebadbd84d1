package integration

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/daemongate/daemongate/internal/install/puller"
	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

const prepullOn = "prepull: {enabled: true}"

func withImage(pod build.PodBuilder, image string) build.PodBuilder {
	pod.Spec.Containers[0].Image = image
	return pod
}

func slowPulling(name string) build.NodeBuilder {
	return build.Node(name).With(func(n *corev1.Node) { n.Annotations = map[string]string{build.PullAnnotation: build.Manual} })
}

// pulls waits until the pullers are for exactly these images, by node.
func (s *story) pulls(want map[string][]string) (pullers []corev1.Pod) {
	s.Helper()
	s.eventually(func(t *assert.CollectT) {
		got := map[string][]string{}
		pullers = s.pods(t, puller.Name)
		for _, pod := range pullers {
			for _, c := range pod.Spec.Containers {
				got[pod.Spec.NodeName] = append(got[pod.Spec.NodeName], c.Image)
			}
		}
		assert.Len(t, got, len(want))
		for node, images := range want {
			assert.ElementsMatch(t, images, got[node], node)
		}
	})
	return pullers
}

// pullsOnlyForAWitness shows that the prepuller has passed over the other nodes: one that joins later gets a puller, and they have none.
func (s *story) pullsOnlyForAWitness(agents ...*appsv1.DaemonSet) {
	s.Helper()
	const name = "witness"
	pod := withImage(build.Pod(name), name).Select(corev1.LabelHostname, name).CPU("10m")
	s.join(slowPulling(name).CPU("10m").Label("pool", "gpu").Label("validate", "true"), agents...)
	s.create(pod)
	s.pulls(map[string][]string{name: {name}})
	s.deletePod(pod)
	s.kubectl("delete", "node", name)
	s.pulls(nil)
}

func imagesWere(outcome string) string {
	return `daemongate_prepull_images_total{outcome="` + outcome + `"}`
}

func TestANodePullsForItsPodsOnceItsAgentsHaveTheirImages(t *testing.T) {
	s := newStory(t, cluster.Options{})
	cilium, proxy := s.installAgent(build.Agent("kube-system/cilium")), s.installAgent(build.Agent("kube-system/kube-proxy"))
	s.installWith(prepullOn)
	held, parked := withImage(build.Pod("held"), "held:1").TolerateAll().Needs(cilium), withImage(build.Pod("parked"), "parked:1").HostPort(80).Needs(cilium)
	private := withImage(build.Pod("private"), "private:1").With(func(p *corev1.Pod) { p.Spec.ImagePullSecrets = []corev1.LocalObjectReference{{Name: "registry"}} })
	s.create(slowPulling("new").NotReady())
	s.agentIs(build.ImagePullBackOff, "new", cilium, proxy)
	s.create(withImage(build.Pod("huge"), "huge:1").CPU("100"), private, parked, held)
	s.waits("agent cilium", held, parked, private)
	s.holds(1)
	s.agentIs(build.ProbeFailing, "new", cilium)
	// The CNI may wait for kube-proxy.
	s.pullsOnlyForAWitness(cilium, proxy)
	s.agentIs(build.ProbeFailing, "new", proxy)
	pullers := s.pulls(map[string][]string{"new": {"held:1", "parked:1"}})
	s.changeStatus(&pullers[0], func(pod *corev1.Pod) {
		build.SetStatus(pod, build.ConfigError, pod.CreationTimestamp.Time)
		pod.Status.ContainerStatuses[1].State.Waiting.Reason = "ErrImagePull"
	})
	s.metricIs(imagesWere("pulled"), 1)
	s.metricIs(imagesWere("failed"), 1)
	s.pulls(nil)
	s.cliSays("status new", 0, "pull started: held:1, parked:1", "pull ended: held:1 pulled, parked:1 failed")

	require.NoError(t, s.SetNodeReady(s.ctx, "new", true))
	s.agentIs(build.Ready, "new", cilium)
	s.isBound("new", held, parked, private)
}

func TestAPullerGivesWayAndIsNeverLeftBehind(t *testing.T) {
	s := newStory(t, cluster.Options{})
	cilium, spegel := s.installAgent(build.Agent("kube-system/cilium")), s.installAgent(build.Agent("spegel/spegel").Select("pool", "mirrored"))
	standby := s.install(render(t, prepullOn+quickFailover))
	want := map[string][]string{}
	for _, pool := range []string{"small", "gone", "failed", "mirrored"} {
		node := slowPulling(pool).Label("pool", pool)
		node.Status.Allocatable[corev1.ResourcePods] = resource.MustParse("8")
		s.join(node, cilium)
		s.create(build.Pod(pool).Select("pool", pool).Needs(cilium))
		want[pool] = []string{"example.com/app"}
	}
	delete(want, "mirrored")
	s.pulls(want)
	s.agentIs(build.Ready, "mirrored", spegel)
	want["mirrored"] = want["small"]
	pullers := s.pulls(want)

	s.scheduler.Kill()
	s.scheduler = standby
	s.kubectl("delete", "node", "gone")
	for i, pod := range pullers {
		if pod.Spec.NodeName == "failed" || pod.Spec.NodeName == "mirrored" {
			s.changeStatus(&pullers[i], func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed })
		}
	}
	s.pulls(map[string][]string{"small": want["small"]})

	more := s.replicas(6, build.Pod("more").Select("pool", "small").Needs(cilium))
	s.pulls(nil)
	s.agentIs(build.Ready, "small", cilium)
	s.isBound("small", more...)
}

func TestNothingIsPulledAheadOfAnAgentThatWaitsForALabelAndARefusalIsReported(t *testing.T) {
	s := newStory(t, cluster.Options{})
	late := s.installAgent(build.Agent("gpu/validator").Select("validate", "true"))
	s.installWith(prepullOn + "\nargs: {agents: [{name: gpu, daemonSets: [{namespace: gpu}], nodeSelector: {matchLabels: {pool: gpu}}}]}")
	web := build.Pod("web").Needs(late)
	s.create(slowPulling("new").Label("pool", "gpu"), web)
	s.waits("does not select the node yet", web)
	s.pullsOnlyForAWitness(late)

	s.kubectl("delete", "rolebinding", "--all", "-n", puller.Name)
	s.rightRevoked = true
	s.changeNode("new", func(n *corev1.Node) { n.Labels["validate"] = "true" })
	s.agentIs(build.ProbeFailing, "new", late)
	s.hasEvent("PrepullRefused", "new", "forbidden")
	s.metricIs(imagesWere("refused"), 1)
	s.agentIs(build.Ready, "new", late)
	s.isBound("new", web)
}

func TestTheClusterHasAtMostTwoHundredPullers(t *testing.T) {
	const limit = 200
	s := newStoryAlone(t, cluster.Options{NoControllers: true, NoStockScheduler: true})
	s.installWith(prepullOn + "\nargs: {agents: [{name: tuned, readyWhen: {conditions: [{type: Tuned}]}}]}")
	for i := range limit + 10 {
		s.create(slowPulling(fmt.Sprint("node-", i)), build.Pod(fmt.Sprint("web-", i)).CPU("3"))
	}
	s.holds(limit + 10)
	s.metricIs("daemongate_prepull_pods", limit)

	// Only once a puller ends does another node get one.
	s.endsWaiting = true
	first := s.pods(t, puller.Name)
	require.Len(t, first, limit)
	s.changeStatus(&first[0], func(pod *corev1.Pod) { build.SetStatus(pod, build.ConfigError, time.Now()) })
	s.eventually(func(t *assert.CollectT) { assert.GreaterOrEqual(t, s.writes()["pods"], limit+2) })
	assert.Len(t, s.pods(t, puller.Name), limit)
	assert.Equal(t, limit+2, s.writes()["pods"], "one deletion, and one creation")
}

func TestTheRightToCreateAPullerIsGoodForThatShapeAlone(t *testing.T) {
	s := newStory(t, cluster.Options{NoStockScheduler: true})
	s.apply(render(t, prepullOn))
	config := rest.CopyConfig(s.Config)
	config.Impersonate.UserName = cluster.DaemongateUser
	client, err := kubernetes.NewForConfig(config)
	require.NoError(t, err)
	node := build.Node("n").With(func(n *corev1.Node) { n.UID = "1" }).Node
	try := func(change func(*corev1.Pod, *corev1.Container)) error {
		pod := puller.New(puller.Name, node, []string{"a", "b", "c", "d"})
		change(pod, &pod.Spec.Containers[3])
		_, err := client.CoreV1().Pods(pod.Namespace).Create(s.ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	}
	runnable := corev1.Container{Name: "other", Image: "a"}
	for name, change := range map[string]func(*corev1.Pod, *corev1.Container){
		"a user that can run":   func(_ *corev1.Pod, c *corev1.Container) { c.SecurityContext.RunAsUser = new(int64(1)) },
		"root allowed":          func(_ *corev1.Pod, c *corev1.Container) { c.SecurityContext.RunAsNonRoot = nil },
		"an optional ConfigMap": func(_ *corev1.Pod, c *corev1.Container) { c.EnvFrom[0].ConfigMapRef.Optional = new(true) },
		"privileged":            func(_ *corev1.Pod, c *corev1.Container) { c.SecurityContext.Privileged = new(true) },
		"a port":                func(_ *corev1.Pod, c *corev1.Container) { c.Ports = []corev1.ContainerPort{{ContainerPort: 80}} },
		"a limit": func(_ *corev1.Pod, c *corev1.Container) {
			c.Resources.Limits = node.Status.Allocatable.DeepCopy()
			delete(c.Resources.Limits, "pods")
		},
		"an init container": func(p *corev1.Pod, _ *corev1.Container) { p.Spec.InitContainers = []corev1.Container{runnable} },
		"a fifth container": func(p *corev1.Pod, c *corev1.Container) {
			p.Spec.Containers = append(p.Spec.Containers, *c)
			p.Spec.Containers[4].Name = "fifth"
		},
		"a token":               func(p *corev1.Pod, _ *corev1.Container) { p.Spec.AutomountServiceAccountToken = new(true) },
		"a volume":              func(p *corev1.Pod, _ *corev1.Container) { p.Spec.Volumes = []corev1.Volume{{Name: "v"}} },
		"the host's processes":  func(p *corev1.Pod, _ *corev1.Container) { p.Spec.HostPID = true },
		"a workload's priority": func(p *corev1.Pod, _ *corev1.Container) { p.Spec.PriorityClassName = "" },
		"no end":                func(p *corev1.Pod, _ *corev1.Container) { p.Spec.ActiveDeadlineSeconds = nil },
		"no label":              func(p *corev1.Pod, _ *corev1.Container) { p.Labels = nil },
		"no node":               func(p *corev1.Pod, _ *corev1.Container) { p.Spec.NodeName = "" },
	} {
		s.eventually(func(t *assert.CollectT) {
			assert.ErrorContains(t, try(change), "ValidatingAdmissionPolicy 'daemongate-prepull'", name)
		})
	}
	assert.NoError(t, try(func(*corev1.Pod, *corev1.Container) {}))
	assert.ErrorContains(t, try(func(p *corev1.Pod, _ *corev1.Container) { p.Namespace = "default" }), "cannot create resource")
	assert.ErrorContains(t, s.Create(s.ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: puller.Name, Name: "never-created"}}), "absence")
	s.create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: puller.Name, Name: "kube-root-ca.crt"}}, build.Pod("elsewhere"))
}

func TestARefusedDaemonSetDoesNotSteerWhatIsPulled(t *testing.T) {
	s := newStory(t, cluster.Options{})
	cilium := s.installAgent(build.Agent("kube-system/cilium"))
	s.create(build.NamespaceAt("baseline", "tenant"), withImage(build.Pod("tenant/driver"), "tenant:1").HostPath("/var/lib/kubelet/plugins_registry").DaemonSet())
	s.installWith(prepullOn)
	s.join(slowPulling("new"), cilium)
	s.create(withImage(build.Pod("web"), "web:1").Needs(cilium))
	s.pulls(map[string][]string{"new": {"web:1"}})
}

func TestAFailedRequestForAPullerIsReportedAndPutOff(t *testing.T) {
	s := newStory(t, cluster.Options{})
	cilium := s.installAgent(build.Agent("kube-system/cilium"))
	s.installWith(prepullOn)
	hook := failingWebhook("pullers", admissionv1.WebhookClientConfig{URL: new("https://127.0.0.1:1")})
	hook.Webhooks[0].NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: puller.Name}}
	s.create(hook)
	s.eventually(func(t *assert.CollectT) {
		_, err := s.Client.CoreV1().Pods(puller.Name).Create(s.ctx, puller.New(puller.Name, build.Node("n").With(func(n *corev1.Node) { n.UID = "1" }).Node, []string{"a"}), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		assert.ErrorContains(t, err, "failed calling webhook")
	})
	s.join(slowPulling("new"), cilium)
	s.create(build.Pod("web").Needs(cilium))
	s.logs(`verb="create" node="new" retryAfter="4s"`)
	s.metricIs(`daemongate_prepull_request_errors_total{verb="create"}`, 2)
	s.kubectl("delete", "validatingwebhookconfiguration", "pullers")
	s.pulls(map[string][]string{"new": {"example.com/app"}})
}

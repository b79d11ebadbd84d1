package integration

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

const leading = `leader_election_master_status{name="daemongate"}`

var workloadControllers = []string{"deployment-controller", "replicaset-controller"}

func (s *story) apply(objects manifests) {
	s.Helper()
	for _, object := range objects {
		s.create(object)
	}
}

// startReplica runs a binary as the Deployment would run its container.
func (s *story) startReplica(binary string, objects manifests) *cluster.Server {
	s.Helper()
	pod, configMap := find[appsv1.Deployment](s.T, objects).Spec.Template.Spec, find[corev1.ConfigMap](s.T, objects)
	container := pod.Containers[0]
	require.Equal(s, configMap.Name, pod.Volumes[0].ConfigMap.Name)
	dir, file := path.Split(strings.TrimPrefix(container.Args[0], "--config="))
	require.Equal(s, container.VolumeMounts[0].MountPath, path.Clean(dir))
	require.Contains(s, configMap.Data, file)

	replica := s.start(cluster.SchedulerOptions{Binary: binary, Config: configMap.Data[file], Flags: container.Args[1:], LeaderElect: true})
	for _, probe := range []*corev1.Probe{container.StartupProbe, container.LivenessProbe, container.ReadinessProbe} {
		_, err := replica.Get(s.ctx, probe.HTTPGet.Path)
		require.NoError(s, err)
	}
	return replica
}

// install applies manifests and runs two replicas. The leader is s.scheduler.
func (s *story) install(objects manifests) (standby *cluster.Server) {
	s.Helper()
	s.apply(objects)
	leader := s.startReplica("", objects)
	s.metricIs(leading, 1)
	standby, s.scheduler = s.startReplica("", objects), leader
	return standby
}

func TestTheStandbyTakesOverFromAKilledLeaderAndBindsNothingEarly(t *testing.T) {
	s := newStory(t, cluster.Options{})
	cilium := build.Agent("kube-system/cilium").DaemonSet()
	s.create(cilium)
	standby := s.install(shipped(t, "install.yaml"))
	s.join(build.Node("new"), cilium)
	pods := s.replicas(10, build.Pod("web").Needs(cilium))
	s.holds(10)

	s.scheduler.Kill()
	s.scheduler = standby
	s.holds(10)
	s.waits("agent cilium", pods...)
	s.agentIs(build.Ready, "new", cilium)
	s.isBound("new", pods...)

	served, err := s.Client.CoreV1().RESTClient().Get().AbsPath("/metrics").DoRaw(s.ctx)
	require.NoError(t, err)
	for _, flow := range []string{`"daemongate",priority_level="workload-high"`, `"daemongate-leader-election",priority_level="leader-election"`} {
		assert.True(t, strings.Contains(string(served), "apiserver_flowcontrol_dispatched_requests_total{flow_schema="+flow), "no request went through %s", flow) //nolint:testifylint // Contains would print megabytes.
	}
}

func TestTheLeaderAloneReportsAStuckNodeWithNoPodPending(t *testing.T) {
	s := newStory(t, cluster.Options{})
	cilium := build.Agent("kube-system/cilium").DaemonSet()
	s.create(cilium)
	standby := s.install(render(t, "args: {stuckAfter: 10s}"))
	s.create(build.Node("broken"))
	s.agentIs(build.ImagePullBackOff, "broken", cilium)

	s.metricIs(`daemongate_nodes{agent="cilium",state="stuck"}`, 1)
	s.hasEvent("AgentStuck", "broken", "ImagePullBackOff")
	metrics, err := standby.Get(s.ctx, "/metrics")
	require.NoError(t, err)
	assert.Empty(t, regexp.MustCompile(`daemongate_\w+`).FindAllString(string(metrics), -1))
	assert.NotContains(t, standby.Log(), "Agent is stuck")
}

func TestOurOwnPodsPassTheRestrictedProfileAndSpreadOverUnmanagedNodes(t *testing.T) {
	s := newStory(t, cluster.Options{Controllers: workloadControllers})
	s.create(build.Node("fixed-1"), build.Node("fixed-2"), build.Node("scaled").CPU("64").Label("karpenter.sh/nodepool", "default"))
	s.eventually(func(t *assert.CollectT) {
		nodes, err := s.Client.CoreV1().Nodes().List(s.ctx, metav1.ListOptions{})
		require.NoError(t, err)
		assert.False(t, slices.ContainsFunc(nodes.Items, func(n corev1.Node) bool { return len(n.Spec.Taints) > 0 }))
	})
	s.isBound("fixed-2", s.replicas(1, build.Pod("seen").CPU("0").Scheduler(corev1.DefaultSchedulerName).Select(corev1.LabelHostname, "fixed-2"))...)
	s.apply(shipped(t, "install.yaml"))

	s.eventually(func(t *assert.CollectT) {
		var nodes []string
		for _, pod := range s.pods(t, "daemongate-system") {
			nodes = append(nodes, pod.Spec.NodeName)
			assert.False(t, pod.Spec.HostNetwork)
		}
		assert.ElementsMatch(t, []string{"fixed-1", "fixed-1", "fixed-2", "fixed-2"}, nodes)
	})
	assert.ErrorContains(t, s.Create(s.ctx, build.Pod("daemongate-system/lax")), "restricted")
}

func TestOurRightsEndWhereTheyShould(t *testing.T) {
	s := newStory(t, cluster.Options{NoControllers: true, NoStockScheduler: true})
	s.apply(shipped(t, "install.yaml"))
	allowed := func(attributes authorizationv1.ResourceAttributes) bool {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: cluster.DaemongateUser, ResourceAttributes: &attributes}}
		review, err := s.Client.AuthorizationV1().SubjectAccessReviews().Create(s.ctx, review, metav1.CreateOptions{})
		require.NoError(t, err)
		return review.Status.Allowed
	}
	lease := authorizationv1.ResourceAttributes{Verb: "update", Group: "coordination.k8s.io", Resource: "leases", Namespace: "daemongate-system", Name: "daemongate"}
	s.eventually(func(t *assert.CollectT) {
		assert.True(t, allowed(lease) && allowed(authorizationv1.ResourceAttributes{Verb: "list", Resource: "nodes"}))
	})

	lease.Namespace, lease.Name = "kube-system", "kube-scheduler"
	assert.False(t, allowed(lease))
	for _, verb := range []string{"create", "update", "patch", "delete", "deletecollection"} {
		assert.False(t, allowed(authorizationv1.ResourceAttributes{Verb: verb, Resource: "nodes"}), verb)
		assert.False(t, allowed(authorizationv1.ResourceAttributes{Verb: verb, Resource: "nodes", Subresource: "status"}), verb)
	}
	for _, verb := range []string{"get", "list", "watch"} {
		assert.False(t, allowed(authorizationv1.ResourceAttributes{Verb: verb, Resource: "secrets", Namespace: "daemongate-system"}), verb)
	}
}

func TestViewersScrapersAndThePublisherOfTheStatusGetOnlyWhatTheyNeed(t *testing.T) {
	s := newStory(t, cluster.Options{NoControllers: true, NoStockScheduler: true})
	s.apply(render(t, "rbac: {viewers: [{kind: User, name: viewer}], metricsReaders: [{kind: User, name: scraper}]}"))
	for user, requests := range map[string]map[string]bool{
		"viewer": {
			"list pods --all-namespaces":       true,
			"get configmaps/daemongate-status": true,
			"get leases/daemongate":            true,
			"get configmaps/other":             false,
			"list configmaps":                  false,
			"get secrets":                      false,
			"delete pods":                      false,
		},
		"scraper":              {"get /metrics": true, "list pods": false},
		cluster.DaemongateUser: {"patch configmaps/daemongate-status": true, "patch configmaps/daemongate": false, "create configmaps": false},
	} {
		for request, allowed := range requests {
			args := append([]string{"--kubeconfig", s.Kubeconfig, "--namespace=daemongate-system", "--as", user, "auth", "can-i"}, strings.Fields(request)...)
			s.eventually(func(t *assert.CollectT) {
				output, code := execute(s.T, cluster.Kubectl, args...)
				assert.Equal(t, allowed, code == 0, "%s: %s: %s", user, request, output)
			})
		}
	}
}

func TestTheDashboardAndTheAlertsAskForWhatWeServe(t *testing.T) {
	s, cni := newStory(t, cluster.Options{}), cniDaemonSet()
	s.create(cni)
	s.install(render(t, "args: {agents: [{name: cni, daemonSets: [{namespace: kube-system}], failOpenAfter: 1h}]}"))
	pod := build.Pod("web").Needs()
	s.create(pod)
	s.join(build.Node("new"), cni)
	s.holds(1)
	s.create(build.Pod("ungated").Scheduler(corev1.DefaultSchedulerName).Needs())
	s.cliSays("open --agent cni --for 1h --reason test", 0)
	s.isBound("new", pod)
	s.agentIs(build.Ready, "new", cni)
	s.metricIs(`daemongate_overrides{agent="cni"}`, 1)
	s.metricIs(`daemongate_ungated_binds_total{agent="cni"}`, 1)
	s.metricIs(`daemongate_agent_startup_duration_seconds_count{agent="cni"}`, 1)
	served, err := s.scheduler.Metrics(s.ctx)
	require.NoError(t, err)

	queries := strings.ReplaceAll(readFile(t, "manifests", "chart", "files", "dashboard.json"), `\"`, `"`) + readFile(t, "manifests", "chart", "files", "alerts.yaml")
	selectors := regexp.MustCompile(`(?:by \(([^)]*)\) [(a-z]*)?\b((?:daemongate|scheduler|leader)_\w+)(?:\{(\w+)(=~?)"([^"]*)"\})?`).FindAllStringSubmatch(queries, -1)
	require.Greater(t, len(selectors), 15)
	for _, match := range selectors {
		by, name, label, value := match[1], match[2], match[3], match[5]
		if strings.HasPrefix(name, "daemongate_controller_") || value == "daemongate-controller" {
			// The controller's own stories ask for these.
			continue
		}
		wanted := []string{"^" + name + `(\{|$)`}
		if label != "" {
			wanted = append(wanted, fmt.Sprintf(`[{,]%s="(%s)"`, label, value))
		}
		for grouped := range strings.FieldsFuncSeq(by, func(r rune) bool { return r == ',' || r == ' ' }) {
			wanted = append(wanted, "[{,]"+grouped+"=")
		}
		assert.True(t, servesAll(served, wanted), "no series answers %s", match[0])
	}
}

func servesAll(served map[string]float64, patterns []string) bool {
	var compiled []*regexp.Regexp
	for _, pattern := range patterns {
		compiled = append(compiled, regexp.MustCompile(pattern))
	}
	for series := range served {
		if !slices.ContainsFunc(compiled, func(r *regexp.Regexp) bool { return !r.MatchString(series) }) {
			return true
		}
	}
	return false
}

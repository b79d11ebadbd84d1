//go:build conformance

package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

// conformance is Kubernetes' own [sig-scheduling] suite.
const conformance = "bin/tools/conformance"

// ruledOut has a part of each test's name that simulated kubelets rule out, and why.
var ruledOut = map[string]string{
	"with the async preemption": "it needs victims that take their grace period to stop, and a simulated kubelet ends a pod at once",
}

var conformanceControllers = append([]string{
	"serviceaccount-controller", "root-ca-certificate-publisher-controller", "namespace-controller", "replicationcontroller-controller",
	"garbage-collector-controller", "persistentvolume-binder-controller", "podgroup-protection-controller",
}, workloadControllers...)

// Each test gets a cluster of its own, since most need all of one.
func TestConformance(t *testing.T) {
	t.Parallel()
	specs := conformanceSpecs(t)
	require.NotEmpty(t, specs)
	for install, start := range map[string]func(*story){"second": startSecondScheduler, "only": startOnlyScheduler} {
		for _, spec := range specs {
			t.Run(install+strings.NewReplacer("[sig-scheduling]", "", ",", "").Replace(spec), func(t *testing.T) {
				for part, why := range ruledOut {
					if strings.Contains(spec, part) {
						t.Skip(why)
					}
				}
				options := cluster.Options{Controllers: conformanceControllers, NoStockScheduler: install == "only"}
				if strings.Contains(spec, "GenericWorkload") {
					options.APIServerArgs = withGangs
				}
				s := newStory(t, options)
				start(s)
				s.runSpec(spec)
			})
		}
	}
}

func conformanceSpecs(t *testing.T) (specs []string) {
	path := filepath.Join(t.TempDir(), "report.json")
	output, code := execute(t, conformance, "-ginkgo.dry-run", `-ginkgo.focus=\[sig-scheduling\]`, "-ginkgo.json-report="+path, "-provider=skeleton", "-kubeconfig="+os.DevNull)
	require.Zero(t, code, output)
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	var suites []struct {
		SpecReports []struct {
			ContainerHierarchyTexts []string
			LeafNodeText, State     string
		}
	}
	require.NoError(t, json.Unmarshal(data, &suites))
	for _, spec := range suites[0].SpecReports {
		if spec.State == "passed" && spec.LeafNodeText != "" {
			specs = append(specs, strings.Join(append(spec.ContainerHierarchyTexts, spec.LeafNodeText), " "))
		}
	}
	return specs
}

func startSecondScheduler(s *story) {
	objects := render(s.T, wholeCluster)
	// The stand-in for a replica would not pass the namespace's Pod Security level.
	s.create(build.Namespace("daemongate-system"))
	s.apply(slices.DeleteFunc(slices.Clone(objects), func(o *unstructured.Unstructured) bool {
		return o.GetKind() == "Namespace" && o.GetName() == "daemongate-system"
	}))
	s.startReplica(cluster.UnderTest(), objects.named("daemongate"))
	s.pretendReplica()
	s.routes("default", "daemongate")
}

func startOnlyScheduler(s *story) {
	require.NoError(s, s.Apply(s.ctx, "manifests/kubeadm/install.yaml"))
	_, err := s.StartOnlyScheduler(s.ctx, readFile(s.T, "manifests", "kubeadm", "daemongate.yaml"))
	require.NoError(s, err)
}

func (s *story) runSpec(spec string) {
	// The suite leaves pods Pending on purpose.
	s.endsWaiting = true
	cilium := build.Agent("kube-system/cilium").Annotate(build.ReadyAfterAnnotation, "0s").DaemonSet()
	s.create(cilium)
	for i := range 3 {
		node := build.Node(fmt.Sprint("node-", i)).Zone(fmt.Sprint("zone-", i))
		node.Status.Capacity[corev1.ResourceEphemeralStorage] = resource.MustParse("100Gi")
		node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: fmt.Sprint("192.0.2.", i+1)}}
		s.create(node)
		s.eventually(func(t *assert.CollectT) { assert.True(t, s.HasReadyPod(s.ctx, "cilium", node.Name)) })
	}
	output, code := execute(s.T, conformance, "-kubeconfig="+s.Kubeconfig, "-provider=skeleton", "-num-nodes=3", "-ginkgo.no-color", "-ginkgo.timeout=8m", "-ginkgo.focus="+regexp.QuoteMeta(spec)+"$")
	require.Zero(s, code, output[max(0, len(output)-4000):])
	require.Contains(s, output, "1 Passed", "the test has skipped itself")
}

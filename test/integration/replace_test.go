package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

// These stories play Karpenter's part themselves; karpenter_test.go has the real one.

const nodeClaimCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: nodeclaims.karpenter.sh}
spec:
  group: karpenter.sh
  scope: Cluster
  names: {kind: NodeClaim, plural: nodeclaims}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}`

var karpenterAPI = schema.GroupVersion{Group: "karpenter.sh", Version: "v1"}

func (s *story) parse(text string) manifests {
	s.Helper()
	objects, err := cluster.ParseManifests([]byte(text))
	require.NoError(s, err)
	return objects
}

func (s *story) karpenters(resource string) dynamic.ResourceInterface {
	return dynamic.NewForConfigOrDie(s.Config).Resource(karpenterAPI.WithResource(resource))
}

// withReplacing has one node on which the CNI works.
func withReplacing(t *testing.T, more string) (*story, *appsv1.DaemonSet, manifests) {
	s, cni := newStory(t, cluster.Options{}), cniDaemonSet()
	require.NoError(t, s.AddCRD(s.ctx, s.parse(nodeClaimCRD)[0]))
	objects := render(t, "karpenter: {replaceStuckNodes: true"+more+"}\nargs: {stuckAfter: 2s, agents: [{name: cni, daemonSets: [{namespace: kube-system}]}]}"+quickFailover)
	s.apply(objects)
	// No scheduler runs, so the pod waits for every node.
	s.create(cni, build.Node("fixed"), build.Pod("stranded"))
	s.agentIs(build.Ready, "fixed", cni)
	return s, cni, objects
}

// launch adds a NodeClaim and its node, both of one name.
func (s *story) launch(node build.NodeBuilder, pool, claimAnnotations string) {
	s.Helper()
	claim, err := s.karpenters("nodeclaims").Create(s.ctx, s.parse(fmt.Sprintf(
		"{apiVersion: karpenter.sh/v1, kind: NodeClaim, metadata: {name: %[1]s, annotations: {%s}}, status: {nodeName: %[1]s}}", node.Name, claimAnnotations))[0], metav1.CreateOptions{})
	require.NoError(s, err)
	node.OwnerReferences = []metav1.OwnerReference{{APIVersion: "karpenter.sh/v1", Kind: "NodeClaim", Name: node.Name, UID: claim.GetUID()}}
	s.create(node.Label("karpenter.sh/nodepool", pool))
}

func (s *story) claimsAre(want ...string) {
	s.Helper()
	s.eventually(func(t *assert.CollectT) {
		claims, err := s.karpenters("nodeclaims").List(s.ctx, metav1.ListOptions{})
		require.NoError(t, err)
		var names []string
		for _, claim := range claims.Items {
			names = append(names, claim.GetName())
		}
		assert.ElementsMatch(t, want, names)
	})
}

func (s *story) stays(node, because string) {
	s.Helper()
	s.eventually(func(t *assert.CollectT) {
		var notes []string
		for _, event := range s.events(t, "StuckNodeKept", node) {
			notes = append(notes, event.Note)
		}
		assert.Contains(t, strings.Join(notes, "\n"), because)
	})
}

func TestAStuckNodeStaysUnlessItIsNewEmptyAndUnprotected(t *testing.T) {
	s, cni, objects := withReplacing(t, "")
	const protected = "karpenter.sh/do-not-disrupt"
	s.create(build.Pod("web").On("serving"))
	s.launch(build.Node("serving"), "a", "")
	s.launch(build.Node("node-protected").With(func(n *corev1.Node) { n.Annotations = map[string]string{protected: "true"} }), "b", "")
	s.launch(build.Node("not-to-be-repaired").With(func(n *corev1.Node) { n.Annotations = map[string]string{"karpenter.sh/do-not-repair": "true"} }), "h", "")
	s.launch(build.Node("claim-protected"), "c", protected+`: "true"`)
	s.create(build.Node("no-claim").Label("karpenter.sh/nodepool", "d"))
	// The controller has only timestamps for this one.
	s.launch(build.Node("was-ready"), "e", "")
	s.agentIs(build.Ready, "was-ready", cni)
	time.Sleep(2 * time.Second)
	s.agentIs(build.CrashLoopBackOff, "was-ready", cni)
	s.addController(objects, "a", "fixed")
	s.launch(build.Node("seen-ready"), "f", "")
	s.agentIs(build.Ready, "seen-ready", cni)
	s.agentIs(build.CrashLoopBackOff, "seen-ready", cni)

	s.stays("serving", "its pod default/web has no ReplicaSet or StatefulSet")
	s.stays("node-protected", "it has the annotation "+protected)
	s.stays("not-to-be-repaired", "it has the annotation karpenter.sh/do-not-repair")
	s.stays("claim-protected", "its NodeClaim has the annotation "+protected)
	s.stays("no-claim", "no NodeClaim owns it")
	s.stays("was-ready", "agent cni has been ready there")
	s.stays("seen-ready", "agent cni has been ready there")
	s.cliSays("status --stuck", 1, "was-ready +has been ready +0 +no", "serving +never came up +1 +no")
	s.agentIs(build.CrashLoopBackOff, "fixed", cni)
	s.launch(build.Node("plain"), "g", "")
	s.stays("plain", "agent cni works on no other node")
	all := []string{"serving", "not-to-be-repaired", "node-protected", "claim-protected", "was-ready", "seen-ready"}
	s.claimsAre(append(all, "plain")...)

	s.agentIs(build.Ready, "fixed", cni)
	s.hasEvent("ReplacingStuckNode", "plain", "agent cni is stuck")
	s.claimsAre(all...)
}

func TestReplacingStopsWhenTheReplacementSticksEvenAfterAFailover(t *testing.T) {
	s, cni, objects := withReplacing(t, "")
	leader, standby := s.addController(objects, "a", "fixed"), s.addController(objects, "b", "fixed")
	s.launch(build.Node("first"), "default", "")
	s.launch(build.Node("second"), "default", "")
	s.hasEvent("ReplacingStuckNode", "first", "has never been ready")
	s.stays("second", "one at a time")
	s.kubectl("delete", "node", "first")
	leader.kill()

	s.launch(build.Node("replacement"), "default", "")
	s.stays("replacement", "joined after a replacement is stuck too")
	const halted = `daemongate_controller_replacing_halted{nodepool="default"}`
	s.serves(standby.process.Load(), halted, 1)
	s.claimsAre("second", "replacement")

	s.agentIs(build.Ready, "replacement", cni)
	s.claimsAre("replacement")
	s.eventually(func(t *assert.CollectT) {
		metrics, err := standby.process.Load().Metrics(s.ctx)
		require.NoError(t, err)
		assert.NotContains(t, metrics, halted)
	})
}

func TestADryRunOnlySaysWhatItWouldReplace(t *testing.T) {
	s, _, objects := withReplacing(t, ", dryRun: true")
	s.launch(build.Node("broken"), "default", "")
	s.addController(objects, "a", "fixed")
	s.hasEvent("WouldReplaceStuckNode", "broken", "agent cni is stuck")
	s.claimsAre("broken")
}

func TestPodsThatHaveLandedMakeWayOnlyForStrandedOnes(t *testing.T) {
	s, _, objects := withReplacing(t, "")
	s.deletePod(build.Pod("stranded"))
	landed := build.Pod("landed").App("web").On("broken").Annotate("daemongate.io/skip", "cni")
	landed.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web", UID: "web", Controller: new(true)}}
	s.create(landed, build.Pod("runs-in-the-pool").On("old"), build.Node("old").Label("karpenter.sh/nodepool", "default"))
	s.apply(s.parse("{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web, namespace: default}, spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}}"))
	s.launch(build.Node("broken"), "default", "")
	s.launch(build.Node("unneeded"), "other", "")
	s.addController(objects, "a", "fixed")
	s.stays("broken", "it runs 1 workload pod(s), and no pod is stranded for it")
	s.create(build.Pod("stranded").Select("karpenter.sh/nodepool", "default"))
	s.stays("broken", "PodDisruptionBudget default/web allows no eviction")
	s.kubectl("delete", "pdb", "web")
	s.hasEvent("ReplacingStuckNode", "broken", "agent cni is stuck")
	s.claimsAre("unneeded")
	assert.Empty(t, s.events(t, "StuckNodeKept", "unneeded"))
}

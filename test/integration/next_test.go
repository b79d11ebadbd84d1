//go:build next

package integration

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

func storyOn138(t *testing.T, flags ...string) *story {
	t.Helper()
	s := newStory(t, cluster.Options{APIServer: filepath.Join(cluster.Root(), "bin", "tools", "kube-apiserver-1.38"), APIServerArgs: flags})
	server, err := s.Client.Discovery().ServerVersion()
	require.NoError(t, err)
	require.Equal(t, "38", server.Minor)
	return s
}

func TestANativeGangIsGatedWholeOn138(t *testing.T) { gatesAGangWhole(storyOn138(t, withGangs...)) }

func TestAResizePreemptsAndSparesAHeldPodOn138(t *testing.T) {
	s, cni := storyOn138(t), cniDaemonSet()
	s.create(cni, highPriority())
	s.run(cniArgs)
	s.logs(`"InPlacePodVerticalScalingSchedulerPreemption"`)
	s.logs(`"DRAOptionalNodeOperations"`)
	s.join(build.Node("node").With(func(n *corev1.Node) {
		n.Status.DeclaredFeatures = []string{"InPlacePodVerticalScalingSchedulerPreemption"}
	}), cni)
	growing, victim := build.Pod("growing").CPU("1").PriorityClass("high").On("node"), build.Pod("victim").CPU("2").On("node")
	held := build.Pod("held").CPU("1").Needs(cni)
	s.create(growing, victim, held)
	s.holds(1)

	s.kubectl("patch", "pod", "growing", "--subresource=resize", `--patch={"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "4"}}}]}}`)
	s.kubectl("patch", "pod", "growing", "--subresource=status", `--patch={"status": {"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Deferred"}]}}`)
	s.eventually(func(t *assert.CollectT) {
		_, err := s.Client.CoreV1().Pods(victim.Namespace).Get(s.ctx, victim.Name, metav1.GetOptions{})
		assert.True(t, apierrors.IsNotFound(err))
	})
	s.waits("", held)
}

package plugin

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/test/build"
)

func TestANamespaceRequiresForAllItsPods(t *testing.T) {
	inWorld(t, setup{}, func(w *world) {
		cache, namespace := agent("cache"), build.Namespace("shop")
		namespace.Annotations = map[string]string{needs.RequiresAnnotation: "kube-system/cach"}
		w.add(cache, namespace)
		w.joinAndWait(build.Node("node"), build.ProbeFailing, cache)
		pod, elsewhere := build.Pod("shop/web").Needs(), build.Pod("web").Needs()
		w.add(pod, elsewhere)
		w.isBound("node", elsewhere)
		w.waits("of its namespace: there is no DaemonSet kube-system/cach", pod)
		edit(w, namespace, func(n *corev1.Namespace) { n.Annotations[needs.RequiresAnnotation] = "kube-system/cache" })
		w.waits("agent kube-system/cache is warming", pod)
		w.agentIs(build.Ready, "node", cache)
		w.isBound("node", pod)
	})
}

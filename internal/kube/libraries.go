//go:build !k8s134

package kube

import (
	"slices"

	"github.com/google/cel-go/common/types/ref"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/cel/common"
	"k8s.io/apiserver/pkg/cel/environment"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/controller/daemon"
	podsecuritypolicy "k8s.io/pod-security-admission/policy"
)

// CELEnvironment is the one that Kubernetes' own expressions run in.
func CELEnvironment() *environment.EnvSet {
	return environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion())
}

// CELValue converts an object to a CEL value with the fields of its JSON. Only the fields that are read are converted.
func CELValue(object runtime.Object) ref.Val { return common.SchemalessTypedToVal(object) }

// ShouldRun asks the DaemonSet controller whether it would start a pod on the
// node, and whether it would keep one that is there.
func ShouldRun(node *corev1.Node, ds *appsv1.DaemonSet) (start, keep bool) {
	tolerations := ds.Spec.Template.Spec.Tolerations
	if slices.ContainsFunc(tolerations, Compares) {
		// The controller's code honours Gt and Lt only if this program has their feature gate on, so drop the tolerated taints first.
		untainted := *node
		untainted.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(taint corev1.Taint) bool { return Tolerates(tolerations, &taint) })
		node = &untainted
	}
	return daemon.NodeShouldRunDaemonPod(klog.Background(), node, ds)
}

// Tolerates reports whether any of the tolerations covers the taint.
// Gt and Lt always count, since an API server admits them only where their feature gate is on.
func Tolerates(tolerations []corev1.Toleration, taint *corev1.Taint) bool {
	return corev1helpers.TolerationsTolerateTaint(klog.Background(), tolerations, taint, true)
}

// InPodGroup reports whether the pod is in one of Kubernetes' own gangs.
func InPodGroup(pod *corev1.Pod) bool { return pod.Spec.SchedulingGroup != nil }

// PodSecurityEvaluator returns the API server's checks for the Pod Security levels.
func PodSecurityEvaluator() (podsecuritypolicy.Evaluator, error) {
	return podsecuritypolicy.NewEvaluator(podsecuritypolicy.DefaultChecks(), nil)
}

// DeclaredFeatures returns what the node's kubelet says that it can do.
func DeclaredFeatures(node *corev1.Node) []string { return node.Status.DeclaredFeatures }

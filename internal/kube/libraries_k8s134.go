//go:build k8s134

package kube

import (
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/cel/environment"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/kubernetes/pkg/controller/daemon"
	podsecuritypolicy "k8s.io/pod-security-admission/policy"
)

// CELEnvironment is the one that Kubernetes' own expressions run in.
func CELEnvironment() *environment.EnvSet {
	const strictCost = true
	return environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion(), strictCost)
}

// CELValue converts an object to a CEL value with the fields of its JSON.
func CELValue(object runtime.Object) ref.Val {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return types.WrapErr(err)
	}
	return types.DefaultTypeAdapter.NativeToValue(fields)
}

// ShouldRun asks the DaemonSet controller whether it would start a pod on the
// node, and whether it would keep one that is there.
func ShouldRun(node *corev1.Node, ds *appsv1.DaemonSet) (start, keep bool) {
	return daemon.NodeShouldRunDaemonPod(node, ds)
}

// Tolerates reports whether any of the tolerations covers the taint.
func Tolerates(tolerations []corev1.Toleration, taint *corev1.Taint) bool {
	return corev1helpers.TolerationsTolerateTaint(tolerations, taint)
}

// InPodGroup is false: Kubernetes 1.34 has no gangs of its own.
func InPodGroup(*corev1.Pod) bool { return false }

// PodSecurityEvaluator returns the API server's checks for the Pod Security levels.
func PodSecurityEvaluator() (podsecuritypolicy.Evaluator, error) {
	return podsecuritypolicy.NewEvaluator(podsecuritypolicy.DefaultChecks())
}

// DeclaredFeatures is empty: nodes declare none in Kubernetes 1.34.
func DeclaredFeatures(*corev1.Node) []string { return nil }

package policy

import (
	"slices"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	podsecurity "k8s.io/pod-security-admission/api"
	podsecuritypolicy "k8s.io/pod-security-admission/policy"

	"github.com/daemongate/daemongate/internal/kube"
)

// Standing is how far a DaemonSet is trusted. Any tenant can create one, so its template alone proves nothing.
type Standing uint8

const (
	// Refused is a DaemonSet whose pods the API server rejects. It is ignored.
	Refused Standing = iota
	// Ordinary is a DaemonSet that could be any tenant's. A starting node briefly keeps room for its pod.
	Ordinary
	// Trusted is a DaemonSet in kube-system or with host access. It may be detected as an agent.
	Trusted
)

// Evidence is what the cluster shows of a DaemonSet, besides the DaemonSet itself.
type Evidence struct {
	NamespaceLabels map[string]string
	// Pods counts its pods, and HostPods those of them with host access.
	Pods, HostPods int
	// Overdue says that a pod has been due on some node for long enough to have been created.
	Overdue bool
}

// Admitted reports whether an existing pod proves that the API server admits the DaemonSet's pods. A tenant can give any pod an owner,
// or change the template later. So outside kube-system, a template with host access needs a pod with host access as proof.
func (e Evidence) Admitted(ds *appsv1.DaemonSet) bool {
	return e.HostPods > 0 || (e.Pods > 0 && (ds.Namespace == metav1.NamespaceSystem || !HasHostAccess(&ds.Spec.Template.Spec)))
}

// StandingOf decides how far to trust a DaemonSet that the operator has not listed. Detection, reserved room and prepull all use it.
func StandingOf(ds *appsv1.DaemonSet, e Evidence) Standing {
	switch {
	case !e.Admitted(ds) && (e.Overdue || failsPodSecurity(&ds.Spec.Template, e.NamespaceLabels)):
		return Refused
	case ds.Namespace == metav1.NamespaceSystem || HasHostAccess(&ds.Spec.Template.Spec):
		return Trusted
	}
	return Ordinary
}

// HasHostAccess reports whether a pod has a hostPath, a host port or the host's network. Baseline Pod Security forbids each.
func HasHostAccess(spec *corev1.PodSpec) bool {
	hasHostPort := func(c corev1.Container) bool {
		return slices.ContainsFunc(c.Ports, func(port corev1.ContainerPort) bool { return port.HostPort != 0 })
	}
	return spec.HostNetwork || slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool { return v.HostPath != nil }) ||
		slices.ContainsFunc(spec.Containers, hasHostPort) || slices.ContainsFunc(spec.InitContainers, hasHostPort)
}

var podSecurity = sync.OnceValue(func() podsecuritypolicy.Evaluator {
	evaluator, err := kube.PodSecurityEvaluator()
	utilruntime.Must(err)
	return evaluator
})

func failsPodSecurity(template *corev1.PodTemplateSpec, namespaceLabels map[string]string) bool {
	// The cluster's own default level is not visible. A refusal under it shows as an overdue pod.
	unlabelled := podsecurity.LevelVersion{Level: podsecurity.LevelPrivileged, Version: podsecurity.LatestVersion()}
	// A malformed label counts as restricted, here as in the API server.
	levels, _ := podsecurity.PolicyToEvaluate(namespaceLabels, podsecurity.Policy{Enforce: unlabelled})
	return !podsecuritypolicy.AggregateCheckResults(podSecurity().EvaluatePod(levels.Enforce, &template.ObjectMeta, &template.Spec)).Allowed
}

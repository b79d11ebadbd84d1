package preflight

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/daemongate/daemongate/internal/kube"
)

// Engine is what a cluster can route pods with.
type Engine string

// The engines, spelt as in the chart's routing.engine.
const (
	NoEngine        Engine = ""
	AdmissionPolicy Engine = "MutatingAdmissionPolicy"
	Kyverno         Engine = "Kyverno"
)

// findEngine returns the best engine whose API the cluster serves.
func findEngine(ctx context.Context, client kubernetes.Interface) (Engine, error) {
	for _, api := range []struct {
		groupVersion, resource string
		engine                 Engine
	}{
		{"admissionregistration.k8s.io/v1", "mutatingadmissionpolicies", AdmissionPolicy},
		{"admissionregistration.k8s.io/v1beta1", "mutatingadmissionpolicies", AdmissionPolicy},
		{"policies.kyverno.io/v1", "mutatingpolicies", Kyverno},
	} {
		served, err := kube.GetJSON[metav1.APIResourceList](ctx, client, "/apis/"+api.groupVersion)
		if err != nil {
			return NoEngine, err
		}
		if served != nil && slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == api.resource }) {
			return api.engine, nil
		}
	}
	return NoEngine, nil
}

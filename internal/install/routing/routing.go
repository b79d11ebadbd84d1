// Package routing tells which scheduler a new pod would get, from the admission policies that the chart has installed.
package routing

import (
	"cmp"
	"context"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/needs"
)

// The names are those in the chart's templates.
const (
	mainPolicy, waitPolicy = "daemongate-routing", "daemongate-routing-wait"
	whileReady             = "a-replica-is-ready"
	wholeCluster           = "is-not-daemongate"
	bootstrapVariable      = "agentsDependOnIt"
)

// EnabledLabel puts a namespace into routing, or with "false" takes a namespace or a pod out.
const EnabledLabel = "daemongate.io/enabled"

// Rules are the installed policies. They are not safe for concurrent use.
type Rules struct{ policies []*rule }

type rule struct {
	Scope
	fallsBack bool
	// bootstrap selects the pods that the policy marks as ones that agents depend on. It may be nil.
	bootstrap *Scope
}

type policyObject struct {
	Spec struct {
		MatchConstraints           Scope
		MatchConditions, Variables []admissionv1.MatchCondition
	}
}

// Load reads the installed routing policies, whether they are Kubernetes' own or Kyverno's.
func Load(ctx context.Context, client kubernetes.Interface) (*Rules, error) {
	const native = "/apis/admissionregistration.k8s.io/"
	r := &Rules{}
	for _, api := range []struct{ policies, bindings string }{
		{native + "v1/mutatingadmissionpolicies/", native + "v1/mutatingadmissionpolicybindings/"},
		{native + "v1beta1/mutatingadmissionpolicies/", native + "v1beta1/mutatingadmissionpolicybindings/"},
		{"/apis/policies.kyverno.io/v1/mutatingpolicies/", ""},
	} {
		for _, name := range []string{mainPolicy, waitPolicy} {
			object, err := kube.GetJSON[policyObject](ctx, client, api.policies+name)
			inForce := object != nil
			if inForce && api.bindings != "" {
				var binding *struct{}
				binding, err = kube.GetJSON[struct{}](ctx, client, api.bindings+name)
				inForce = binding != nil
			}
			if err != nil {
				return nil, err
			}
			if inForce {
				r.add(object)
			}
		}
		if len(r.policies) > 0 {
			break
		}
	}
	return r, nil
}

func (r *Rules) add(object *policyObject) {
	policy, all := &rule{Scope: object.Spec.MatchConstraints}, len(object.Spec.MatchConditions)
	policy.MatchConditions = slices.DeleteFunc(object.Spec.MatchConditions, func(c admissionv1.MatchCondition) bool { return c.Name == whileReady })
	policy.fallsBack = len(policy.MatchConditions) < all
	if i := slices.IndexFunc(object.Spec.Variables, func(v admissionv1.MatchCondition) bool { return v.Name == bootstrapVariable }); i >= 0 {
		policy.bootstrap = &Scope{MatchConditions: object.Spec.Variables[i : i+1]}
	}
	r.policies = append(r.policies, policy)
}

// MarksBootstrap reports whether such a pod would be routed, and marked as one that agents depend on.
func (r *Rules) MarksBootstrap(pod *corev1.Pod, namespace *corev1.Namespace) bool {
	_, hasOwn := pod.Annotations[needs.BootstrapAnnotation]
	return !hasOwn && slices.ContainsFunc(r.policies, func(policy *rule) bool {
		if routed, _ := policy.Has(pod, namespace); !routed || policy.bootstrap == nil {
			return false
		}
		marked, err := policy.bootstrap.Has(pod, namespace)
		return marked || err != nil
	})
}

// SchedulerOf returns the scheduler that a new pod like this would get with daemongate up.
// fallsBack says that it would get the default scheduler with daemongate down. A policy that cannot be evaluated routes nothing.
func (r *Rules) SchedulerOf(pod *corev1.Pod, namespace *corev1.Namespace) (name string, fallsBack bool) {
	name = cmp.Or(pod.Spec.SchedulerName, corev1.DefaultSchedulerName)
	for _, policy := range r.policies {
		if routed, _ := policy.Has(pod, namespace); routed {
			name, fallsBack = config.SchedulerName, policy.fallsBack
			if !fallsBack {
				break
			}
		}
	}
	return name, fallsBack
}

// IsEmpty reports whether no policy is installed.
func (r *Rules) IsEmpty() bool { return len(r.policies) == 0 }

// FallsBack reports whether pods are routed only while a replica is Ready.
func (r *Rules) FallsBack() bool { return !r.IsEmpty() && r.policies[0].fallsBack }

// IsWholeCluster reports whether routing.wholeCluster is set.
func (r *Rules) IsWholeCluster() bool {
	return !r.IsEmpty() && slices.ContainsFunc(r.policies[0].MatchConditions, func(c admissionv1.MatchCondition) bool { return c.Name == wholeCluster })
}

// String says what is routed.
func (r *Rules) String() string {
	if r.IsEmpty() {
		return "nothing"
	}
	policy, text := r.policies[0], "every namespace"
	if r.IsWholeCluster() {
		text = "the whole cluster"
	}
	var excluded string
	for _, term := range cmp.Or(policy.NamespaceSelector, &metav1.LabelSelector{}).MatchExpressions {
		if term.Operator == metav1.LabelSelectorOpIn {
			text = "namespaces labelled " + term.Key + "=" + strings.Join(term.Values, ",")
		} else if term.Key == corev1.LabelMetadataName {
			excluded = ", except " + strings.Join(term.Values, ", ")
		}
	}
	text += excluded
	if policy.fallsBack {
		text += ", while a replica is Ready"
	}
	return text
}

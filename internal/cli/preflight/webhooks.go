package preflight

import (
	"context"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/daemongate/daemongate/internal/cli/workloads"
	"github.com/daemongate/daemongate/internal/install/routing"
	"github.com/daemongate/daemongate/internal/kube"
)

// webhook has the fields that mutating and validating webhooks share.
type webhook struct {
	routing.Scope
	Name          string
	ClientConfig  admissionv1.WebhookClientConfig
	Rules         []admissionv1.RuleWithOperations
	FailurePolicy admissionv1.FailurePolicyType
}

func (w *webhook) canRefuse(pod *corev1.Pod, namespace *corev1.Namespace) bool {
	has := func(list []string, values ...string) bool {
		return slices.ContainsFunc(list, func(item string) bool { return item == "*" || slices.Contains(values, item) })
	}
	onPods := slices.ContainsFunc(w.Rules, func(r admissionv1.RuleWithOperations) bool {
		return has(r.APIGroups, "") && has(r.Resources, "pods", "*/*") && (slices.Contains(r.Operations, admissionv1.Create) || slices.Contains(r.Operations, admissionv1.OperationAll))
	})
	if !onPods || w.FailurePolicy != admissionv1.Fail || w.ClientConfig.Service == nil {
		return false
	}
	inScope, err := w.Has(pod, namespace)
	return inScope || err != nil
}

// checkWebhooks finds deadlocks: webhooks that daemongate's own pods must pass, and whose pods only daemongate would place.
func (c *checker) checkWebhooks(ctx context.Context) error {
	if c.Config.IsOnlyScheduler() {
		// A static pod passes no webhook.
		return nil
	}
	own := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Labels: map[string]string{"app.kubernetes.io/name": "daemongate"}}}
	if i := slices.IndexFunc(c.workloads, func(w *workload) bool {
		return w.Ref == workloads.Ref{Namespace: c.Namespace, Kind: "Deployment", Name: "daemongate"}
	}); i >= 0 {
		own = c.workloads[i].next
	}
	for _, kind := range []string{"mutatingwebhookconfigurations", "validatingwebhookconfigurations"} {
		all, err := kube.ListJSON[struct{ Webhooks []*webhook }](ctx, c.Client, "/apis/admissionregistration.k8s.io/v1/"+kind)
		if err != nil {
			return err
		}
		for _, configuration := range all {
			for _, hook := range configuration.Webhooks {
				if !hook.canRefuse(own, c.namespace(c.Namespace)) {
					continue
				}
				if err := c.checkBackend(ctx, hook); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (c *checker) checkBackend(ctx context.Context, hook *webhook) error {
	service, err := c.Client.CoreV1().Services(hook.ClientConfig.Service.Namespace).Get(ctx, hook.ClientConfig.Service.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	for _, w := range c.workloads {
		serves := w.Namespace == service.Namespace && len(service.Spec.Selector) > 0 && labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(w.next.Labels))
		if scheduler, fallsBack := c.routing.SchedulerOf(w.next, c.namespace(w.Namespace)); serves && !fallsBack && c.policyOf(scheduler) != nil {
			c.find("WebhookDeadlock", hook.Name,
				fmt.Sprintf("It fails closed on daemongate's own pods, and only daemongate places those of %s. If both are down, neither comes back.", w),
				fmt.Sprintf("Leave namespace %s out of the webhook's namespaceSelector.", c.Namespace))
			break
		}
	}
	return nil
}

package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/pkg/audit"
)

func (a *app) explainCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "explain POD",
		Short: "Show which agents a pod needs, and what blocks it where",
		Long:  "Show which agents a pod needs and by which rule, what blocks it where, and what to do next.",
		Example: `  # Why is this pod Pending?
  kubectl daemongate explain web-0 -n shop

  # What would it need under another configuration?
  kubectl daemongate explain web-0 -n shop --config next.yaml`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeNames("pods"),
		RunE: func(cmd *cobra.Command, args []string) error {
			r, err := a.explain(cmd.Context(), strings.TrimPrefix(strings.TrimPrefix(args[0], "pod/"), "pods/"))
			if err != nil {
				return err
			}
			if r.checkedNothing {
				return cmp.Or(a.print(r), errSeesNoAgent)
			}
			return a.conclude(r, r.Reason.isFinding())
		},
	}
}

func (a *app) explain(ctx context.Context, name string) (*explainReport, error) {
	src, err := a.open(ctx)
	if err != nil {
		return nil, err
	}
	pod, err := a.client.CoreV1().Pods(a.namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("there is no pod %q in namespace %q; name its namespace with -n", name, a.namespace)
	} else if err != nil {
		return nil, err
	}
	cluster, err := a.inspect(ctx, src, pod.Spec.SchedulerName)
	if err != nil {
		return nil, err
	}
	q, auditor := a.newInquiry(src, cluster, pod), a.newAuditor(src, cluster.Survey)
	if audit.IsRunning(pod) && !q.needs.None() {
		// The pod's neighbours are evidence too.
		if err := auditor.read(ctx, pod.Namespace); err != nil {
			return nil, err
		}
	}
	if err := a.finish(ctx, src, cluster); err != nil {
		return nil, err
	}
	q.missed = auditor.judgeAll(ctx).missedBy(pod)

	r := &explainReport{
		origin: src.originWith(cluster.Survey), verdictSource: cluster.verdictSource(), Namespace: pod.Namespace, Pod: pod.Name, Node: pod.Spec.NodeName,
		SchedulerName: pod.Spec.SchedulerName, SchedulerMessage: q.message, Needs: []need{}, Missed: q.missed,
	}
	decisions, _ := cluster.Resolver.Explain(pod, cluster.Tracker.Installed().Without(cluster.Hidden()))
	for _, d := range decisions {
		r.Needs = append(r.Needs, need{d.Name, d.Needed, d.Rule})
	}
	r.answer = q.answer()
	r.Blockers, r.StartupTaints = q.blockers, q.startupTaints
	r.checkedNothing = r.Reason == bound && pod.Status.Phase != corev1.PodSucceeded && seesNoAgent(cluster.Survey)
	return r, nil
}

// Package explain is the command that says which agents a pod needs, and what blocks it where.
package explain

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/internal/cli/audit"
	"github.com/daemongate/daemongate/internal/cli/inquiry"
	"github.com/daemongate/daemongate/internal/cli/session"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/starttime"
)

// NewCommand returns the command explain.
func NewCommand(sess *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:   "explain (POD | KIND/NAME)",
		Short: "Show which agents a pod needs, and what blocks it where",
		Long:  "Show which agents a pod needs and by which rule, what blocks it where, and what to do next.\nOf a Deployment, StatefulSet, DaemonSet, ReplicaSet or Job it takes a Pending pod first.",
		Example: `  # Why is this pod Pending?
  kubectl daemongate explain web-0 -n shop

  # What would it need under another configuration?
  kubectl daemongate explain web-0 -n shop --config next.yaml`,
		Args:              session.Takes(1, 1),
		ValidArgsFunction: sess.CompleteNames("pods"),
		RunE: func(cmd *cobra.Command, args []string) error {
			r, err := explain(cmd.Context(), sess, args[0])
			if err != nil {
				return err
			}
			if r.checkedNothing {
				return cmp.Or(sess.Print(r), session.ErrSeesNoAgent)
			}
			return sess.Conclude(r, r.Reason.IsFinding())
		},
	}
}

func explain(ctx context.Context, sess *session.Session, name string) (*report, error) {
	src, err := sess.Open(ctx)
	if err != nil {
		return nil, err
	}
	subject, err := findSubject(ctx, sess, name)
	if err != nil {
		return nil, err
	}
	pod := subject.pod
	cluster, err := inquiry.Inspect(ctx, sess, src, pod.Spec.SchedulerName)
	if err != nil {
		return nil, err
	}
	q, auditor := inquiry.New(sess, src, cluster, pod), audit.NewAuditor(sess, src, cluster.Survey)
	if starttime.IsRunning(pod) && !q.Needs.None() {
		// Read the whole namespace: the time at which daemongate bound another pod to the node shows that an agent was ready then.
		if err := auditor.Read(ctx, pod.Namespace); err != nil {
			return nil, err
		}
	}
	if err := cluster.Finish(ctx, sess, src); err != nil {
		return nil, err
	}
	q.Missed = auditor.MissedBy(ctx, pod)

	r := &report{
		Origin: src.OriginWith(cluster.Survey), VerdictSource: cluster.Source(), Namespace: pod.Namespace, Pod: pod.Name, Node: pod.Spec.NodeName,
		SchedulerName: pod.Spec.SchedulerName, SchedulerMessage: q.Message, Needs: []need{}, Missed: q.Missed, subject: subject,
	}
	decisions, _ := cluster.Resolver.Explain(pod, cluster.Tracker.Installed().Without(cluster.Hidden()))
	for _, d := range decisions {
		r.Needs = append(r.Needs, need{d.Name, d.Needed, d.Rule})
	}
	r.Warnings = append(r.Warnings, needs.UnknownAnnotations(pod)...)
	if subject.isTemplate() {
		r.Answer, r.Blockers = inquiry.Answer{Reason: inquiry.NotAgents, Summary: "has no pod. These are its template's needs, without what admission would add"}, q.Blockers
		if q.Fault != nil && cluster.CanRead("daemonsets") {
			r.Answer = inquiry.Answer{Reason: inquiry.BadAnnotation, Summary: "has no pod, and one would wait because of its " + q.Fault.Error(), Next: "Correct the annotation."}
		}
		return r, nil
	}
	r.Answer = q.Answer()
	r.Blockers, r.StartupTaints = q.Blockers, q.StartupTaints
	r.checkedNothing = r.Reason == inquiry.Bound && pod.Status.Phase != corev1.PodSucceeded && cluster.SeesNoAgent()
	return r, nil
}

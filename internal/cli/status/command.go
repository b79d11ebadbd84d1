// Package status is the command that shows whether daemongate runs, and which nodes and pods wait for which agent.
package status

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/internal/cli/inquiry"
	"github.com/daemongate/daemongate/internal/cli/session"
	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/install/routing"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/taints"
)

type options struct {
	node                      string
	stuck, replaceable, watch bool
	wait                      time.Duration
}

// NewCommand returns the command status.
func NewCommand(sess *session.Session) *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "status [NODE]",
		Short: "Show whether daemongate runs, and which nodes and pods wait for which agent",
		Long: `Show whether daemongate runs, and which nodes and pods wait for which agent, since when, and why.
A finding is daemongate being down, pods falling back to the default scheduler, a stuck node, a missing agent,
an invalid override, or a wait that time alone will not end.`,
		Example: `  # Each agent, and the nodes that wait for one
  kubectl daemongate status

  # How one node started up
  kubectl daemongate status node-1

  # The stuck nodes that never came up, and serve no pod
  kubectl daemongate status --replaceable -o name`,
		Args:              session.Takes(0, 1),
		ValidArgsFunction: sess.CompleteNames("nodes"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				o.node = strings.TrimPrefix(args[0], "node/")
			}
			o.stuck = o.stuck || o.replaceable
			switch {
			case o.watch:
				return watchStatus(cmd.Context(), sess, o)
			case o.wait > 0:
				return awaitStatus(cmd.Context(), sess, o)
			}
			r, err := status(cmd.Context(), sess, o)
			if err != nil {
				return err
			}
			return sess.Conclude(r, r.hasFindings())
		},
	}
	cmd.Flags().BoolVar(&o.stuck, "stuck", false, "List stuck nodes only")
	cmd.Flags().BoolVar(&o.replaceable, "replaceable", false, "List only the stuck nodes that could be replaced without harm")
	cmd.Flags().BoolVarP(&o.watch, "watch", "w", false, "Print again whenever something changes")
	cmd.Flags().DurationVar(&o.wait, "wait", 0, "Wait this long for the agents to be ready, and exit with 1 only if one is not")
	cmd.MarkFlagsMutuallyExclusive("watch", "wait")
	return cmd
}

func status(ctx context.Context, sess *session.Session, o options) (*report, error) {
	src, err := sess.Open(ctx)
	if err != nil {
		return nil, err
	}
	cluster, err := inquiry.Inspect(ctx, sess, src, src.Main())
	switch {
	case err != nil:
		return nil, err
	case !cluster.CanRead("nodes"):
		return nil, errors.New("you may not list nodes; ask your administrator for that right, or use explain and audit, which work without it")
	case o.node != "" && cluster.Nodes[o.node] == nil:
		return nil, fmt.Errorf("there is no node %q; see kubectl get nodes", o.node)
	}
	pending := pendingPods{}
	if err := cluster.Pods(ctx, metav1.NamespaceAll, true, func(pod *corev1.Pod) {
		if its, gated := src.Profile(pod.Spec.SchedulerName); gated && its.Digest == cluster.Policy.Digest && pod.DeletionTimestamp == nil {
			pending.add(inquiry.New(sess, src, cluster, pod))
		}
	}); err != nil {
		return nil, err
	}
	if err := cluster.Finish(ctx, sess, src); err != nil {
		return nil, err
	}
	if cluster.SeesNoAgent() {
		return nil, session.ErrSeesNoAgent
	}
	r := &report{
		VerdictSource: cluster.Source(), Scheduler: describeScheduler(ctx, sess, src, cluster, pending.count()),
		Agents: summarize(cluster), Nodes: []nodeStatus{}, Waiting: pending.explain(o), options: o, idle: cluster.WaitedForLease, namesOnly: sess.Format == "name",
	}
	r.addNodes(cluster, pending, o)
	r.addOverrides(cluster.Overrides)
	if o.node != "" {
		r.timeline = timelineOf(ctx, sess, cluster, cluster.Nodes[o.node])
	}
	if err := r.judgeStuckNodes(ctx, cluster); err != nil {
		return nil, err
	}
	if o.replaceable {
		r.Nodes = slices.DeleteFunc(r.Nodes, func(n nodeStatus) bool { return n.Stuck == nil || !n.Stuck.Replaceable })
	}
	r.addPlaceholders(ctx, sess, src)
	r.Origin = src.OriginWith(cluster.Survey)
	return r, nil
}

func describeScheduler(ctx context.Context, sess *session.Session, src *session.Source, cluster *inquiry.Inspection, pending int) schedulerStatus {
	s := schedulerStatus{
		Installed: src.IsInstalled(), State: cluster.Leader.State, Namespace: cluster.Leader.Namespace, Leader: cluster.Leader.Identity,
		Mode: config.Enforce, Routed: "unknown", PendingPods: pending,
	}
	audits := cluster.Policy.Audit
	if cluster.Leader.View != nil {
		// The ConfigMap is ahead of the leader until a rollout has ended.
		audits = cluster.Leader.View.Profiles[src.NameOf(cluster.Policy)].Audit
	}
	if audits {
		s.Mode = config.Audit
	} else {
		s.AuditedAgents = cluster.Policy.Names(cluster.Tracker.Installed().Without(cluster.Policy.Enforced()))
	}
	if src.IsOnlyScheduler() {
		s.Routed, s.Only = "every pod, since it is the only scheduler", true
	} else if rules, err := routing.Load(ctx, sess.Client); err == nil {
		s.Routed, s.FallingBack = rules.String(), rules.FallsBack() && noReplicaIsReady(ctx, sess)
	}
	return s
}

// noReplicaIsReady reports whether no daemongate pod is Ready. It is false if the pods cannot be listed.
func noReplicaIsReady(ctx context.Context, sess *session.Session) bool {
	replicas, err := sess.Client.CoreV1().Pods(sess.SystemNamespace).List(ctx, metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=daemongate"})
	return err == nil && !slices.ContainsFunc(replicas.Items, func(pod corev1.Pod) bool { return kube.IsServing(&pod) })
}

func summarize(cluster *inquiry.Inspection) []agentStatus {
	nodes := make([]map[readiness.State]int, len(cluster.Policy.Agents))
	for i := range nodes {
		nodes[i] = map[readiness.State]int{}
	}
	for name := range cluster.Nodes {
		for i, v := range cluster.Verdicts(name) {
			nodes[i][v.State]++
		}
	}
	agents, summaries := []agentStatus{}, cluster.Tracker.Summaries()
	for i := range cluster.VisibleAgents().Each() {
		s := summaries[i]
		if !s.Runs {
			nodes[i][readiness.Ready] = 0
		}
		agents = append(agents, agentStatus{
			Name: s.Agent, DaemonSets: append([]string{}, s.DaemonSets...), Missing: s.Missing, RunsNowhere: !s.Runs && !s.Missing, Wanted: cluster.Policy.Agents[i].Wanted(),
			Ready: nodes[i][readiness.Ready], Warming: nodes[i][readiness.Warming], Stuck: nodes[i][readiness.Stuck], Excluded: nodes[i][readiness.Excluded],
		})
	}
	return agents
}

func (r *report) addNodes(cluster *inquiry.Inspection, pending pendingPods, o options) {
	visible := cluster.VisibleAgents()
	pods, asked := pending.byNode(cluster.Policy)
	waitingFor := pending.countFor(cluster.Policy)
	for name, node := range cluster.Nodes {
		if o.node != "" && name != o.node {
			continue
		}
		status, verdicts := nodeStatus{Name: name, Blockers: []inquiry.Blocker{}, WaitingPods: pods[name]}, cluster.Verdicts(name)
		for agent := range visible.Each() {
			if cluster.Policy.Agents[agent].ConcernsFew() {
				continue
			}
			// Missing and excluded agents are in the agents' table, so list them for a node only if the user asked for that node.
			if v := verdicts[agent]; v.State == readiness.Stuck || v.State == readiness.Warming || (o.node != "" && v.State != readiness.Ready) {
				status.Blockers = append(status.Blockers, inquiry.BlockerOf(name, v))
			}
		}
		for _, b := range asked[name] {
			if !slices.ContainsFunc(status.Blockers, func(known inquiry.Blocker) bool {
				return known.Detail == b.Detail && known.DaemonSet == b.DaemonSet && (known.Agent == b.Agent || b.DaemonSet != "")
			}) {
				status.Blockers = append(status.Blockers, b)
			}
		}
		for i, b := range status.Blockers {
			status.Blockers[i].WaitingPods = waitingFor(b)
		}
		if keys := taints.Startup(cluster.Policy, taints.Untolerated(nil, node)); len(keys) > 0 && len(status.Blockers) == 0 && !o.stuck {
			r.Tainted = append(r.Tainted, taintedNode{name, keys})
		}
		if o.stuck {
			status.Blockers = slices.DeleteFunc(status.Blockers, func(b inquiry.Blocker) bool { return !b.IsStuck() })
		}
		if len(status.Blockers) > 0 {
			r.Nodes = append(r.Nodes, status)
		}
	}
	slices.SortFunc(r.Nodes, func(a, b nodeStatus) int { return strings.Compare(a.Name, b.Name) })
	slices.SortFunc(r.Tainted, func(a, b taintedNode) int { return strings.Compare(a.Name, b.Name) })
}

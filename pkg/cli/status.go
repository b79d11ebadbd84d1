package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/internal/routing"
	"github.com/daemongate/daemongate/pkg/apis/config"
	"github.com/daemongate/daemongate/pkg/cli/internal/taints"
	"github.com/daemongate/daemongate/pkg/readiness"
)

type statusOptions struct {
	node                      string
	stuck, replaceable, watch bool
	wait                      time.Duration
}

func (a *app) statusCommand() *cobra.Command {
	var o statusOptions
	cmd := &cobra.Command{
		Use:   "status [NODE]",
		Short: "Show whether daemongate runs, and which nodes and pods wait for which agent",
		Long: `Show whether daemongate runs, and which nodes and pods wait for which agent, since when, and why.
A finding is daemongate being down, a stuck node, a missing agent, or a wait that time alone will not end.`,
		Example: `  # Each agent, and the nodes that wait for one
  kubectl daemongate status

  # How one node started up
  kubectl daemongate status node-1

  # The stuck nodes that never came up, and serve no pod
  kubectl daemongate status --replaceable -o name`,
		Args:              takes(0, 1),
		ValidArgsFunction: a.completeNames("nodes"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				o.node = strings.TrimPrefix(args[0], "node/")
			}
			o.stuck = o.stuck || o.replaceable
			switch {
			case o.watch:
				return a.watchStatus(cmd.Context(), o)
			case o.wait > 0:
				return a.awaitStatus(cmd.Context(), o)
			}
			r, err := a.status(cmd.Context(), o)
			if err != nil {
				return err
			}
			return a.conclude(r, r.hasFindings())
		},
	}
	cmd.Flags().BoolVar(&o.stuck, "stuck", false, "List stuck nodes only")
	cmd.Flags().BoolVar(&o.replaceable, "replaceable", false, "List only the stuck nodes that could be replaced without harm")
	cmd.Flags().BoolVarP(&o.watch, "watch", "w", false, "Print again whenever something changes")
	cmd.Flags().DurationVar(&o.wait, "wait", 0, "Wait this long for the agents to be ready, and exit with 1 only if one is not")
	cmd.MarkFlagsMutuallyExclusive("watch", "wait")
	return cmd
}

// pause keeps a command that reads the cluster again and again idle for most of the time in a large one.
func pause(ctx context.Context, began time.Time) {
	select {
	case <-ctx.Done():
	case <-time.After(max(time.Second, 10*time.Since(began))):
	}
}

func (a *app) watchStatus(ctx context.Context, o statusOptions) error {
	var last *statusReport
	for ctx.Err() == nil {
		began := time.Now()
		r, err := a.status(ctx, o)
		switch {
		case ctx.Err() != nil:
		case err != nil && last == nil:
			return err
		case err != nil:
			fmt.Fprintln(os.Stderr, "warning:", clean(advise(err)))
		case !reflect.DeepEqual(r, last):
			if separator := map[string]string{"": "\n", "yaml": "---\n"}[a.output]; last != nil {
				fmt.Print(separator)
			}
			last = r
			if a.print(r) != nil {
				return errors.New("cannot write to standard output")
			}
		}
		pause(ctx, began.Add(a.waitedForLease))
	}
	return findingsIf(last != nil && last.hasFindings())
}

func (a *app) awaitStatus(ctx context.Context, o statusOptions) error {
	for deadline := time.Now().Add(o.wait); ; {
		began := time.Now()
		r, err := a.status(ctx, o)
		if err != nil {
			return err
		}
		unready := slices.ContainsFunc(r.Agents, func(a agentStatus) bool { return a.Missing }) || slices.ContainsFunc(r.Nodes, func(n nodeStatus) bool {
			return slices.ContainsFunc(n.Blockers, func(b blocker) bool { return b.State != readiness.Excluded })
		})
		if !unready || time.Now().After(deadline) {
			return a.conclude(r, unready)
		}
		pause(ctx, began.Add(a.waitedForLease))
	}
}

func (a *app) status(ctx context.Context, o statusOptions) (*statusReport, error) {
	src, err := a.open(ctx)
	if err != nil {
		return nil, err
	}
	cluster, err := a.inspect(ctx, src, config.SchedulerName)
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
		if its, gated := src.profile(pod.Spec.SchedulerName); gated && its == cluster.Policy && pod.DeletionTimestamp == nil {
			pending.add(a.newInquiry(src, cluster, pod))
		}
	}); err != nil {
		return nil, err
	}
	if err := a.finish(ctx, src, cluster); err != nil {
		return nil, err
	}
	if seesNoAgent(cluster.Survey) {
		return nil, errSeesNoAgent
	}
	r := &statusReport{
		verdictSource: cluster.verdictSource(), Scheduler: a.describeScheduler(ctx, src, cluster, pending.count()),
		Agents: summarize(cluster), Nodes: []nodeStatus{}, Waiting: pending.answer(o), options: o, namesOnly: a.output == "name",
	}
	r.addNodes(cluster, pending, o)
	if o.node != "" {
		r.timeline = a.timelineOf(ctx, cluster, cluster.Nodes[o.node])
	}
	if err := r.judgeStuckNodes(ctx, cluster); err != nil {
		return nil, err
	}
	if o.replaceable {
		r.Nodes = slices.DeleteFunc(r.Nodes, func(n nodeStatus) bool { return n.Stuck == nil || !n.Stuck.Replaceable })
	}
	r.origin = src.originWith(cluster.Survey)
	return r, nil
}

func (a *app) describeScheduler(ctx context.Context, src *source, cluster *inspection, pending int) schedulerStatus {
	s := schedulerStatus{
		Installed: src.Source == installed, State: cluster.leader.state, Namespace: cluster.leader.namespace, Leader: cluster.leader.identity,
		Mode: config.Enforce, Routed: "unknown", PendingPods: pending,
	}
	audits := cluster.Policy.Audit
	if cluster.leader.view != nil {
		// The ConfigMap is ahead of the leader until a rollout has ended.
		audits = cluster.leader.view.Profiles[src.nameOf(cluster.Policy)].Audit
	}
	if audits {
		s.Mode = config.Audit
	} else {
		s.AuditedAgents = cluster.Policy.Names(cluster.Tracker.Installed().Without(cluster.Policy.Enforced()))
	}
	if rules, err := routing.Load(ctx, a.client); err == nil {
		s.Routed = rules.String()
	}
	return s
}

func summarize(cluster *inspection) []agentStatus {
	nodes := make([]map[readiness.State]int, len(cluster.Policy.Agents))
	for i := range nodes {
		nodes[i] = map[readiness.State]int{}
	}
	for name := range cluster.Nodes {
		for i, v := range cluster.verdicts(name) {
			nodes[i][v.State]++
		}
	}
	agents, summaries := []agentStatus{}, cluster.Tracker.Summaries()
	for i := range visibleAgents(cluster.Survey).Each() {
		s := summaries[i]
		agents = append(agents, agentStatus{
			Name: s.Agent, DaemonSets: append([]string{}, s.DaemonSets...), Missing: s.Missing, Wanted: cluster.Policy.Agents[i].Wanted(),
			Ready: nodes[i][readiness.Ready], Warming: nodes[i][readiness.Warming], Stuck: nodes[i][readiness.Stuck], Excluded: nodes[i][readiness.Excluded],
		})
	}
	return agents
}

func (r *statusReport) addNodes(cluster *inspection, pending pendingPods, o statusOptions) {
	visible := visibleAgents(cluster.Survey)
	pods, asked := pending.byNode()
	for name, node := range cluster.Nodes {
		if o.node != "" && name != o.node {
			continue
		}
		status, verdicts := nodeStatus{Name: name, Blockers: []blocker{}, WaitingPods: pods[name]}, cluster.verdicts(name)
		for agent := range visible.Each() {
			// The agents' table says once what is missing, or does not run, on any number of nodes.
			if v := verdicts[agent]; v.State == readiness.Stuck || v.State == readiness.Warming || (o.node != "" && v.State != readiness.Ready) {
				status.Blockers = append(status.Blockers, blockerOf(name, v))
			}
		}
		for _, b := range asked[name] {
			if !slices.ContainsFunc(status.Blockers, func(known blocker) bool { return known.Agent == b.Agent && known.Detail == b.Detail }) {
				status.Blockers = append(status.Blockers, b)
			}
		}
		if keys := taints.Startup(cluster.Policy, taints.Untolerated(nil, node)); len(keys) > 0 && len(status.Blockers) == 0 && !o.stuck {
			r.Tainted = append(r.Tainted, taintedNode{name, keys})
		}
		if o.stuck {
			status.Blockers = slices.DeleteFunc(status.Blockers, func(b blocker) bool { return !b.isStuck() })
		}
		if len(status.Blockers) > 0 {
			r.Nodes = append(r.Nodes, status)
		}
	}
	slices.SortFunc(r.Nodes, func(a, b nodeStatus) int { return strings.Compare(a.Name, b.Name) })
	slices.SortFunc(r.Tainted, func(a, b taintedNode) int { return strings.Compare(a.Name, b.Name) })
}

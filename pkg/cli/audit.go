package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/pkg/apis/config"
	"github.com/daemongate/daemongate/pkg/audit"
	"github.com/daemongate/daemongate/pkg/needs"
	"github.com/daemongate/daemongate/pkg/policy"
	"github.com/daemongate/daemongate/pkg/survey"
)

const (
	doubtAssumed    audit.Doubt = "what decides whether the pod needs it could not be read"
	doubtDriver     audit.Doubt = "the agent names no DaemonSet, and a CSINode has no timestamps"
	doubtAnnotation audit.Doubt = "the pod's annotation " + needs.RequiresAnnotation + " is faulty"
)

func (a *app) auditCommand() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "List running pods that started before an agent that they need",
		Long: `List running pods that started before an agent that they need, and print the
commands that would restart just those. It works on a cluster without daemongate.

Where the timestamps cannot tell, as after an agent's restart, it says so apart
from the findings.`,
		Example: `  # The whole cluster, with the known agents detected
  kubectl daemongate audit -A

  # One namespace, for agents of your own
  kubectl daemongate audit -n shop --config daemongate.yaml`,
		Args:              takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			r, err := a.audit(cmd.Context(), all)
			if err != nil {
				return err
			}
			return a.conclude(r, len(r.Findings) > 0)
		},
	}
	cmd.Flags().BoolVarP(&all, "all-namespaces", "A", false, "Audit the pods of all namespaces")
	return cmd
}

// runningPod is all that is kept of a pod until the agents' pods have been read.
type runningPod struct {
	name, node string
	workload   workload
	start      audit.Start
	needs      needs.Needs
	// gated says that daemongate bound it, and faulty that its annotations hide its needs.
	gated, faulty bool
}

func (a *app) audit(ctx context.Context, all bool) (*auditReport, error) {
	src, err := a.open(ctx)
	if err != nil {
		return nil, err
	}
	p, _ := src.profile(config.SchedulerName)
	cluster, err := a.survey(ctx, p)
	if err != nil {
		return nil, err
	}
	namespace := a.namespace
	if all {
		namespace = metav1.NamespaceAll
	} else if _, err := cluster.Resolver.Namespaces.Get(namespace); err != nil && cluster.CanRead("namespaces") {
		return nil, fmt.Errorf("there is no namespace %q; name one with -n, or use -A", namespace)
	}

	b := newAuditBuilder()
	var pods []*runningPod
	if err := cluster.Pods(ctx, namespace, false, func(pod *corev1.Pod) {
		if !audit.IsRunning(pod) {
			return
		}
		b.report.PodsChecked++
		if needed, err := cluster.Needs(pod); err != nil || !needed.None() {
			its, gated := src.profile(pod.Spec.SchedulerName)
			pods = append(pods, &runningPod{pod.Name, pod.Spec.NodeName, workloadOf(pod), audit.StartOf(pod), needed, gated && !its.Audit, err != nil})
		}
	}); err != nil {
		return nil, err
	}
	if !all && !cluster.CanReadIn("pods", namespace) {
		return nil, fmt.Errorf("you may not list pods in namespace %q; name yours with -n, or ask your administrator for that right", namespace)
	}
	if all && b.report.PodsChecked == 0 && !cluster.CanRead("pods") {
		return nil, errors.New("you may not list pods across namespaces; name yours with -n, or ask your administrator for that right")
	}
	if err := cluster.Finish(ctx); err != nil {
		return nil, err
	}
	now, owed := time.Now(), owedEverywhere(cluster)
	for _, pod := range pods {
		b.judge(cluster, pod, owed, now)
	}
	b.report.origin = src.originWith(cluster)
	b.report.Agents = append([]string{}, p.Names(cluster.Tracker.Installed()&^cluster.Hidden())...)
	return b.finish(a.kubectl()), nil
}

// owedEverywhere returns the agents that a pod needs even on a node where no DaemonSet of theirs belongs.
func owedEverywhere(cluster *survey.Survey) (owed policy.Set) {
	for i, summary := range cluster.Tracker.Summaries() {
		if agent := &cluster.Policy.Agents[i]; summary.Missing || agent.AllNodes || agent.CSIDriver != "" {
			owed |= policy.Only(i)
		}
	}
	return owed
}

func (b *auditBuilder) judge(cluster *survey.Survey, pod *runningPod, owed policy.Set, now time.Time) {
	if pod.faulty {
		why := doubtAnnotation
		if !cluster.CanRead("daemonsets") {
			why = doubtAssumed
		}
		b.doubt(pod, "-", why)
		return
	}
	var nodeCreated time.Time
	if node := cluster.Nodes[pod.node]; node != nil {
		nodeCreated = node.CreationTimestamp.Time
	}
	visible := cluster.Visible(pod.needs)
	unchecked := visible.Agents & owed
	for _, daemon := range cluster.Tracker.Daemons(pod.node, visible) {
		index, configured := cluster.Policy.Index(daemon.Agent.Name)
		if configured {
			unchecked &^= policy.Only(index)
		}
		switch result := audit.Judge(pod.start, daemon, nodeCreated, now); {
		case result.Early && configured && pod.needs.Assumed.Has(index):
			b.doubt(pod, daemon.Agent.Name, doubtAssumed)
		case result.Early:
			b.finding(pod, daemon.Agent.Name, result)
		case pod.gated && (result.Doubt == audit.SameSecond || result.Doubt == audit.Settling):
			// That is just what a release looks like.
		case result.Doubt != "":
			b.doubt(pod, daemon.Agent.Name, result.Doubt)
		}
	}
	for index := range unchecked.Each() {
		if agent := &cluster.Policy.Agents[index]; agent.HasDaemonSets() {
			b.doubt(pod, agent.Name, audit.NoAgentPod)
		} else {
			b.doubt(pod, agent.Name, doubtDriver)
		}
	}
}

// workloadOf sees through a ReplicaSet by its name, which saves reading it.
func workloadOf(pod *corev1.Pod) workload {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind == "Node" {
		return workload{pod.Namespace, "Pod", pod.Name}
	}
	if name, deployed := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); deployed && owner.Kind == "ReplicaSet" {
		return workload{pod.Namespace, "Deployment", name}
	}
	return workload{pod.Namespace, owner.Kind, owner.Name}
}

// kubectl is the start of a command for the cluster that we were pointed at.
func (a *app) kubectl() string {
	words := []string{"kubectl"}
	for _, flag := range [][2]string{{"kubeconfig", *a.kube.KubeConfig}, {"context", *a.kube.Context}, {"cluster", *a.kube.ClusterName}, {"server", *a.kube.APIServer}} {
		if flag[1] != "" {
			words = append(words, "--"+flag[0]+"='"+strings.ReplaceAll(flag[1], "'", `'\''`)+"'")
		}
	}
	return strings.Join(words, " ")
}

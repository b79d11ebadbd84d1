// Package preflight is the command that finds what would be lost if the start-up taints of some nodes went.
// It fails if it cannot read something, because operators remove taints on its answer.
package preflight

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"

	"github.com/daemongate/daemongate/internal/config/configfile"
	"github.com/daemongate/daemongate/internal/install/leaderview"
	"github.com/daemongate/daemongate/internal/install/routing"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/survey"
)

// Input is a survey that has begun, and what is known of the installation.
type Input struct {
	Client   kubernetes.Interface
	Cluster  *survey.Survey
	Config   *configfile.File
	Selector labels.Selector
	// NamedTaints are KEY or KEY=AGENT.
	NamedTaints []string
	// Namespace is the one that daemongate is installed in.
	Namespace string
	// Running says that a replica leads, and SameArgs that its view shows it to run with the args that are checked.
	Running, SameArgs bool
	// Support is zero unless the leader has published it.
	Support        leaderview.Support
	ControllerRuns func() bool
}

// Result is what preflight found. The taints can go if it has no findings.
type Result struct {
	Nodes int `json:"nodes"`
	// EmptyPools are the chosen NodePools that have no node, and were checked by their templates.
	EmptyPools []string  `json:"emptyPools,omitempty"`
	Workloads  int       `json:"workloads"`
	Taints     []Taint   `json:"taints"`
	Findings   []Finding `json:"findings"`
	// Notes point out risks and limits of the check that are not findings.
	Notes []string `json:"notes"`
}

// Finding is a reason to keep the taints.
type Finding struct {
	// ID is KIND/SUBJECT, or the kind alone. --accept matches it.
	ID      string `json:"id"`
	Kind    string `json:"kind"`
	Problem string `json:"problem"`
	Cure    string `json:"cure"`
}

type checker struct {
	Input
	Result
	policy *policy.Policy
	// nodes are the nodes that the selector matches, followed by a stand-in for each empty NodePool that it matches.
	nodes     []*corev1.Node
	standIns  []standIn
	engine    Engine
	routing   *routing.Rules
	pools     []nodePool
	rules     []readinessRule
	workloads []*workload
	// agents are those that run on, or close, the chosen nodes.
	agents policy.Set
	// replicaIsReady says that a daemongate pod is Ready. Routing that falls back applies only then.
	replicaIsReady bool
}

// run finishes the survey, and makes every check.
func run(ctx context.Context, in Input) (*Result, error) {
	c := &checker{Input: in, policy: in.Cluster.Policy, Result: Result{Taints: []Taint{}, Notes: []string{}}}
	var err error
	if c.engine, err = findEngine(ctx, in.Client); err != nil {
		return nil, err
	}
	if c.routing, err = routing.Load(ctx, in.Client); err != nil {
		return nil, err
	}
	for _, step := range []func(context.Context) error{
		c.chooseNodes, c.requireNodes, c.readWorkloads, in.Cluster.Finish, c.findAgents,
		c.checkScheduler, c.checkAgents, c.checkTaints, c.checkOperators, c.checkBrake, c.checkAutoscaler, c.checkWebhooks, c.checkFeatures, c.checkStockScheduler, c.checkWorkloads,
	} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	return &c.Result, nil
}

func (c *checker) find(kind, subject, problem, cure string) {
	c.Findings = append(c.Findings, Finding{strings.TrimSuffix(kind+"/"+subject, "/"), kind, problem, cure})
}

func (c *checker) checkScheduler(context.Context) error {
	switch {
	case c.Config.IsOnlyScheduler() && !c.SameArgs:
		c.find("OtherArgs", "", "kube-scheduler's Lease is not seen to be held by daemongate with the args in the ConfigMap.",
			"Give each control plane node that configuration and the patched static pod, and restart the pod.")
	case !c.Running:
		c.find("NotRunning", "", "No replica of daemongate is seen to lead.", fmt.Sprintf("See why: kubectl get -n %s deployments,pods", c.Namespace))
	case !c.SameArgs:
		c.find("OtherArgs", "", "The leader is not seen to run with the args in the ConfigMap.", fmt.Sprintf("Correct the ConfigMap if the leader has rejected it. Otherwise let the rollout end: kubectl rollout status -n %s deployment/daemongate", c.Namespace))
	}
	if c.policy.Audit {
		c.find("AuditMode", "", "daemongate is in Audit mode, and keeps no pod waiting.", "Remove mode: Audit from the args.")
	}
	return nil
}

// namespace returns the named namespace, or a stand-in if it is gone or yet to be made.
func (c *checker) namespace(name string) *corev1.Namespace {
	namespace, err := c.Cluster.Resolver.Namespaces.Get(name)
	if err != nil {
		namespace = &corev1.Namespace{}
		namespace.Name, namespace.Labels = name, map[string]string{corev1.LabelMetadataName: name}
	}
	return namespace
}

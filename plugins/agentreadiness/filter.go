package agentreadiness

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/daemongate/daemongate/pkg/needs"
	"github.com/daemongate/daemongate/pkg/readiness"
)

// maxAsides keeps a pod's message readable in a cluster with many kinds of trouble.
const maxAsides = 3

// PreFilter works out the pod's needs, and skips Filter where no node could fail it.
func (p *plugin) PreFilter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodes []fwk.NodeInfo) (*preFilterResult, *fwk.Status) {
	select {
	case <-p.synced:
	case <-ctx.Done():
		return nil, fwk.AsStatus(ctx.Err())
	}
	s := &cycleState{pass: &pass{started: p.clock.Now(), original: state, nodes: nodes}}
	state.Write(stateKey, s)
	if p.policy.Audit {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	closed, closedNodes := p.tracker.ClosedSomewhere(len(nodes))
	if closed == 0 && !needs.Annotated(pod) {
		return nil, fwk.NewStatus(fwk.Skip)
	}

	// From here on the pod is woken by any change that it could otherwise just miss.
	s.ahead = closedNodes == nil
	var full time.Time
	s.token, full = p.ledger.beginPass(pod)
	var err error
	if s.needs, err = p.resolver.Of(p.cluster.newest(pod), closed); err != nil {
		s.blocked.Store(true)
		return nil, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, err.Error())
	}
	p.ledger.setNeeds(pod.UID, s.needs)
	if s.needs.None() {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	if len(s.needs.DaemonSets) == 0 {
		s.suspects = closedNodes
	}
	s.floor = readiness.LastResort
	if p.policy.HoldTimeout > 0 && p.cluster.canBeHeld(pod) {
		s.floor = readiness.Holdable
	}
	if inGang(pod) {
		// One member's failed first pass would reject the others, so they could never all reach a node that fails open.
		s.token = max(s.token, secondPass)
	}
	switch {
	case pod.Status.NominatedNodeName != "":
		s.token = noToken
	case s.token == noToken:
		return nil, p.failLikeTwin(s.pass, pod)
	case s.token == secondPass && !full.IsZero():
		return p.narrow(s.pass, pod, full), nil
	}
	return nil, nil
}

// PreFilterExtensions implements the framework's PreFilterPlugin.
func (p *plugin) PreFilterExtensions() preFilterExtensions { return p }

// AddPod changes nothing: other pods do not make an agent ready.
func (*plugin) AddPod(context.Context, fwk.CycleState, *corev1.Pod, fwk.PodInfo, fwk.NodeInfo) *fwk.Status {
	return nil
}

// RemovePod marks preemption's clone of the state, so that nothing is evicted from a node that is not ready.
func (*plugin) RemovePod(_ context.Context, state fwk.CycleState, _ *corev1.Pod, _ fwk.PodInfo, _ fwk.NodeInfo) *fwk.Status {
	if s := readState(state); s != nil {
		s.purpose = evicting
	}
	return nil
}

// Filter rejects a node on which an agent that the pod needs is not ready,
// unless the pod has a token and no better node fits.
//
// It never returns Error, whose reason autoscalers ignore, and never shares a
// Status, which the framework writes to.
func (p *plugin) Filter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	s := readState(state)
	if s == nil {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, notEnabled)
	}
	if s.purpose == probing || (s.purpose == placing && s.suspects != nil && !s.suspects.Has(info.Node().Name)) {
		return nil
	}
	access := p.tracker.Access(info.Node(), s.needs)
	if access == readiness.Open {
		return nil
	}
	if s.purpose == placing && access >= s.floor && (access != readiness.Holdable || p.hasRoomToHold(pod, s.needs, info)) {
		if s.token == finalPass || (s.token != noToken && access >= p.bestAccess(ctx, s.pass, pod)) {
			return nil
		}
		s.usable.Store(true)
	}
	s.blocked.Store(true)
	return rejection(p.tracker.Blockers(info.Node(), s.needs))
}

const notEnabled = "plugin " + Name + " is enabled in part only: enable it under multiPoint"

func rejection(blockers []readiness.Verdict) *fwk.Status {
	if len(blockers) == 0 {
		// The node opened a moment ago, and the pod is being woken.
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "node(s) whose agents were not ready")
	}
	reasons := make([]string, len(blockers))
	for i, blocker := range blockers {
		reasons[i] = "node(s) where " + blocker.String()
	}
	return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasons...)
}

// bestAccess looks at every node, because the scheduler stops at a sample and
// could miss the one that turned ready, or gained room, since the first pass.
func (p *plugin) bestAccess(ctx context.Context, s *pass, pod *corev1.Pod) readiness.Access {
	s.findBest.Do(func() {
		probe := s.original.Clone()
		probe.Write(stateKey, &cycleState{pass: s, purpose: probing})
		s.best = readiness.Holdable
		for _, info := range s.nodes {
			access := p.tracker.Access(info.Node(), s.needs)
			if access > s.best && p.handle.RunFilterPluginsWithNominatedPods(ctx, probe, pod, info).IsSuccess() {
				if s.best = access; access == readiness.Open {
					return
				}
			}
		}
	})
	return s.best
}

// PostFilter runs when no ready node fits and preemption has found nothing.
// The pass fails all the same, which writes the condition that autoscalers
// read; if a node that is not ready would do, a second pass follows at once.
func (p *plugin) PostFilter(_ context.Context, state fwk.CycleState, pod *corev1.Pod, statuses nodeToStatusReader) (*postFilterResult, *fwk.Status) {
	s := readState(state)
	if s == nil {
		p.ledger.failPass(pod.UID, p.clock.Now(), false, noToken)
		return nil, fwk.NewStatus(fwk.Unschedulable)
	}
	next := noToken
	if (s.usable.Load() || s.narrowed) && pod.Status.NominatedNodeName == "" && s.token != finalPass {
		next = s.token + 1
	}
	failed := s.twin
	if failed == nil {
		failed = &failure{started: s.started, asides: p.asides(s.pass, pod, statuses)}
		if next == secondPass {
			p.rememberForTwins(s.pass, pod, failed, statuses)
		}
	}
	p.ledger.failPass(pod.UID, failed.started, s.blocked.Load(), next)
	// The handler's activation may have brought this cycle before the queue's copy lost its nomination.
	staleNomination := pod.Status.NominatedNodeName != "" && p.cluster.newest(pod).Status.NominatedNodeName == ""
	if next != noToken || s.ahead || staleNomination {
		p.activate(pod)
	}
	return nil, fwk.NewStatus(fwk.Unschedulable, slices.Clone(failed.asides)...)
}

// asides names the agents on nodes that another plugin rejected first, as
// TaintToleration does one with a start-up taint.
func (p *plugin) asides(s *pass, pod *corev1.Pod, statuses nodeToStatusReader) []string {
	if s.needs.None() {
		return nil
	}
	affinity := nodeaffinity.GetRequiredNodeAffinity(pod)
	blockers := sets.New[readiness.Verdict]()
	for _, info := range p.suspectNodes(s) {
		node := info.Node()
		if status := statuses.Get(node.Name); status != nil && status.Plugin() == Name {
			continue
		}
		if p.tracker.Access(node, s.needs) == readiness.Open {
			continue
		}
		if matches, _ := affinity.Match(node); !matches {
			continue
		}
		for _, v := range p.tracker.Blockers(node, s.needs) {
			blockers.Insert(readiness.Verdict{Agent: v.Agent, State: v.State, Cause: v.Cause, DaemonSet: v.DaemonSet})
		}
	}
	if len(blockers) == 0 {
		return nil
	}
	texts := verdictTexts(blockers.UnsortedList())
	slices.Sort(texts)
	return []string{"on nodes that fail for other reasons too, " + strings.Join(texts[:min(len(texts), maxAsides)], "; ")}
}

func verdictTexts(verdicts []readiness.Verdict) []string {
	texts := make([]string, len(verdicts))
	for i, v := range verdicts {
		texts[i] = v.String()
	}
	return texts
}

// Package repair finds the pods that came back from a reboot ahead of an agent that they need, and so stay broken.
// It evicts them so that their replacements are gated. docs/tasks/repair.md lists the limits.
package repair

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	componentconfig "k8s.io/component-base/config/v1alpha1"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/daemongate/daemongate/internal/controller/feature"
	"github.com/daemongate/daemongate/internal/controller/view"
	"github.com/daemongate/daemongate/internal/install/routing"
	"github.com/daemongate/daemongate/internal/readiness"
)

const (
	// period is the time between two looks. It is also the rate limit, since a look evicts at most one pod.
	period = 2 * time.Second
	// settle is how long an agent must have been back before a pod is evicted for it.
	settle = 30 * time.Second
	// pause is the least time between two evictions of one workload's pods, and between two tries at one pod.
	pause = 10 * time.Second
	// breakerNodes and breakerWindow halt evictions: while more than breakerNodes nodes, and more than a tenth of all nodes,
	// have had victims within breakerWindow.
	breakerNodes, breakerWindow = 3, time.Hour
)

type repairer struct {
	cluster *view.View
	reboots *Reboots
	client  kubernetes.Interface
	// election is the scheduler's leader election settings.
	election componentconfig.LeaderElectionConfiguration
	evicts   bool

	// routing is read once for each look, if it is needed.
	routing func() (*routing.Rules, error)
	// known has the victim for each suspect, or nil if the suspect does not need the agent.
	known map[victimID]*victim
	// paused has when each pod's eviction was last tried, and when each owner last had a pod evicted.
	paused map[types.UID]time.Time
	// hit is when each node last had a victim that could be evicted.
	hit map[string]time.Time
}

type victimID struct {
	pod   types.UID
	agent string
}

type victim struct {
	suspect
	// lasting is why the pod is never evicted, or zero. last is the result of the last try.
	lasting, last decision
	// audited says that its agent is in Audit mode.
	audited bool
}

// decision is what becomes of a victim: a label for the metric, and the text that follows "It stays because" in the event.
type decision struct{ label, why string }

const protected, notGated = "Protected", "NotGated"

var (
	evicted = decision{label: "Evicted"}
	waiting = decision{"Waiting", "pods are evicted one at a time, once the agent has been ready for " + settle.String()}
)

// New returns the repair feature. If evicts is false, it only reports.
func New(cluster *view.View, reboots *Reboots, client kubernetes.Interface, election componentconfig.LeaderElectionConfiguration, evicts bool) feature.Feature {
	legacyregistry.MustRegister(victimsNow, evictionsTotal)
	r := &repairer{
		cluster: cluster, reboots: reboots, client: client, election: election, evicts: evicts,
		paused: map[types.UID]time.Time{}, hit: map[string]time.Time{},
	}
	return feature.Feature{Name: "repair", Period: period, Look: r.look}
}

func (r *repairer) look(ctx context.Context) (decisions []feature.Decision) {
	r.routing = sync.OnceValues(func() (*routing.Rules, error) { return routing.Load(ctx, r.client) })
	victims := r.victims(ctx)
	r.noteHitNodes(victims)
	halted := len(r.hit) > breakerNodes && len(r.hit) > len(r.cluster.Nodes(labels.Everything()))/10
	maps.DeleteFunc(r.paused, func(_ types.UID, at time.Time) bool { return time.Since(at) > pause })

	staying, mayEvict := map[feature.Labels]float64{}, true
	for _, v := range victims {
		d := r.blockerFromCache(v, halted)
		if d.label == "" {
			if owner := metav1.GetControllerOfNoCopy(v.pod).UID; mayEvict && v.last != evicted && r.paused[owner].IsZero() && r.paused[v.pod.UID].IsZero() {
				r.paused[v.pod.UID], v.last = time.Now(), r.evict(ctx, v)
				if v.last == evicted {
					r.paused[owner], mayEvict = time.Now(), false
				}
			}
			d = v.last
		}
		if d != evicted {
			staying[feature.Labels{v.agent.Name, d.label}]++
		}
		decisions = append(decisions, describe(v, d))
	}
	victimsNow.Serve(staying)
	return decisions
}

// victims returns the suspects that need the agent which they came back ahead of.
func (r *repairer) victims(ctx context.Context) (victims []*victim) {
	known := map[victimID]*victim{}
	for _, s := range r.reboots.suspects() {
		id := victimID{s.pod.UID, s.agent.Name}
		if _, twice := known[id]; twice {
			continue
		}
		v, isKnown := r.known[id]
		if !isKnown {
			pod, err := r.client.CoreV1().Pods(s.pod.Namespace).Get(ctx, s.pod.Name, metav1.GetOptions{})
			if err != nil || pod.UID != id.pod {
				continue
			}
			if needed, certain := r.cluster.Needs(pod, s.agent); needed {
				v = &victim{lasting: r.exemption(pod, certain), last: waiting, audited: !r.cluster.Enforces(s.agent)}
				if r.evicts && v.lasting.label == "" {
					v.last = cmp.Or(r.blockerFromAPI(ctx, pod), waiting)
				}
			}
		}
		known[id] = v
		if v != nil {
			v.suspect, victims = s, append(victims, v)
			if s.proven || s.backSince.IsZero() {
				r.reboots.keep(s.pod.Spec.NodeName)
			}
		}
	}
	r.known = known
	return victims
}

// noteHitNodes keeps track of the nodes with victims. If there are many, the cause is likely one that evictions would not cure.
func (r *repairer) noteHitNodes(victims []*victim) {
	for _, v := range victims {
		if v.proven && !v.audited && v.lasting.label == "" && v.last.label != protected && v.last.label != notGated {
			r.hit[v.pod.Spec.NodeName] = time.Now()
		}
	}
	maps.DeleteFunc(r.hit, func(_ string, at time.Time) bool { return time.Since(at) > breakerWindow })
}

// blockerFromCache returns why the victim may not be evicted yet, or zero. It sends no request.
func (r *repairer) blockerFromCache(v *victim, halted bool) decision {
	switch {
	case v.backSince.IsZero():
		return decision{"AgentNotReady", "the agent is not ready yet"}
	case !v.proven:
		return decision{"NoProof", "the agent may have been working by then"}
	case v.lasting.label != "":
		return v.lasting
	case metav1.GetControllerOfNoCopy(v.pod) == nil:
		return decision{"Exempt", "it has lost its owner, so an eviction would lose it"}
	case !r.evicts:
		return decision{"EvictionOff", "repair.enabled is off"}
	case v.audited:
		return decision{notGated, "the agent is in Audit mode"}
	case halted:
		return decision{"Halted", fmt.Sprintf("%d nodes have had victims within %s, so evicting has stopped", len(r.hit), breakerWindow)}
	case time.Since(v.backSince) < settle || !r.isReady(v):
		return waiting
	}
	return decision{}
}

func (r *repairer) isReady(v *victim) bool {
	node := r.cluster.Node(v.pod.Spec.NodeName)
	if node == nil {
		return false
	}
	verdicts, _ := r.cluster.Verdicts(node)
	return slices.ContainsFunc(verdicts, func(verdict readiness.Verdict) bool {
		return verdict.Agent == v.agent.Name && verdict.State == readiness.Ready && verdict.Cause == ""
	})
}

// evict evicts the victim, after checking the newest version of its pod once more.
func (r *repairer) evict(ctx context.Context, v *victim) decision {
	pod, err := r.client.CoreV1().Pods(v.pod.Namespace).Get(ctx, v.pod.Name, metav1.GetOptions{})
	if err != nil {
		return failure(err)
	}
	if kept := r.blockerFromAPI(ctx, pod); kept.label != "" {
		return kept
	}
	eviction := &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(v.pod.UID))},
	}
	// By default the client retries a PodDisruptionBudget's refusal, which would hold up the other victims.
	err = r.client.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource(string(corev1.ResourcePods)).Name(pod.Name).SubResource("eviction").
		MaxRetries(0).Body(eviction).Do(ctx).Error()
	if cause, blocked := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); blocked {
		return decision{"BlockedByBudget", "a PodDisruptionBudget forbids its eviction: " + cause.Message}
	}
	if err != nil {
		return failure(err)
	}
	return evicted
}

func failure(err error) decision { return decision{"Error", "of an error: " + err.Error()} }

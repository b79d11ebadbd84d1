// Package replace deletes the NodeClaim of a new node whose agent never came up, so that
// Karpenter launches another for the pods that wait. docs/tasks/karpenter.md lists the limits.
package replace

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/daemongate/daemongate/internal/controller/feature"
	"github.com/daemongate/daemongate/internal/controller/view"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/stuck"
)

const period = 2 * time.Second

var nodeClaims = schema.GroupVersionResource{Group: "karpenter.sh", Version: "v1", Resource: "nodeclaims"}

type replacer struct {
	cluster *view.View
	client  kubernetes.Interface
	claims  dynamic.ResourceInterface
	store   store
	dryRun  bool
}

// New returns the feature, which keeps its records in the named ConfigMap.
func New(cluster *view.View, client kubernetes.Interface, claims dynamic.Interface, records types.NamespacedName, dryRun bool) feature.Feature {
	legacyregistry.MustRegister(decisionsTotal, haltedPools)
	r := &replacer{cluster, client, claims.Resource(nodeClaims), store{client: client.CoreV1().ConfigMaps(records.Namespace), name: records.Name}, dryRun}
	return feature.Feature{Name: "replace", Period: period, Look: r.look}
}

func (r *replacer) look(ctx context.Context) (decisions []feature.Decision) {
	var nodes []node
	for _, object := range r.cluster.Nodes(labels.Everything()) {
		verdicts, _ := r.cluster.Verdicts(object)
		blockers := r.cluster.Demand(ctx).Blockers(object, view.Pool)
		nodes = append(nodes, node{object, slices.DeleteFunc(verdicts, func(v readiness.Verdict) bool {
			// An agent that no pod needs there is no fault of the node's.
			return v.State != readiness.Ready && !slices.ContainsFunc(blockers, func(b readiness.Verdict) bool { return b.Agent == v.Agent })
		})})
	}
	s, halted := newSurvey(nodes, time.Now()), map[feature.Labels]float64{}
	records, err := r.settledLedger(ctx, s)
	for _, n := range s.stuck {
		kept := failure(err)
		if err == nil {
			kept = r.consider(ctx, s, records, n)
		}
		if kept != nil && kept.Reason == reasonHalted {
			halted[feature.Labels{n.pool()}] = 1
		}
		decisions = append(decisions, describe(n, kept, r.dryRun))
	}
	haltedPools.Serve(halted)
	return decisions
}

func (r *replacer) settledLedger(ctx context.Context, s *survey) (ledger, error) {
	if r.dryRun {
		return ledger{}, nil
	}
	stored, err := r.store.load(ctx)
	if err != nil {
		return nil, err
	}
	settled := s.settle(stored)
	if !maps.Equal(settled, stored) {
		return settled, r.store.save(ctx, settled)
	}
	return settled, nil
}

// consider replaces the node, and adds that to the records, or returns why not.
func (r *replacer) consider(ctx context.Context, s *survey, records ledger, n node) *stuck.Obstacle {
	if obstacle := stuck.CheckIfDrained(n.Node, n.verdicts, r.cluster.Pods(n.Name), s.working); obstacle != nil {
		return obstacle
	}
	if obstacle := s.limit(n.pool(), records); obstacle != nil {
		return obstacle
	}
	if obstacle := r.checkDrain(ctx, n); obstacle != nil {
		return obstacle
	}
	claim, err := r.claimOf(ctx, n)
	if err != nil {
		return failure(err)
	}
	if claim.GetDeletionTimestamp() != nil {
		return &stuck.Obstacle{Reason: "Waiting", Detail: "Karpenter has yet to act on the deletion of its NodeClaim"}
	}
	if key := stuck.Protection(claim.GetAnnotations()); key != "" {
		return &stuck.Obstacle{Reason: "Protected", Detail: "its NodeClaim has the annotation " + key}
	}
	// The requests above took time.
	if verdicts, _ := r.cluster.Verdicts(n.Node); len(stuck.Working(verdicts)) > len(stuck.Working(n.verdicts)) {
		return &stuck.Obstacle{Reason: "Waiting", Detail: "one of its agents has just turned ready"}
	}
	records.add(n.pool(), s.now)
	if r.dryRun {
		return nil
	}
	// Save the record before deleting. A crash in between then counts a replacement too many, and never lets one escape the limits.
	if err := r.store.save(ctx, records); err != nil {
		return failure(err)
	}
	return failure(r.claims.Delete(ctx, claim.GetName(), metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(claim.GetUID()))}))
}

func (r *replacer) claimOf(ctx context.Context, n node) (*unstructured.Unstructured, error) {
	i := slices.IndexFunc(n.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.Kind == "NodeClaim" })
	if i < 0 {
		return nil, errors.New("no NodeClaim owns it")
	}
	claim, err := r.claims.Get(ctx, n.OwnerReferences[i].Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if itsNode, _, _ := unstructured.NestedString(claim.Object, "status", "nodeName"); itsNode != n.Name {
		return nil, fmt.Errorf("its owner, NodeClaim %s, is for another node", claim.GetName())
	}
	return claim, nil
}

func failure(err error) *stuck.Obstacle {
	if err == nil {
		return nil
	}
	return &stuck.Obstacle{Reason: "Error", Detail: "of an error: " + err.Error()}
}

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
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"

	"github.com/daemongate/daemongate/internal/stuck"
	"github.com/daemongate/daemongate/pkg/controller/internal/view"
)

const period = 2 * time.Second

var nodeClaims = schema.GroupVersionResource{Group: "karpenter.sh", Version: "v1", Resource: "nodeclaims"}

// Replacer runs on the leader only.
type Replacer struct {
	cluster *view.View
	claims  dynamic.ResourceInterface
	store   store
	report  *reporter
	dryRun  bool
}

// New returns a Replacer that keeps its records in the named ConfigMap.
func New(cluster *view.View, client dynamic.Interface, configMaps corev1client.ConfigMapInterface, name string, recorder events.EventRecorder, dryRun bool) *Replacer {
	return &Replacer{cluster, client.Resource(nodeClaims), store{client: configMaps, name: name}, newReporter(recorder), dryRun}
}

// Run looks at the nodes again and again, until ctx ends.
func (r *Replacer) Run(ctx context.Context) { wait.UntilWithContext(ctx, r.look, period) }

func (r *Replacer) look(ctx context.Context) {
	if err := r.cluster.Check(ctx); err != nil {
		klog.ErrorS(err, "Replacing no node for now")
		return
	}
	var nodes []node
	for _, object := range r.cluster.Nodes(labels.Everything()) {
		verdicts, _ := r.cluster.Verdicts(object)
		nodes = append(nodes, node{object, verdicts})
	}
	s := newSurvey(nodes, time.Now())
	records, err := r.settledLedger(ctx, s)
	decisions := make([]decision, len(s.stuck))
	for i, n := range s.stuck {
		decisions[i] = decision{n, failure(err)}
		if err == nil {
			decisions[i].kept = r.consider(ctx, s, records, n)
		}
	}
	r.report.decided(decisions, r.dryRun)
}

func (r *Replacer) settledLedger(ctx context.Context, s *survey) (ledger, error) {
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
func (r *Replacer) consider(ctx context.Context, s *survey, records ledger, n node) *stuck.Obstacle {
	if obstacle := stuck.Check(n.Node, n.verdicts, r.cluster.Pods(n.Name), s.working); obstacle != nil {
		return obstacle
	}
	if obstacle := s.limit(n.pool(), records); obstacle != nil {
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
	records.add(n.pool(), s.now)
	if r.dryRun {
		return nil
	}
	// The record comes first: a crash in between then costs a replacement, and never gains one.
	if err := r.store.save(ctx, records); err != nil {
		return failure(err)
	}
	return failure(r.claims.Delete(ctx, claim.GetName(), metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(claim.GetUID()))}))
}

func (r *Replacer) claimOf(ctx context.Context, n node) (*unstructured.Unstructured, error) {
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

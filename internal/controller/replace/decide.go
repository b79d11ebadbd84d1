package replace

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/controller/view"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/stuck"
)

const (
	// maxInARow is how many nodes of a pool are replaced with no new one coming up.
	maxInARow = 2
	// launchTime is how long Karpenter itself waits for a new machine to register.
	launchTime = 15 * time.Minute
	// forgetAfter keeps the records of pools that are gone from piling up.
	forgetAfter = 24 * time.Hour

	reasonHalted = "Halted"
)

// record is a pool's streak of replacements. It lasts from the first one until all the new nodes are known to work.
type record struct {
	Replacements int         `json:"replacements"`
	First        metav1.Time `json:"first"`
	Last         metav1.Time `json:"last"`
	// CameUp says that a node has joined since Last, and its agents have all been ready.
	CameUp bool `json:"cameUp"`
}

// ledger has the records by pool.
type ledger map[string]record

// add records a replacement in the pool. It cuts the time to whole seconds, to match a node's creation timestamp.
func (l ledger) add(pool string, now time.Time) {
	r, at := l[pool], metav1.NewTime(now).Rfc3339Copy()
	if r.Replacements == 0 {
		r.First = at
	}
	l[pool] = record{Replacements: r.Replacements + 1, First: r.First, Last: at}
}

// node is a Node with its current verdicts.
type node struct {
	*corev1.Node
	verdicts []readiness.Verdict
}

func (n node) pool() string { return n.Labels[view.PoolLabel] }

func (n node) joinedSince(t metav1.Time) bool { return !n.CreationTimestamp.Before(&t) }

func (n node) isStuck() bool { return len(stuck.Agents(n.verdicts)) > 0 }

// survey is one look at all nodes. Its methods decide, and change nothing.
type survey struct {
	now   time.Time
	pools map[string][]node
	// stuck are oldest first.
	stuck   []node
	working sets.Set[string]
}

func newSurvey(nodes []node, now time.Time) *survey {
	s := &survey{now: now, pools: map[string][]node{}, working: sets.New[string]()}
	for _, n := range nodes {
		s.working.Insert(stuck.Working(n.verdicts)...)
		if n.pool() == "" {
			continue
		}
		s.pools[n.pool()] = append(s.pools[n.pool()], n)
		if n.DeletionTimestamp == nil && n.isStuck() {
			s.stuck = append(s.stuck, n)
		}
	}
	slices.SortFunc(s.stuck, func(a, b node) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	return s
}

// settle returns the ledger without the streaks that have ended. Any node that joins within launchTime of a replacement may be its
// successor, so one good node does not end a streak: the agent may be broken in one zone, or on one kind of machine.
func (s *survey) settle(stored ledger) ledger {
	settled := ledger{}
	for pool, r := range stored {
		nodes, lastLaunch := s.pools[pool], r.Last.Add(launchTime)
		r.CameUp = r.CameUp || slices.ContainsFunc(nodes, func(n node) bool {
			return n.joinedSince(r.Last) && len(stuck.Working(n.verdicts)) > 0 && !stuck.NeverCameUp(n.verdicts)
		})
		undecided := s.now.Before(lastLaunch) || slices.ContainsFunc(nodes, func(n node) bool {
			return n.joinedSince(r.First) && n.CreationTimestamp.Time.Before(lastLaunch) && stuck.NeverCameUp(n.verdicts)
		})
		abandoned := len(nodes) == 0 && s.now.Sub(r.Last.Time) > forgetAfter
		if (undecided || !r.CameUp) && !abandoned {
			settled[pool] = r
		}
	}
	return settled
}

// limit returns why no node of the pool may be replaced yet, or nil.
func (s *survey) limit(pool string, l ledger) *stuck.Obstacle {
	r, tried := l[pool]
	sticksToo := func(n node) bool { return n.joinedSince(r.First) && n.isStuck() && stuck.NeverCameUp(n.verdicts) }
	leaving := func(n node) bool { return n.DeletionTimestamp != nil && n.isStuck() && stuck.NeverCameUp(n.verdicts) }
	switch {
	case tried && slices.ContainsFunc(s.pools[pool], sticksToo):
		return halt(pool, "a node that joined after a replacement is stuck too")
	case tried && !r.CameUp && s.now.Sub(r.Last.Time) < launchTime, slices.ContainsFunc(s.pools[pool], leaving):
		return &stuck.Obstacle{Reason: "Waiting", Detail: "nodes are replaced one at a time, and the last in NodePool " + pool + " has had no result yet"}
	case r.Replacements >= maxInARow && !r.CameUp:
		return halt(pool, fmt.Sprintf("no new node has come up after %d replacements", r.Replacements))
	}
	return nil
}

func halt(pool, why string) *stuck.Obstacle {
	return &stuck.Obstacle{Reason: reasonHalted, Detail: why + ", so replacing has stopped in NodePool " + pool}
}

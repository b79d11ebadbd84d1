package agentreadiness

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/daemongate/daemongate/pkg/deadline"
	"github.com/daemongate/daemongate/pkg/readiness"
)

// vacancy is a node that may have gained room.
type vacancy struct {
	node  *corev1.Node
	since time.Time
	// room is built when the first shape gets that far, and shared by the rest.
	room room
}

// search is one shape's part in a round of moves.
type search struct {
	*shape
	since time.Time
	// probe moves a single pod, after a move that came to nothing.
	probe bool
}

// moveHeldPods ends the holds of pods that a ready node has room for. Each
// costs the queue a pass, so it ends only as many as fit.
func (p *plugin) moveHeldPods() {
	now := p.clock.Now()
	searches, vacancies := p.ledger.beginMoves(now)
	for _, s := range searches {
		if p.fill(s, vacancies) {
			p.ledger.endSearch(s, now)
		}
	}
}

// beginMoves returns the shapes to find room for, highest priority first.
func (l *ledger) beginMoves(now time.Time) (searches []search, vacancies []*vacancy) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.moveDue.IsZero() || now.Before(l.moveDue) {
		return nil, nil
	}
	l.moveDue, l.lastMove = time.Time{}, now
	oldest := now
	for _, s := range l.shapes {
		switch {
		case len(s.held) == 0:
		case now.Before(s.quietUntil):
			l.moveDue = deadline.Earliest(l.moveDue, s.quietUntil)
		default:
			searches = append(searches, search{s, s.checked, s.backoff > 0})
			oldest = deadline.Earliest(oldest, s.checked)
		}
	}
	slices.SortFunc(searches, func(a, b search) int {
		return cmp.Or(cmp.Compare(corev1helpers.PodPriority(b.pod), corev1helpers.PodPriority(a.pod)), cmp.Compare(a.key, b.key))
	})
	for name, since := range l.roomSince {
		if since.Before(oldest) {
			continue
		}
		if node := l.cluster.node(name); node != nil {
			vacancies = append(vacancies, &vacancy{node: node, since: since})
		}
	}
	slices.SortFunc(vacancies, func(a, b *vacancy) int { return cmp.Compare(a.node.Name, b.node.Name) })
	return searches, vacancies
}

func (l *ledger) endSearch(s search, began time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// A hold that began meanwhile has moved it back.
	if s.checked.Equal(s.since) {
		s.checked = began
	}
}

// fill moves a shape's pods to the vacancies, and reports whether it used up all their room.
func (p *plugin) fill(s search, vacancies []*vacancy) (exhausted bool) {
	affinity := nodeaffinity.GetRequiredNodeAffinity(s.pod)
	for _, v := range vacancies {
		if v.since.Before(s.since) || p.tracker.Access(v.node, s.needs) != readiness.Open {
			continue
		}
		if matches, _ := affinity.Match(v.node); !matches || repels(v.node, s.pod, nil) {
			continue
		}
		if v.room.NodeInfo == nil {
			v.room = p.cluster.roomOn(v.node, p.ledger.comingTo(v.node.Name))
		}
		for v.room.fits(s.pod) {
			if !p.moveOne(s.shape, v.node.Name) {
				return false
			}
			if v.room.AddPod(s.pod); s.probe {
				return false
			}
		}
	}
	return true
}

func (l *ledger) comingTo(node string) []*corev1.Pod {
	l.mu.Lock()
	defer l.mu.Unlock()
	var pods []*corev1.Pod
	for _, group := range []byNode{l.placed, l.moving} {
		for e := range group[node] {
			pods = append(pods, e.pod)
		}
	}
	return pods
}

// moveOne ends the hold that is likely to last longest: the one on the newest node.
func (p *plugin) moveOne(s *shape, to string) bool {
	l := p.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	var chosen *entry
	var waiting waitingPod
	for e := range s.held {
		if chosen != nil && cmp.Or(e.hold.node.CreationTimestamp.Compare(chosen.hold.node.CreationTimestamp.Time), byPriorityThenAge(chosen, e)) < 0 {
			continue
		}
		if p.tracker.Access(e.hold.node, e.needs) == readiness.Open {
			// It is about to be released where it is.
			continue
		}
		if w := p.handle.GetWaitingPod(e.pod.UID); w != nil {
			chosen, waiting = e, w
		}
	}
	if chosen == nil {
		// A hold that the framework has not registered yet is tried again.
		l.moveSoon()
		return false
	}
	chosen.moved, chosen.movingTo = true, to
	l.moving.add(to, chosen)
	p.reject(chosen, waiting, moved, nil)
	return true
}

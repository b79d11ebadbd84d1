package waiting

import (
	"cmp"
	"slices"
	"strings"

	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/room/fit"
	"github.com/daemongate/daemongate/internal/scheduler/report"
)

// review brings one node's pods in line with what is true now.
func (b *Board) review(name string) {
	// 1. End the placements that cannot go on.
	node := b.caches.node(name)
	var bids []*bid
	for _, e := range slices.SortedFunc(slices.Values(b.onNode[name].UnsortedList()), byPriorityThenAge) {
		if e.phase == binding && fit.InGang(e.pod) {
			b.recall(e)
		}
		open := e.phase == held && b.checkHold(e, node)
		if e.phase == held {
			bids = append(bids, &bid{class: e.class, pods: []*entry{e}, here: true, open: open})
		}
	}
	if node == nil {
		delete(b.declined, name)
		return
	}

	// 2. Share out the room among the holds that remain and the pods elsewhere that could use it.
	// A release is final, so all that outrank it line up, also one that is in a cycle right now.
	b.markConcerned(node, func(c *class) bool {
		return slices.ContainsFunc(bids, func(here *bid) bool { return here.open && here.priority < c.priority }) && b.canUse(c, node)
	})
	shares := b.share(node, append(bids, b.bidsFromElsewhere(node)...))

	// 3. Release the holds that have room and their agents, and end those that have no room.
	for _, e := range shares.release {
		b.release(e)
	}
	for _, e := range shares.noRoom {
		b.endHold(e, noRoom, "")
	}

	// 4. Make the offers. A cycle would find a leaving pod's room taken, so they wait for the review that follows it.
	if slices.ContainsFunc(b.onNode[name].UnsortedList(), func(e *entry) bool { return e.phase == leaving }) {
		return
	}
	for _, e := range shares.offers {
		b.log(e, "Offered room to pod", name, "its agents let it in there, and it seems to fit")
		b.setOffer(e, name)
		e.next = Offered
		if e.phase == held {
			b.endHold(e, moved, name)
		} else {
			b.activate(e)
		}
	}
	if len(b.offers[name]) == 0 {
		delete(b.declined, name)
	}
}

func priorityOf(e *entry) int32 { return corev1helpers.PodPriority(e.pod) }

func byPriorityThenAge(x, y *entry) int {
	return cmp.Or(cmp.Compare(priorityOf(y), priorityOf(x)), x.pod.CreationTimestamp.Compare(y.pod.CreationTimestamp.Time), cmp.Compare(x.pod.Name, y.pod.Name))
}

// recall rejects a gang's member that waits in another plugin's Permit while its
// node closes. PreBind would be too late: the other members are bound by then.
func (b *Board) recall(e *entry) {
	access, blockers, fault := b.CheckFresh(e.pod, e.node)
	if pod := b.handle.GetWaitingPod(e.pod.UID); pod != nil && len(pod.GetPendingPlugins()) > 0 && fault == nil && access < readiness.LastResort {
		b.refuse(e, report.Describe(blockers))
		pod.Reject(config.PluginName, strings.Join(report.Reasons(blockers), ", "))
	}
}

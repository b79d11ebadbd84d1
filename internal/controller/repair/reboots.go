package repair

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/daemongate/daemongate/internal/controller/view"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/starttime"
)

const (
	watchPeriod = 250 * time.Millisecond
	// maxPause is the longest time between two runs of the loop that is not a gap, in which events could have been missed.
	// catchUp is how long the caches may be out of step after a gap.
	maxPause, catchUp = 5 * time.Second, 10 * time.Second
	// keepFor is how long a reboot is remembered after its last suspect was seen. A slow image pull can make a suspect show late.
	keepFor = 30 * time.Minute
	// oldReadyStandsAfter is how long after a reboot an agent's old Ready is taken as true, if the kubelet has not withdrawn it.
	oldReadyStandsAfter = 30 * time.Second
)

// Reboots follows each node from a change of its bootID until its agents are back. Every replica has its own,
// in memory only, so it reports nothing about a reboot that it did not see.
type Reboots struct {
	cluster *view.View

	mu     sync.Mutex
	byNode map[string]*reboot
	// lastLook is when the loop last ran, and lastGap when it last found that it could have missed something.
	lastLook, lastGap time.Time
}

type reboot struct {
	node  types.UID
	began time.Time
	// before has the status timestamps of each pod that was on the node when the reboot was seen.
	before map[types.UID]starttime.Stamps
	// seenUp is when this process first saw a pod's new sandbox.
	seenUp map[types.UID]time.Time
	// agents has each agent's first Ready since the reboot, by the UID of its DaemonSet.
	agents map[types.UID]*returned
	// oldReady has the DaemonSets whose pod last showed its Ready from before the reboot.
	oldReady map[types.UID]bool
	// gap says that a watch was down, or this process stalled, before the agents were back, so that the order of events is not known.
	gap, allBack bool
	lastSuspect  time.Time
}

type returned struct {
	starttime.Comeback
	seen time.Time
}

// suspect is a pod that came back ahead of an agent. Whether it needs that agent is not known yet.
type suspect struct {
	pod   *corev1.Pod
	agent *policy.Agent
	// backSince is zero while the agent is not back. proven is false until then.
	backSince time.Time
	proven    bool
}

// WatchReboots returns a Reboots that follows the View's nodes. Call it before the View starts.
func WatchReboots(cluster *view.View) (*Reboots, error) {
	r := &Reboots{cluster: cluster, byNode: map[string]*reboot{}}
	return r, cluster.OnNodeUpdate(func(old, node *corev1.Node) {
		was, is := old.Status.NodeInfo.BootID, node.Status.NodeInfo.BootID
		if old.UID == node.UID && was != "" && is != "" && was != is && len(cluster.RepairedAgents(node.Name)) > 0 {
			r.begin(node)
		}
	})
}

func (r *Reboots) begin(node *corev1.Node) {
	boot := &reboot{
		node: node.UID, began: time.Now(), lastSuspect: time.Now(),
		before: map[types.UID]starttime.Stamps{}, seenUp: map[types.UID]time.Time{}, agents: map[types.UID]*returned{}, oldReady: map[types.UID]bool{},
	}
	for _, pod := range r.cluster.Pods(node.Name) {
		boot.before[pod.UID] = starttime.StampsOf(pod)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	boot.gap = time.Since(r.lastLook) > maxPause || time.Since(r.lastGap) < catchUp
	r.byNode[node.Name] = boot
}

// Run watches until ctx ends.
func (r *Reboots) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		blind := r.cluster.Check(ctx) != nil
		r.mu.Lock()
		defer r.mu.Unlock()
		blind = blind || (!r.lastLook.IsZero() && time.Since(r.lastLook) > maxPause)
		if blind {
			r.lastGap = time.Now()
		}
		r.lastLook = time.Now()
		maps.DeleteFunc(r.byNode, func(name string, boot *reboot) bool {
			node := r.cluster.Node(name)
			return node == nil || node.UID != boot.node || time.Since(boot.lastSuspect) > keepFor
		})
		for name, boot := range r.byNode {
			if !boot.allBack {
				boot.gap = boot.gap || blind
				r.follow(name, boot, time.Now())
			}
		}
	}, watchPeriod)
}

func (r *Reboots) follow(node string, boot *reboot, now time.Time) {
	for _, pod := range r.cluster.Pods(node) {
		if boot.seenUp[pod.UID].IsZero() && !boot.sandboxOf(pod).IsZero() {
			boot.seenUp[pod.UID] = now
		}
	}
	boot.allBack = true
	for _, daemon := range r.cluster.RepairedAgents(node) {
		id := daemon.DaemonSet.UID
		// Only the first comeback counts. A later one follows a restart or an update of the agent, which breaks no running pod.
		if boot.agents[id] == nil {
			boot.agents[id] = boot.returnOf(id, daemon.Pods, now)
		}
		boot.allBack = boot.allBack && boot.agents[id] != nil
	}
}

// returnOf returns the DaemonSet's comeback, or nil if it is not back.
// If it was never seen down, the comeback is empty and no pod is ahead of it.
func (b *reboot) returnOf(daemonSet types.UID, pods []*corev1.Pod, now time.Time) *returned {
	for _, pod := range pods {
		before, wasThere := b.before[pod.UID]
		c, back := starttime.ComebackOf(pod, before)
		switch {
		case back && !wasThere && b.oldReady[daemonSet]:
			return &returned{seen: now}
		case back:
			return &returned{c, now}
		case wasThere && pod.DeletionTimestamp == nil:
			b.oldReady[daemonSet] = !starttime.ReadyAt(pod).IsZero()
		}
	}
	if b.oldReady[daemonSet] && now.Sub(b.began) > oldReadyStandsAfter {
		return &returned{seen: now}
	}
	return nil
}

// sandboxOf returns when the pod got its new sandbox. It returns zero if the pod has none yet, came after the reboot,
// is being deleted, or has passed its mesh's validation.
func (b *reboot) sandboxOf(pod *corev1.Pod) time.Time {
	before, wasThere := b.before[pod.UID]
	if !wasThere || pod.DeletionTimestamp != nil || starttime.PassedValidation(pod, before) {
		return time.Time{}
	}
	return starttime.NewSandbox(pod, before)
}

func (r *Reboots) suspects() (all []suspect) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, node := range slices.Sorted(maps.Keys(r.byNode)) {
		boot, pods := r.byNode[node], r.cluster.Pods(node)
		for _, daemon := range r.cluster.RepairedAgents(node) {
			back := boot.agents[daemon.DaemonSet.UID]
			isDown := !slices.ContainsFunc(daemon.Pods, func(pod *corev1.Pod) bool { return !starttime.ReadyAt(pod).IsZero() })
			for _, pod := range pods {
				sandbox, seenUp := boot.sandboxOf(pod), boot.seenUp[pod.UID]
				switch {
				case sandbox.IsZero():
				case back != nil:
					// If the node's clock was set back, the timestamps can be in the wrong order. So this process must have seen the same order.
					if ahead, proven := back.Judge(sandbox, daemon.Agent.MinReady); ahead {
						all = append(all, suspect{pod, daemon.Agent, back.seen, proven && !boot.gap && !seenUp.IsZero() && seenUp.Before(back.seen)})
					}
				case isDown && !seenUp.IsZero() && time.Since(seenUp) > starttime.WorkBeforeReady:
					all = append(all, suspect{pod: pod, agent: daemon.Agent})
				}
			}
		}
	}
	return all
}

// keep extends the time for which a node's reboot is remembered, since it still has a victim.
func (r *Reboots) keep(node string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if boot := r.byNode[node]; boot != nil {
		boot.lastSuspect = time.Now()
	}
}

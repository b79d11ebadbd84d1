package plugin

import (
	"sync"

	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// orderedFramework has the plugin's and the scheduler's rejections of a waiting pod take turns.
// Kubernetes notes a rejection under a read lock. Two at once set the same flag to the same
// value, which does no harm, but the race detector would fail the test for it.
type orderedFramework struct {
	framework.Framework
	rejecting *sync.Mutex
}

func (f orderedFramework) RejectWaitingPod(uid types.UID) bool {
	f.rejecting.Lock()
	defer f.rejecting.Unlock()
	return f.Framework.RejectWaitingPod(uid)
}

func (f orderedFramework) GetWaitingPod(uid types.UID) fwk.WaitingPod {
	if pod := f.Framework.GetWaitingPod(uid); pod != nil {
		return orderedPod{pod, f.rejecting}
	}
	return nil
}

type orderedPod struct {
	fwk.WaitingPod
	rejecting *sync.Mutex
}

func (p orderedPod) Reject(plugin, message string) bool {
	p.rejecting.Lock()
	defer p.rejecting.Unlock()
	// Preemption does not come through here. Allow for no plugin only takes the pod's write lock, which orders it too.
	p.Allow("")
	defer p.Allow("")
	return p.WaitingPod.Reject(plugin, message)
}

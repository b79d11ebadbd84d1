package audit

import (
	"context"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/cli/workloads"
)

// Outcome is what an audit found, for other commands to count.
type Outcome struct {
	// Checked counts the running pods. InDoubt counts the pods for which the timestamps cannot tell whether some agent was ready.
	Checked, InDoubt int
	// Early has the pods that started before an agent, by workload.
	Early map[workloads.Ref][]EarlyPod
}

// Outcome judges the pods that were read. The survey must be finished.
func (u *Auditor) Outcome(ctx context.Context) Outcome {
	r := u.judgeAll(ctx).report()
	early, inDoubt := map[workloads.Ref][]EarlyPod{}, sets.New[string]()
	for _, f := range r.Findings {
		early[f.Ref] = f.Pods
	}
	for _, d := range r.CannotTell {
		inDoubt.Insert(d.Pods...)
	}
	return Outcome{Checked: u.running, InDoubt: inDoubt.Len(), Early: early}
}

package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/pkg/audit"
	"github.com/daemongate/daemongate/pkg/survey"
)

type auditReport struct {
	origin
	Agents      []string `json:"agents"`
	PodsChecked int      `json:"podsChecked"`
	// Findings are by workload.
	Findings []finding `json:"findings"`
	// CannotTell is by agent and reason.
	CannotTell []doubt `json:"cannotTell"`
	// Commands would restart the findings for which that is safe.
	Commands []string `json:"commands"`
}

type workload struct {
	Namespace string `json:"namespace"`
	Kind      string `json:"kind"`
	Name      string `json:"name"`
}

// restartsSafely is true where a deleted pod is known to be made again, and to count as no failure.
func (w workload) restartsSafely() bool {
	return slices.Contains([]string{"Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController"}, w.Kind)
}

type finding struct {
	workload
	Pods []earlyPod `json:"pods"`
}

// earlyPod appears once for each agent that the pod missed.
type earlyPod struct {
	Name         string      `json:"name"`
	Node         string      `json:"node"`
	Agent        string      `json:"agent"`
	Started      metav1.Time `json:"started"`
	GapSeconds   int         `json:"gapSeconds"`
	StillUnready bool        `json:"agentStillUnready"`
}

type doubtKind struct {
	Agent  string      `json:"agent"`
	Reason audit.Doubt `json:"reason"`
}

type doubt struct {
	doubtKind
	// Pods are namespace/name.
	Pods []string `json:"pods"`
}

type auditBuilder struct {
	report   auditReport
	findings map[workload][]earlyPod
	doubts   map[doubtKind][]string
}

func newAuditBuilder() *auditBuilder {
	return &auditBuilder{findings: map[workload][]earlyPod{}, doubts: map[doubtKind][]string{}}
}

func (b *auditBuilder) finding(pod *runningPod, agent string, r audit.Result) {
	b.findings[pod.workload] = append(b.findings[pod.workload],
		earlyPod{pod.name, pod.node, agent, metav1.NewTime(pod.start.Latest), int(r.Gap.Seconds()), r.StillUnready})
}

func (b *auditBuilder) doubt(pod *runningPod, agent string, why audit.Doubt) {
	kind := doubtKind{agent, why}
	b.doubts[kind] = append(b.doubts[kind], pod.workload.Namespace+"/"+pod.name)
}

// podsPerCommand keeps a line within any shell's limit.
const podsPerCommand = 50

func (b *auditBuilder) finish(kubectl string) *auditReport {
	r := &b.report
	r.Findings, r.CannotTell, r.Commands = []finding{}, []doubt{}, []string{}
	for _, w := range slices.SortedFunc(maps.Keys(b.findings), func(a, b workload) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	}) {
		pods := b.findings[w]
		slices.SortFunc(pods, func(a, b earlyPod) int {
			return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Agent, b.Agent), cmp.Compare(b.GapSeconds, a.GapSeconds))
		})
		// An agent of several DaemonSets counts once, with its longest gap.
		f := finding{w, slices.CompactFunc(pods, func(a, b earlyPod) bool { return a.Name == b.Name && a.Agent == b.Agent })}
		if r.Findings = append(r.Findings, f); !w.restartsSafely() {
			continue
		}
		for names := range slices.Chunk(f.podNames(), podsPerCommand) {
			r.Commands = append(r.Commands, fmt.Sprintf("%s delete pod -n %s %s", kubectl, w.Namespace, strings.Join(names, " ")))
		}
	}
	for kind, pods := range b.doubts {
		slices.Sort(pods)
		r.CannotTell = append(r.CannotTell, doubt{kind, slices.Compact(pods)})
	}
	slices.SortFunc(r.CannotTell, func(a, b doubt) int { return cmp.Or(cmp.Compare(a.Agent, b.Agent), cmp.Compare(a.Reason, b.Reason)) })
	return r
}

func (f finding) podNames() []string {
	names := make([]string, len(f.Pods))
	for i, pod := range f.Pods {
		names[i] = pod.Name
	}
	return slices.Compact(names)
}

func (r *auditReport) draw(s *screen) {
	switch {
	case len(r.Findings) > 0:
		r.drawFindings(s)
	case len(r.Agents) == 0:
		s.line("No agent was found, so nothing was audited. Name yours with --config.")
	default:
		s.line(fmt.Sprintf("No finding among %s, for %s.", count(r.PodsChecked, "running pod"), strings.Join(r.Agents, ", ")))
	}
	if len(r.CannotTell) == 0 {
		return
	}
	s.paragraph("For these the timestamps cannot tell. They are not findings.")
	var rows [][]string
	for _, d := range r.CannotTell {
		rows = append(rows, []string{d.Agent, strconv.Itoa(len(d.Pods)), string(d.Reason), survey.Abridge(d.Pods)})
	}
	s.table("AGENT|PODS|WHY|SUCH AS", rows)
}

func (r *auditReport) drawFindings(s *screen) {
	var rows [][]string
	var bare []string
	pods, stillUnready := 0, false
	for _, f := range r.Findings {
		for _, name := range f.podNames() {
			if pods++; !f.restartsSafely() {
				bare = append(bare, f.Namespace+"/"+name)
			}
		}
		for _, pod := range f.Pods {
			gap := strconv.Itoa(pod.GapSeconds) + "s"
			if pod.StillUnready {
				gap, stillUnready = gap+" and counting", true
			}
			rows = append(rows, []string{f.Namespace, strings.ToLower(f.Kind) + "/" + f.Name, pod.Name, pod.Node, pod.Agent, gap})
		}
	}
	s.line(fmt.Sprintf("%d of %s started before an agent that they need.", pods, count(r.PodsChecked, "running pod")))
	s.table("NAMESPACE|WORKLOAD|POD|NODE|AGENT|TOO EARLY BY", rows)
	if stillUnready {
		s.paragraph("An agent is still not ready. Mend it first: kubectl daemongate status")
	}
	if len(r.Commands) > 0 {
		s.paragraph("To restart just these (deleting does not heed PodDisruptionBudgets):")
		for _, command := range r.Commands {
			s.line("  " + command)
		}
	}
	if len(bare) > 0 {
		s.paragraph("Deleting could lose these, or fail their job, so restart them yourself: " + strings.Join(bare, " "))
	}
}

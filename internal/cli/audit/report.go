package audit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/daemongate/daemongate/internal/cli/output"
	"github.com/daemongate/daemongate/internal/cli/session"
	"github.com/daemongate/daemongate/internal/cli/workloads"
	"github.com/daemongate/daemongate/internal/starttime"
	"github.com/daemongate/daemongate/internal/survey"
)

type report struct {
	session.Origin
	Agents      []string `json:"agents"`
	PodsChecked int      `json:"podsChecked"`
	// Findings are by workload.
	Findings []finding `json:"findings"`
	// CannotTell is by agent and reason.
	CannotTell []doubt `json:"cannotTell"`
	// NoSandbox are the pods that were bound ahead of an agent, and have not started.
	NoSandbox []sandboxless `json:"noSandbox"`
	// Commands would replace those of the findings' pods that can be replaced safely. Their order matters.
	Commands []string `json:"commands"`
	// RestartYourself are the other findings' pods, as namespace/name.
	RestartYourself []string `json:"restartYourself,omitempty"`

	checkedNothing bool
}

type finding struct {
	workloads.Ref
	Pods []EarlyPod `json:"pods"`
	// agent is the index of the first agent that the workload belongs to, or noAgent.
	agent int
}

// sandboxless is a bound pod that has no sandbox, and so cannot start.
type sandboxless struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Node      string `json:"node"`
	Agent     string `json:"agent"`
}

// EarlyPod is a pod that started before an agent. It appears once for each agent that it missed.
type EarlyPod struct {
	Name         string      `json:"name"`
	Node         string      `json:"node"`
	Agent        string      `json:"agent"`
	Started      metav1.Time `json:"started"`
	GapSeconds   int         `json:"gapSeconds"`
	StillUnready bool        `json:"agentStillUnready"`

	uid   types.UID
	ready bool
}

type doubtKind struct {
	Agent  string          `json:"agent"`
	Reason starttime.Doubt `json:"reason"`
}

type doubt struct {
	doubtKind
	// Pods are namespace/name.
	Pods []string `json:"pods"`
}

type auditResults struct {
	findings    map[workloads.Ref]*finding
	doubts      map[doubtKind][]string
	sandboxless []sandboxless
}

func newAuditResults() *auditResults {
	return &auditResults{map[workloads.Ref]*finding{}, map[doubtKind][]string{}, []sandboxless{}}
}

func (a *auditResults) finding(pod *boundPod, agent string, r starttime.Result) {
	f := cmp.Or(a.findings[pod.workload], &finding{Ref: pod.workload, agent: pod.agent})
	f.Pods = append(f.Pods, EarlyPod{pod.name, pod.node, agent, metav1.NewTime(pod.start.Latest), int(r.Gap.Seconds()), r.StillUnready, pod.uid, pod.ready})
	a.findings[pod.workload] = f
}

func (a *auditResults) doubt(pod *boundPod, agent string, why starttime.Doubt) {
	kind := doubtKind{agent, why}
	a.doubts[kind] = append(a.doubts[kind], pod.workload.Namespace+"/"+pod.name)
}

func (a *auditResults) noSandbox(pod *boundPod, agent string) {
	a.sandboxless = append(a.sandboxless, sandboxless{pod.workload.Namespace, pod.name, pod.node, agent})
}

func (a *auditResults) report() *report {
	r := &report{Findings: []finding{}, CannotTell: []doubt{}, NoSandbox: a.sandboxless}
	for _, f := range slices.SortedFunc(maps.Values(a.findings), func(a, b *finding) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	}) {
		slices.SortFunc(f.Pods, func(a, b EarlyPod) int {
			return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Agent, b.Agent), cmp.Compare(b.GapSeconds, a.GapSeconds))
		})
		// An agent of several DaemonSets counts once, with its longest gap.
		f.Pods = slices.CompactFunc(f.Pods, func(a, b EarlyPod) bool { return a.Name == b.Name && a.Agent == b.Agent })
		r.Findings = append(r.Findings, *f)
	}
	for kind, pods := range a.doubts {
		slices.Sort(pods)
		r.CannotTell = append(r.CannotTell, doubt{kind, slices.Compact(pods)})
	}
	slices.SortFunc(r.CannotTell, func(a, b doubt) int { return cmp.Or(cmp.Compare(a.Agent, b.Agent), cmp.Compare(a.Reason, b.Reason)) })
	return r
}

// distinctPods returns each pod once, however many agents it missed.
func (f finding) distinctPods() []EarlyPod {
	return slices.CompactFunc(slices.Clone(f.Pods), func(a, b EarlyPod) bool { return a.Name == b.Name })
}

func (r *report) Draw(s *output.Screen) {
	switch {
	case len(r.Findings) > 0:
		r.drawFindings(s)
	case r.checkedNothing:
	case len(r.Agents) == 0:
		s.Line("No agent was found, so nothing was audited. Name yours with --config.")
	default:
		s.Line(fmt.Sprintf("No finding among %s, for %s.", output.Count(r.PodsChecked, "running pod"), strings.Join(r.Agents, ", ")))
	}
	r.drawSandboxless(s)
	if len(r.CannotTell) == 0 {
		return
	}
	s.Paragraph("For these the timestamps cannot tell. They are not findings.")
	var rows [][]string
	for _, d := range r.CannotTell {
		rows = append(rows, []string{d.Agent, strconv.Itoa(len(d.Pods)), string(d.Reason), survey.Abridge(d.Pods)})
	}
	s.Table("AGENT|PODS|WHY|SUCH AS", rows)
}

func (r *report) drawSandboxless(s *output.Screen) {
	var rows [][]string
	for _, pod := range r.NoSandbox {
		rows = append(rows, []string{pod.Namespace, pod.Name, pod.Node, pod.Agent})
	}
	if len(rows) > 0 {
		s.Paragraph("These are bound to a node where an agent that they need is not ready, and report no sandbox. Mend the agent, and they start by themselves.")
		s.Table("NAMESPACE|POD|NODE|AGENT", rows)
	}
}

func (r *report) drawFindings(s *output.Screen) {
	var rows [][]string
	pods, stillUnready := 0, false
	for _, f := range r.Findings {
		pods += len(f.distinctPods())
		for _, pod := range f.Pods {
			gap := strconv.Itoa(pod.GapSeconds) + "s"
			if pod.StillUnready {
				gap, stillUnready = gap+" and counting", true
			}
			rows = append(rows, []string{f.Namespace, strings.ToLower(f.Kind) + "/" + f.Name, pod.Name, pod.Node, pod.Agent, gap})
		}
	}
	s.Line(fmt.Sprintf("%d of %s started before an agent that they need.", pods, output.Count(r.PodsChecked, "running pod")))
	s.Table("NAMESPACE|WORKLOAD|POD|NODE|AGENT|TOO EARLY BY", rows)
	if stillUnready {
		s.Paragraph("An agent is still not ready. Mend it first: kubectl daemongate status")
	}
	if len(r.Commands) > 0 {
		s.Paragraph("To replace just these, one at a time. The commands stop where a PodDisruptionBudget forbids an eviction:")
		s.Block(strings.Join(r.Commands, " &&\n"))
	}
	if len(r.RestartYourself) > 0 {
		s.Paragraph("An eviction could lose these, fail their job or stop their service, so restart them yourself: " + strings.Join(r.RestartYourself, " "))
	}
}

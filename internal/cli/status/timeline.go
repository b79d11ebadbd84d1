package status

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/daemongate/daemongate/internal/cli/inquiry"
	"github.com/daemongate/daemongate/internal/cli/output"
	"github.com/daemongate/daemongate/internal/cli/session"
	"github.com/daemongate/daemongate/internal/install/puller"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/readiness"
)

// timeline is how one node started up.
type timeline struct {
	Timeline []milestone `json:"timeline,omitempty"`
	// Untimed has happened too, at a time that nothing records.
	Untimed []untimedMilestone `json:"untimed,omitempty"`
}

type milestone struct {
	Time    metav1.Time `json:"time"`
	Seconds int         `json:"secondsAfterRegistration"`
	Event   string      `json:"event"`
	Agent   string      `json:"agent,omitempty"`
	Images  string      `json:"images,omitempty"`
}

type untimedMilestone struct {
	Event string `json:"event"`
	Agent string `json:"agent,omitempty"`
	Why   string `json:"why"`
}

func (t *timeline) add(node *corev1.Node, at time.Time, event, agent string) {
	at = slices.MaxFunc([]time.Time{at, node.CreationTimestamp.Time}, time.Time.Compare)
	t.Timeline = append(t.Timeline, milestone{metav1.NewTime(at), int(at.Sub(node.CreationTimestamp.Time).Seconds()), event, agent, ""})
}

func timelineOf(ctx context.Context, sess *session.Session, cluster *inquiry.Inspection, node *corev1.Node) (t timeline) {
	t.add(node, node.CreationTimestamp.Time, "registered", "")
	reported := func(at time.Time, event, agent string) {
		if cluster.ClockIsAhead(node.Name) {
			t.Untimed = append(t.Untimed, untimedMilestone{event, agent, "the node's clock is ahead"})
		} else {
			t.add(node, at, event, agent)
		}
	}
	if ready := kube.NodeReadyCondition(node); ready.Status == corev1.ConditionTrue {
		reported(ready.LastTransitionTime.Time, "Ready", "")
	}
	verdicts := cluster.Verdicts(node.Name)
	for i := range cluster.VisibleAgents().Each() {
		agent, v := &cluster.Policy.Agents[i], verdicts[i]
		var why string
		switch {
		case v.State != readiness.Ready || !v.Runs || v.Cause != "":
			continue
		case agent.CSIDriver != "":
			why = "a CSINode does not say when a driver registered"
		case agent.ReadyWhen != nil && agent.ReadyWhen.Expression != nil:
			why = "nothing says since when an expression has been true"
		default:
			reported(v.Since, "agent ready", v.Agent)
			continue
		}
		if at := lastPodReady(cluster.Tracker.Daemons(node.Name, needs.Needs{Agents: policy.Only(i)})); !at.IsZero() {
			reported(at, "agent pod Ready", v.Agent)
		}
		t.Untimed = append(t.Untimed, untimedMilestone{"agent ready", v.Agent, why})
	}
	addPulls(ctx, sess, &t, node)
	slices.SortStableFunc(t.Timeline, func(a, b milestone) int { return a.Time.Compare(b.Time.Time) })
	return t
}

func lastPodReady(daemons []needs.Daemon) (last time.Time) {
	for _, daemon := range daemons {
		for _, pod := range daemon.Pods {
			if ready := podutil.GetPodReadyCondition(pod.Status); podutil.IsPodReady(pod) && ready.LastTransitionTime.After(last) {
				last = ready.LastTransitionTime.Time
			}
		}
	}
	return last
}

// addPulls adds prepull's milestones from the leader's events, which last an hour. It adds none if the user may not read events.
func addPulls(ctx context.Context, sess *session.Session, t *timeline, node *corev1.Node) {
	events, err := sess.Client.CoreV1().Events(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(node.UID)})
	if err != nil {
		return
	}
	slices.SortFunc(events.Items, func(a, b corev1.Event) int { return a.EventTime.Compare(b.EventTime.Time) })
	for _, event := range events.Items {
		if text := map[string]string{puller.Started: "pull started", puller.Finished: "pull ended"}[event.Reason]; text != "" {
			t.add(node, event.EventTime.Truncate(time.Second), text, "")
			t.Timeline[len(t.Timeline)-1].Images = event.Message
		}
	}
}

func (t *timeline) Draw(s *output.Screen) {
	var rows [][]string
	for _, m := range t.Timeline {
		event := strings.TrimSuffix(strings.Replace(m.Event, "agent", m.Agent, 1)+": "+m.Images, ": ")
		rows = append(rows, []string{m.Time.UTC().Format(time.RFC3339), "+" + (time.Duration(m.Seconds) * time.Second).String(), event})
	}
	for _, m := range t.Untimed {
		rows = append(rows, []string{"unknown", "-", strings.Replace(m.Event, "agent", m.Agent, 1) + " (" + m.Why + ")"})
	}
	s.Table("TIME|AFTER|EVENT", rows)
}

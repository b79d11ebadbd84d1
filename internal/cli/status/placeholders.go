package status

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/internal/cli/output"
	"github.com/daemongate/daemongate/internal/cli/session"
	"github.com/daemongate/daemongate/internal/install/placeholders"
)

// addPlaceholders adds the controller's placeholder decision to each node. It adds none if they cannot be read, or the controller is down.
func (r *report) addPlaceholders(ctx context.Context, sess *session.Session, src *session.Source) {
	if len(r.Nodes) == 0 {
		return
	}
	decisions, err := sess.Client.CoreV1().ConfigMaps(placeholders.Namespace).Get(ctx, placeholders.Namespace, metav1.GetOptions{})
	if err != nil || len(decisions.Data) == 0 || !sess.ControllerRuns(ctx, src) {
		return
	}
	for i, node := range r.Nodes {
		r.Nodes[i].Placeholder = placeholders.Decision(decisions.Data[node.Name])
	}
}

func (r *report) drawPlaceholders(s *output.Screen) {
	var rows [][]string
	for _, node := range r.Nodes {
		if node.Placeholder != "" {
			rows = append(rows, []string{node.Name, string(node.Placeholder), node.Placeholder.Explain()})
		}
	}
	if len(rows) > 0 {
		s.Table("CLOSED NODE|PLACEHOLDER|SO", rows)
	}
}

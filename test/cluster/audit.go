package cluster

import (
	"bytes"
	"encoding/json"
	"os"
	"path"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
)

// The users that the two schedulers and the controller run as.
const (
	stockAccount   = "stock-scheduler"
	StockUser      = "system:serviceaccount:kube-system:" + stockAccount
	DaemongateUser = "system:serviceaccount:daemongate-system:daemongate"
	ControllerUser = DaemongateUser + "-controller"
)

const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata
    users: ["` + StockUser + `", "` + DaemongateUser + `", "` + ControllerUser + `"]
    verbs: [create, update, patch, delete, deletecollection]
`

// Write is a request that changes something, whether it was allowed or not.
type Write struct {
	// Resource is, for instance, "nodes" or "pods/binding".
	Resource, Name string
}

// Writes returns a scheduler's writes so far, in order, from the API server's audit log.
func (c *Cluster) Writes(user string) ([]Write, error) {
	data, err := os.ReadFile(c.path("audit.log"))
	if err != nil {
		return nil, err
	}
	var writes []Write
	for line := range bytes.Lines(data[c.auditFrom:]) {
		var event auditv1.Event
		// The server may be in the middle of a line, or have been killed there.
		if json.Unmarshal(line, &event) == nil && event.User.Username == user && event.ObjectRef != nil {
			writes = append(writes, Write{path.Join(event.ObjectRef.Resource, event.ObjectRef.Subresource), event.ObjectRef.Name})
		}
	}
	return writes, nil
}

// CountWrites counts writes by resource, with a node's status as the node.
func CountWrites(writes []Write) map[string]int {
	counts := map[string]int{}
	for _, w := range writes {
		if w.Resource == "nodes/status" {
			w.Resource = "nodes"
		}
		counts[w.Resource]++
	}
	return counts
}

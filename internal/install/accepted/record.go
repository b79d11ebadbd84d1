// Package accepted keeps a bad configuration from taking effect. The leader records the one that it
// runs in its status ConfigMap, and a replica whose own file is bad starts with that one instead.
package accepted

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/internal/config/yamlfile"
)

// The keys in the status ConfigMap.
const recordKey, rejectionKey = "accepted.json", "rejected.json"

const (
	// remembered is how many digests Record.Earlier keeps: twice the number of revisions that Helm and Argo CD keep.
	remembered = 20
	// maxBytes limits the record, so that the ConfigMap also has room for the leader's view.
	maxBytes = 512 << 10
)

// Record is the configuration that the last leader ran.
type Record struct {
	Config json.RawMessage `json:"config"`
	// Earlier has the digests of the configurations that ran before, newest first. A rollback to one of them is accepted unchecked.
	Earlier []string `json:"earlier,omitempty"`
	// Leader is the replica that wrote the record. A leader of release 0.2.0 writes none, and leaves an old one standing.
	Leader string `json:"leader"`
}

type rejection struct {
	Digest string `json:"digest"`
	Reason string `json:"reason"`
}

// digestOf returns a hash of the file that ignores its formatting.
func digestOf(file []byte) string {
	if canonical, err := yamlfile.ToJSON(file); err == nil {
		file = canonical
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(file))
}

// RecordIn returns the record in the status ConfigMap, or nil if it has none.
func RecordIn(status *corev1.ConfigMap) *Record {
	var r Record
	if json.Unmarshal([]byte(status.Data[recordKey]), &r) != nil || len(r.Config) == 0 {
		return nil
	}
	return &r
}

// RejectionIn returns why a replica has refused this file, or "".
func RejectionIn(status *corev1.ConfigMap, file []byte) string {
	var r rejection
	if json.Unmarshal([]byte(status.Data[rejectionKey]), &r) != nil || r.Digest != digestOf(file) {
		return ""
	}
	return r.Reason
}

// Is reports whether the file is the recorded configuration.
func (r *Record) Is(file []byte) bool { return digestOf(r.Config) == digestOf(file) }

func (r *Record) hasRun(file []byte) bool {
	return r.Is(file) || slices.Contains(r.Earlier, digestOf(file))
}

// followedBy returns the record of the next configuration. r may be nil.
func (r *Record) followedBy(config []byte) Record {
	if r == nil {
		return Record{Config: config}
	}
	own := digestOf(config)
	earlier := slices.DeleteFunc(append([]string{digestOf(r.Config)}, r.Earlier...), func(digest string) bool { return digest == own })
	return Record{Config: config, Earlier: earlier[:min(len(earlier), remembered)]}
}

// Package overrides reads the ConfigMap in which an operator opens nodes for an agent in an emergency. The ConfigMap is in the namespace
// of the scheduler's Lease, and no chart owns it. Each key holds one Entry as JSON.
package overrides

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/daemongate/daemongate/internal/config/spelling"
	"github.com/daemongate/daemongate/internal/policy"
)

const (
	// Name is the name of the ConfigMap.
	Name = "daemongate-overrides"
	// Longest is how long an override may last.
	Longest = 24 * time.Hour
	// skew allows for the clock of whoever wrote an entry.
	skew = 10 * time.Minute
)

// Selection is what an override opens. With neither a Node nor a Selector, that is every node.
type Selection struct {
	// Agent is as in policy.Override.
	Agent    string `json:"agent"`
	Node     string `json:"node,omitempty"`
	Selector string `json:"selector,omitempty"`
}

// Key returns the ConfigMap's key. It is the same for the same selection, so that opening it again replaces the entry.
func (s Selection) Key() string {
	return fmt.Sprintf("override-%.5x", sha256.Sum256([]byte(s.Agent+"\x00"+s.Node+"\x00"+s.Selector)))
}

// Nodes describes the nodes.
func (s Selection) Nodes() string {
	switch {
	case s.Node != "":
		return "node " + s.Node
	case s.Selector != "":
		return "nodes with " + s.Selector
	}
	return "every node"
}

func (s Selection) String() string {
	if s.Agent == policy.AllAgents {
		return s.Nodes() + " for all agents"
	}
	return s.Nodes() + " for agent " + s.Agent
}

// Entry is one override.
type Entry struct {
	Selection
	// Since is when the override began, which the 24-hour limit counts from. If the limit counted from now, an entry that is
	// too long would turn valid on its last day.
	Since  metav1.Time `json:"since"`
	Until  metav1.Time `json:"until"`
	Reason string      `json:"reason"`
	// By is the user who set it, as their own client reported. It is not verified.
	By string `json:"by"`
}

// Compile validates the entry, and converts it to a policy.Override. agents are the names of all configured agents.
func (e Entry) Compile(agents []string, now time.Time) (policy.Override, error) {
	selector, err := labels.Parse(e.Selector)
	switch {
	case err != nil:
		err = fmt.Errorf("its selector: %w", err)
	case e.Agent != policy.AllAgents && !strings.Contains(e.Agent, "/") && !slices.Contains(agents, e.Agent):
		err = fmt.Errorf("unknown agent %.64q%s", e.Agent, spelling.Advice(e.Agent, agents))
	case e.Since.IsZero() || e.Until.IsZero():
		err = errors.New("it needs both since and until")
	case e.Since.Sub(now) > skew:
		err = errors.New("it begins in the future")
	case e.Until.Sub(e.Since.Time) > Longest:
		err = errors.New("it would last for more than 24 hours")
	}
	return policy.Override{Agent: e.Agent, Node: e.Node, Selector: selector, Until: e.Until.Time}, err
}

// Contents are the ConfigMap's entries by key, as of some moment.
type Contents struct {
	InForce map[string]Entry
	// Faults are the entries that are ignored, with the cause.
	Faults  map[string]error
	Expired []string
	// Overrides are those in force, compiled.
	Overrides []policy.Override
}

// Read parses the ConfigMap's data, and sorts the entries into those in force, the invalid and the expired.
func Read(data map[string]string, agents []string, now time.Time) Contents {
	c := Contents{InForce: map[string]Entry{}, Faults: map[string]error{}}
	for _, key := range slices.Sorted(maps.Keys(data)) {
		var entry Entry
		var override policy.Override
		// Parse strictly, or a misspelt "node" would open every node.
		err := yaml.UnmarshalStrict([]byte(data[key]), &entry)
		if err == nil {
			override, err = entry.Compile(agents, now)
		}
		switch {
		case err != nil:
			c.Faults[key] = err
		case now.Before(entry.Until.Time):
			c.InForce[key], c.Overrides = entry, append(c.Overrides, override)
		default:
			c.Expired = append(c.Expired, key)
		}
	}
	return c
}

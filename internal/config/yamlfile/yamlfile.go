// Package yamlfile reads one YAML or JSON document, as people save it.
package yamlfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"

	"go.yaml.in/yaml/v3"
)

// MaxSize limits a file, also once its aliases are written out. It is four times what a ConfigMap holds.
const MaxSize = 4 << 20

// These limits keep any file quick to parse. A configuration of 64 agents has a few thousand values.
const maxValues, maxKeys = 100_000, 1000

// Kubernetes reads YAML 1.1, in which these are booleans too.
var oldBooleans = map[string]bool{
	"y": true, "Y": true, "yes": true, "Yes": true, "YES": true, "on": true, "On": true, "ON": true,
	"n": false, "N": false, "no": false, "No": false, "NO": false, "off": false, "Off": false, "OFF": false,
}

// Read reads a file, up to one byte past MaxSize so that ToJSON can refuse one that is too large.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, MaxSize+1))
}

// ToJSON converts a file of one YAML document to JSON. It is used in place of the scheduler's own reader, which would
// silently drop a second document, and refuse a key that overrides a merged anchor.
func ToJSON(data []byte) ([]byte, error) {
	if len(data) > MaxSize {
		return nil, fmt.Errorf("the file is larger than %d MiB, which is the limit", MaxSize>>20)
	}
	var document *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var next yaml.Node
		err := decoder.Decode(&next)
		if errors.Is(err, io.EOF) {
			break
		}
		switch {
		case err != nil:
			return nil, err
		case len(next.Content) == 0 || next.Content[0].Tag == "!!null":
		case document != nil:
			return nil, fmt.Errorf("line %d: a second YAML document begins, but the file must hold one", next.Line)
		default:
			document = next.Content[0]
		}
	}
	if document == nil {
		return nil, errors.New("the file is empty")
	}
	if document.Kind != yaml.MappingNode {
		return nil, fmt.Errorf("line %d: expected the fields of a configuration", document.Line)
	}
	if err := checkKeys(document); err != nil {
		return nil, err
	}
	switch size := expandedSize(document, map[*yaml.Node]size{}); {
	case size.bytes > MaxSize:
		return nil, fmt.Errorf("with its aliases written out the file is larger than %d MiB, which is the limit", MaxSize>>20)
	case size.values > maxValues:
		return nil, fmt.Errorf("with its aliases written out the file has more than %d keys and values, which is the limit", maxValues)
	}
	readAsKubernetesDoes(document)
	var fields map[string]any
	if err := document.Decode(&fields); err != nil {
		return nil, err
	}
	return json.Marshal(fields)
}

// checkKeys returns an error for the first repeated key, or a map with too many keys.
// Left to the decoder, this would take quadratic time, and give an error for each pair of equal keys.
func checkKeys(node *yaml.Node) error {
	firstLine := map[string]int{}
	for i, child := range node.Content {
		if isKey := node.Kind == yaml.MappingNode && i%2 == 0; isKey {
			if line, repeated := firstLine[child.Value]; repeated {
				return fmt.Errorf("line %d: mapping key %.100q already defined at line %d", child.Line, child.Value, line)
			}
			if len(firstLine) == maxKeys {
				return fmt.Errorf("line %d: a map has more than %d keys, which is the limit", node.Line, maxKeys)
			}
			firstLine[child.Value] = child.Line
		}
		if err := checkKeys(child); err != nil {
			return err
		}
	}
	return nil
}

type size struct{ bytes, values int }

// expandedSize returns the node's size with its aliases written out, counting only to just past the limits.
// anchors has the size of each anchor seen so far.
func expandedSize(node *yaml.Node, anchors map[*yaml.Node]size) size {
	if node.Kind == yaml.AliasNode {
		// It is zero for an anchor that contains itself, which the decoder refuses.
		return anchors[node.Alias]
	}
	total := size{len(node.Value) + 1, 1}
	for _, child := range node.Content {
		its := expandedSize(child, anchors)
		total = size{min(total.bytes+its.bytes, MaxSize+1), min(total.values+its.values, maxValues+1)}
	}
	if node.Anchor != "" {
		anchors[node] = total
	}
	return total
}

func readAsKubernetesDoes(node *yaml.Node) {
	if value, isBoolean := oldBooleans[node.Value]; isBoolean && node.Kind == yaml.ScalarNode && node.Style == 0 {
		node.Tag, node.Value = "!!bool", strconv.FormatBool(value)
	}
	// JSON has no .nan or .inf. As text, one gets an error that names its field.
	var number float64
	if node.Tag == "!!timestamp" || (node.Tag == "!!float" && node.Decode(&number) == nil && (math.IsNaN(number) || math.IsInf(number, 0))) {
		node.Tag = "!!str"
	}
	for i, child := range node.Content {
		if isKey := node.Kind == yaml.MappingNode && i%2 == 0; !isKey {
			readAsKubernetesDoes(child)
		} else if child.Kind == yaml.ScalarNode && child.Tag != "!!merge" {
			child.Tag = "!!str"
		}
	}
}

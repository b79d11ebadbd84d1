package initialize

import (
	"strings"

	"github.com/daemongate/daemongate/internal/cli/output"
)

const commentWidth = 110

// document is YAML with comments. Each line is cleaned of line breaks and control characters, so no text can leave its comment.
type document struct{ text strings.Builder }

func (d *document) line(depth int, text string) {
	d.text.WriteString(strings.Repeat("  ", depth) + output.Clean(text) + "\n")
}

// lines adds YAML that has its own line breaks, with a prefix on each line.
func (d *document) lines(depth int, prefix, block string) {
	for line := range strings.Lines(block) {
		d.line(depth, prefix+strings.TrimSuffix(line, "\n"))
	}
}

// comment adds wrapped prose.
func (d *document) comment(depth int, text string) {
	line := "#"
	for word := range strings.FieldsSeq(text) {
		if line != "#" && len(line)+len(word) >= commentWidth {
			d.line(depth, line)
			line = "#"
		}
		line += " " + word
	}
	d.line(depth, line)
}

// section begins a top-level choice with its reason.
func (d *document) section(text string) {
	d.line(0, "")
	d.comment(0, text)
}

package output

import (
	"fmt"
	"io"
	"os"

	"k8s.io/cli-runtime/pkg/printers"
)

// Progress shows a progress line on a terminal, and writes nothing elsewhere.
type Progress struct{ To io.Writer }

// Show says how far a list has been read.
func (p Progress) Show(resource string, count int) {
	if count > 0 {
		p.write(fmt.Sprintf("Reading %s: %d", resource, count))
	}
}

// Clear empties the line.
func (p Progress) Clear() { p.write("") }

func (p Progress) write(text string) {
	if printers.IsTerminal(p.To) && os.Getenv("TERM") != "dumb" {
		fmt.Fprintf(p.To, "\r%-50s\r", text)
	}
}

package output

import (
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// The words that are coloured where they fill a cell.
var colours = map[string]string{"warming": "33", "stuck": "31", "missing": "31"}

// Screen collects the text form of a report.
type Screen struct {
	// Now is what ages are counted from.
	Now    time.Time
	text   strings.Builder
	Colour bool
}

// Line adds one line.
func (s *Screen) Line(text string) { s.text.WriteString(Clean(text) + "\n") }

// Paragraph adds an empty line and then the text. At the top of the screen it adds only the text.
func (s *Screen) Paragraph(text string) {
	s.Gap()
	s.Line(text)
}

// Block adds indented lines, for the user to copy.
func (s *Screen) Block(text string) {
	for line := range strings.Lines(text) {
		s.Line("  " + strings.TrimSuffix(line, "\n"))
	}
}

// Gap adds an empty line, unless the screen is empty.
func (s *Screen) Gap() {
	if s.text.Len() > 0 {
		s.text.WriteString("\n")
	}
}

// Table adds a table in kubectl's layout, with "|" between the header's columns. kubectl's own tab writer would count a colour as width.
func (s *Screen) Table(header string, rows [][]string) {
	s.Gap()
	rows = append([][]string{strings.Split(header, "|")}, rows...)
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i := range row {
			row[i] = Clean(row[i])
			widths[i] = max(widths[i], utf8.RuneCountInString(row[i]))
		}
	}
	for _, row := range rows {
		var line strings.Builder
		for i, cell := range row {
			padding := strings.Repeat(" ", widths[i]-utf8.RuneCountInString(cell)+3)
			if code := colours[cell]; s.Colour && code != "" {
				cell = "\x1b[" + code + "m" + cell + "\x1b[0m"
			}
			line.WriteString(cell + padding)
		}
		s.text.WriteString(strings.TrimRight(line.String(), " ") + "\n")
	}
}

// Count returns a number with its noun, such as "2 nodes".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

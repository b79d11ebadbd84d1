package yamlfile

import (
	"errors"
	"fmt"
	"strings"
)

const mostLines, longestLine = 20, 1000

// Brief cuts an error about a file down to its first lines. It returns nil for nil.
func Brief(err error) error {
	if err == nil {
		return nil
	}
	lines := strings.Split(err.Error(), "\n")
	if more := len(lines) - mostLines; more > 0 {
		lines = append(lines[:mostLines], fmt.Sprintf("and %d more faults", more))
	}
	for i, line := range lines {
		// Cut the middle of a long line, which is the value. The field's path is at the start, and the cause at the end.
		if len(line) > longestLine {
			lines[i] = strings.ToValidUTF8(line[:longestLine/2]+" ... "+line[len(line)-longestLine/2:], "")
		}
	}
	return errors.New(strings.Join(lines, "\n"))
}

// Package spelling finds the word that a user probably meant.
package spelling

import (
	"fmt"
	"strings"
)

// Advice returns the end of a message about an unknown word. It suggests the nearest known word, or else lists them all.
func Advice[T ~string](word T, known []T) string {
	if nearest, found := Nearest(word, known); found {
		return fmt.Sprintf("; did you mean %q?", nearest)
	}
	names := make([]string, len(known))
	for i, name := range known {
		names[i] = string(name)
	}
	return "; use one of " + strings.Join(names, ", ")
}

// Nearest returns the known word that is the fewest edits away, if it is near
// enough to be a slip. Letter case and surrounding spaces cost nothing.
func Nearest[T ~string](word T, known []T) (nearest T, found bool) {
	typed := strings.ToLower(strings.TrimSpace(string(word)))
	best := max(2, len(typed)/3) + 1
	for _, candidate := range known {
		if len(typed)-len(candidate) >= best {
			continue
		}
		if d := distance(typed, strings.ToLower(string(candidate))); d < best {
			nearest, found, best = candidate, true, d
		}
	}
	return nearest, found
}

// distance returns the Levenshtein distance, over bytes.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			replace := diagonal
			if a[i] != b[j] {
				replace++
			}
			diagonal = row[j+1]
			row[j+1] = min(replace, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

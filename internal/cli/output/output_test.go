package output

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestColourDoesNotMoveColumns(t *testing.T) {
	draw := func(colour bool) string {
		s := &Screen{Colour: colour}
		s.Table("STATE|CAUSE", [][]string{{"stuck", "a"}, {"excluded", "b"}})
		return s.text.String()
	}
	assert.Equal(t, "STATE      CAUSE\nstuck      a\nexcluded   b\n", draw(false))
	assert.Equal(t, strings.Replace(draw(false), "stuck", "\x1b[31mstuck\x1b[0m", 1), draw(true))
}

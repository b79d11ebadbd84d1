package repair

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/daemongate/daemongate/test/build"
)

func TestAVictimThatHasLostItsOwnerStays(t *testing.T) {
	orphan := &victim{suspect: suspect{pod: build.Pod("web").Pod, backSince: time.Now().Add(-time.Hour), proven: true}}
	assert.Equal(t, "Exempt", (&repairer{evicts: true}).blockerFromCache(orphan, false).label)
}

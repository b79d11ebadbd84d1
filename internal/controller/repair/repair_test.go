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

func TestOnlyVictimsThatCouldBeEvictedCountTowardsAHalt(t *testing.T) {
	on := func(node string) suspect { return suspect{pod: build.Pod("web").On(node).Pod, proven: true} }
	r := &repairer{hit: map[string]time.Time{}}
	r.noteHitNodes([]*victim{
		{suspect: on("evictable")}, {suspect: on("audited"), audited: true},
		{suspect: on("exempt"), lasting: decision{label: "Exempt"}}, {suspect: on("protected"), last: decision{label: protected}},
	})
	assert.Len(t, r.hit, 1)
	assert.Contains(t, r.hit, "evictable")
}

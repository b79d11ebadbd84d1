package deadline

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestQueueAgreesWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var queue Queue[int]
	model := map[int]time.Time{}
	for range 20_000 {
		key, at := random.IntN(30), time.Unix(random.Int64N(100), 0)
		switch random.IntN(8) {
		case 0:
			queue.Set(key, time.Time{})
			delete(model, key)
		case 1:
			var due []int
			for key, deadline := range model {
				if !deadline.After(at) {
					due = append(due, key)
					delete(model, key)
				}
			}
			require.ElementsMatch(t, due, queue.PopDue(at))
		default:
			queue.Set(key, at)
			model[key] = at
		}
		var next time.Time
		for _, deadline := range model {
			next = Earliest(next, deadline)
		}
		require.Equal(t, next, queue.Next())
	}
}

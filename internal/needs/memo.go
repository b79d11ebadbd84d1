package needs

import (
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"

	"github.com/daemongate/daemongate/internal/policy"
)

// memoSize covers the pods that are between PreFilter and PreBind on a busy scheduler.
const memoSize = 1024

// question is the memo's key. It identifies the objects that an expression reads, without keeping them in memory.
type question struct {
	expression                   *policy.Expression
	pod                          types.UID
	podVersion, namespaceVersion string
}

type answer struct {
	matches bool
	err     error
}

// WithMemo returns a copy of the Resolver that caches recent results of expressions.
// The cache is keyed by resourceVersion, so pods and namespaces must be as the API server gave them.
func (r *Resolver) WithMemo() *Resolver {
	remembering := *r
	remembering.memo = lru.New(memoSize)
	return &remembering
}

func (s *subject) matches(expression *policy.Expression) (bool, error) {
	if s.memo == nil || s.variables.Namespace == nil {
		return expression.Matches(&s.variables)
	}
	q := question{expression, s.pod.UID, s.pod.ResourceVersion, s.variables.Namespace.ResourceVersion}
	known, _ := s.memo.Get(q)
	a, found := known.(answer)
	if !found {
		a.matches, a.err = expression.Matches(&s.variables)
		s.memo.Add(q, a)
	}
	return a.matches, a.err
}

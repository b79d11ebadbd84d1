package routing

import (
	"fmt"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/cel/environment"

	"github.com/daemongate/daemongate/internal/kube"
)

// Scope is the pods that an admission policy or a webhook applies to.
type Scope struct {
	NamespaceSelector, ObjectSelector *metav1.LabelSelector
	MatchConditions                   []admissionv1.MatchCondition

	programs map[string]cel.Program
}

var celEnvironment = sync.OnceValues(func() (*cel.Env, error) {
	base, err := kube.CELEnvironment().Env(environment.StoredExpressions)
	if err != nil {
		return nil, err
	}
	return base.Extend(cel.Variable("object", cel.DynType), cel.Variable("request", cel.DynType))
})

// Has reports whether the pod's creation is in the scope. It returns an error for a match condition that it cannot evaluate.
func (s *Scope) Has(pod *corev1.Pod, namespace *corev1.Namespace) (bool, error) {
	if !selects(s.NamespaceSelector, namespace.Labels) || !selects(s.ObjectSelector, pod.Labels) {
		return false, nil
	}
	input := map[string]any{"object": kube.CELValue(pod), "request": map[string]string{"namespace": namespace.Name, "operation": "CREATE"}}
	for _, condition := range s.MatchConditions {
		program, err := s.compile(condition.Expression)
		if err != nil {
			return false, fmt.Errorf("condition %s: %w", condition.Name, err)
		}
		result, _, err := program.Eval(input)
		if err != nil {
			return false, fmt.Errorf("condition %s: %w", condition.Name, err)
		}
		if result != types.True {
			return false, nil
		}
	}
	return true, nil
}

func (s *Scope) compile(source string) (cel.Program, error) {
	if program := s.programs[source]; program != nil {
		return program, nil
	}
	env, err := celEnvironment()
	if err != nil {
		return nil, err
	}
	ast, issues := env.Compile(source)
	if issues.Err() != nil {
		return nil, issues.Err()
	}
	if s.programs == nil {
		s.programs = map[string]cel.Program{}
	}
	s.programs[source], err = env.Program(ast)
	return s.programs[source], err
}

func selects(selector *metav1.LabelSelector, set labels.Set) bool {
	compiled, err := metav1.LabelSelectorAsSelector(selector)
	return selector == nil || (err == nil && compiled.Matches(set))
}

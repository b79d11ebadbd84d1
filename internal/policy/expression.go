package policy

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/interpreter"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/cel/environment"

	"github.com/daemongate/daemongate/internal/kube"
)

const (
	podVariable       = "pod"
	namespaceVariable = "namespaceObject"
	nodeVariable      = "node"

	// maxIterations bounds the steps of all loops in one call. The cost limit does
	// not: keeping count of the cost takes time that is quadratic in the steps.
	maxIterations = 2500
)

// variables are what one kind of expression can read.
type variables struct {
	types scope
	env   func() (*cel.Env, error)
}

var (
	podVariables  = declare(scope{podVariable: reflect.TypeFor[corev1.Pod](), namespaceVariable: reflect.TypeFor[corev1.Namespace]()})
	nodeVariables = declare(scope{nodeVariable: reflect.TypeFor[corev1.Node]()})
)

// declare sets up a CEL environment with these variables. Its base brings Kubernetes' libraries and the limit on the cost of one call.
func declare(types scope) variables {
	return variables{types, sync.OnceValues(func() (*cel.Env, error) {
		options := environment.VersionedOptions{IntroducedVersion: version.MajorMinor(1, 0)}
		for name := range types {
			options.EnvOptions = append(options.EnvOptions, cel.Variable(name, cel.DynType))
		}
		set, err := kube.CELEnvironment().Extend(options)
		if err != nil {
			return nil, err
		}
		return set.Env(environment.StoredExpressions)
	})}
}

// Expression is a compiled pods.expression or readyWhen.expression.
type Expression struct {
	source  string
	program cel.Program
	// ofPreset says that it is the rule by which a detected preset picks the pods that use it.
	ofPreset bool
	// screen is nil for any expression but a preset's.
	screen screen
}

// compileExpression compiles a CEL expression. It also returns a message for each field that it reads and the variables do not have.
func compileExpression(v variables, source string) (_ *Expression, unknownFields []string, _ error) {
	env, err := v.env()
	if err != nil {
		return nil, nil, err
	}
	ast, issues := env.Compile(source)
	if issues.Err() != nil {
		var faults []string
		for _, issue := range issues.Errors() {
			faults = append(faults, fmt.Sprintf("at %d:%d: %q", issue.Location.Line(), issue.Location.Column()+1, issue.Message))
		}
		return nil, nil, errors.New("does not compile: " + strings.Join(faults, "; "))
	}
	if out := ast.OutputType(); !out.IsExactType(cel.BoolType) && !out.IsExactType(cel.DynType) {
		return nil, nil, fmt.Errorf("must give true or false, not %s", out)
	}
	program, err := env.Program(ast, cel.InterruptCheckFrequency(maxIterations))
	if err != nil {
		return nil, nil, fmt.Errorf("does not compile: %q", err.Error())
	}
	var fields fieldChecker
	fields.typeOf(ast.NativeRep().Expr(), v.types)
	return &Expression{source: source, program: program}, slices.Compact(fields.faults), nil
}

// Matches evaluates the expression.
func (e *Expression) Matches(in *Variables) (bool, error) {
	if e.RulesOut(in.Pod, in.Namespace) {
		return false, nil
	}
	// Reuse the last result: consecutive agents often have the same expression, as all CNIs do.
	if last := &in.last; last.source != e.source {
		last.source = e.source
		last.matches, last.err = e.evaluate(in)
	}
	return in.last.matches, in.last.err
}

func (e *Expression) evaluate(in *Variables) (bool, error) {
	// A program first checks its context after maxIterations steps, so a cancelled context limits it to that many.
	// Unlike a timeout, this gives the same answer on a busy machine.
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	value, _, err := e.program.ContextEval(ended, in)
	if err != nil && strings.Contains(err.Error(), "operation interrupted") {
		return false, fmt.Errorf("its loops took %d steps, which is the limit", maxIterations)
	}
	if err != nil {
		return false, err
	}
	matches, isBool := value.(types.Bool)
	if !isBool {
		return false, fmt.Errorf("gave a %s, not true or false", value.Type().TypeName())
	}
	return bool(matches), nil
}

// Variables is the input of expressions. Each object is converted once, and
// only if an expression reads it. It is not safe for concurrent use.
type Variables struct {
	Pod *corev1.Pod
	// Namespace may be nil, which fails the expressions that read it.
	Namespace *corev1.Namespace
	// Node is the only input of a readyWhen.expression.
	Node *corev1.Node

	pod, namespace, node ref.Val
	last                 struct {
		source  string
		matches bool
		err     error
	}
}

// ResolveName implements interpreter.Activation.
func (v *Variables) ResolveName(name string) (any, bool) {
	switch {
	case name == podVariable:
		return convertOnce(v.Pod, &v.pod), true
	case name == nodeVariable:
		return convertOnce(v.Node, &v.node), true
	case name == namespaceVariable && v.Namespace != nil:
		return convertOnce(v.Namespace, &v.namespace), true
	}
	return nil, false
}

// Parent implements interpreter.Activation.
func (*Variables) Parent() interpreter.Activation { return nil }

func convertOnce(object runtime.Object, converted *ref.Val) ref.Val {
	if *converted == nil {
		*converted = kube.CELValue(object)
	}
	return *converted
}

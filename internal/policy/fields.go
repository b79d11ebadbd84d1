package policy

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"

	"github.com/daemongate/daemongate/internal/config/spelling"
)

// scope has the Go type behind each variable. A type is nil wherever it cannot be told.
type scope map[string]reflect.Type

// fieldChecker finds the fields that an expression reads and its objects cannot have. CEL sees the objects
// as dynamic, so a slip would otherwise show only as an expression that always fails, or is never true.
type fieldChecker struct{ faults []string }

func (c *fieldChecker) typeOf(e ast.Expr, in scope) reflect.Type {
	switch e.Kind() {
	case ast.IdentKind:
		return in[e.AsIdent()]
	case ast.SelectKind:
		return c.member(c.typeOf(e.AsSelect().Operand(), in), e.AsSelect().FieldName())
	case ast.CallKind:
		return c.typeOfCall(e.AsCall(), in)
	case ast.ListKind:
		for _, item := range e.AsList().Elements() {
			c.typeOf(item, in)
		}
	case ast.ComprehensionKind:
		loop, inner := e.AsComprehension(), maps.Clone(in)
		over := c.typeOf(loop.IterRange(), in)
		inner[loop.IterVar()], inner[loop.IterVar2()] = nil, nil
		if over != nil && over.Kind() == reflect.Slice && !loop.HasIterVar2() {
			inner[loop.IterVar()] = shapeOf(over.Elem())
		}
		c.typeOf(loop.LoopStep(), inner)
	}
	return nil
}

func (c *fieldChecker) typeOfCall(call ast.CallExpr, in scope) reflect.Type {
	operands := call.Args()
	if call.IsMemberFunction() {
		operands = append([]ast.Expr{call.Target()}, operands...)
	}
	kinds := make([]reflect.Type, len(operands))
	for i, operand := range operands {
		kinds[i] = c.typeOf(operand, in)
	}
	switch call.FunctionName() {
	case operators.OptSelect, operators.Index, operators.OptIndex:
		if name, named := operands[1].AsLiteral().(types.String); named {
			return c.member(kinds[0], string(name))
		}
		if kinds[0] != nil && kinds[0].Kind() != reflect.Struct {
			return c.member(kinds[0], "")
		}
	case "orValue", "value":
		return kinds[0]
	case operators.Add:
		if kinds[0] == kinds[1] {
			return kinds[0]
		}
	}
	return nil
}

func (c *fieldChecker) member(of reflect.Type, name string) reflect.Type {
	switch {
	case of == nil:
		return nil
	case of.Kind() != reflect.Struct:
		return shapeOf(of.Elem())
	}
	fields := jsonFields(of)
	if _, has := fields[name]; !has {
		c.faults = append(c.faults, fmt.Sprintf("a %s has no field %q%s", of.Name(), name, spelling.Advice(name, slices.Sorted(maps.Keys(fields)))))
	}
	return fields[name]
}

// shapeOf returns the struct, slice or map type behind t, or nil for a type that JSON shows as a plain value.
func shapeOf(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if reflect.PointerTo(t).Implements(reflect.TypeFor[json.Marshaler]()) || !slices.Contains([]reflect.Kind{reflect.Struct, reflect.Slice, reflect.Map}, t.Kind()) {
		return nil
	}
	return t
}

func jsonFields(object reflect.Type) map[string]reflect.Type {
	fields := map[string]reflect.Type{}
	for f := range object.Fields() {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name == "" && f.Anonymous {
			maps.Copy(fields, jsonFields(f.Type))
		} else {
			fields[name] = shapeOf(f.Type)
		}
	}
	return fields
}

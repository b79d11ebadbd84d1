package config

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/daemongate/daemongate/internal/config/spelling"
)

// Decode reads args from JSON, strictly. Empty input gives empty args.
func Decode(data []byte, path *field.Path) (Args, field.ErrorList) {
	var args Args
	data = bytes.TrimSpace(data)
	if len(data) == 0 {
		return args, nil
	}
	// The JSON decoder stops at the first fault, and names no path for a bad duration.
	if errs := checkShape(data, reflect.TypeFor[Args](), path); len(errs) > 0 {
		return args, errs
	}
	if err := json.Unmarshal(data, &args); err != nil {
		return args, field.ErrorList{field.Invalid(path, field.OmitValueType{}, err.Error())}
	}
	return args, nil
}

func checkShape(data json.RawMessage, want reflect.Type, path *field.Path) field.ErrorList {
	if want.Kind() == reflect.Pointer {
		want = want.Elem()
	}
	if string(data) == "null" {
		return nil
	}
	switch {
	case want == reflect.TypeFor[metav1.Duration]():
		return checkValue(data, want, path, `must be a duration with a unit, such as "30s" or "2m"`)
	case want.Kind() == reflect.Bool:
		return checkValue(data, want, path, "must be true or false, without quotes")
	case want.Kind() == reflect.String:
		return checkValue(data, want, path, "must be a string: put it in quotes")
	case want.Kind() == reflect.Slice:
		return checkList(data, want.Elem(), path)
	default:
		return checkObject(data, want, path)
	}
}

func checkValue(data json.RawMessage, want reflect.Type, path *field.Path, advice string) field.ErrorList {
	if json.Unmarshal(data, reflect.New(want).Interface()) != nil {
		return wrongType(data, path, advice)
	}
	return nil
}

func checkList(data json.RawMessage, item reflect.Type, path *field.Path) field.ErrorList {
	var items []json.RawMessage
	if json.Unmarshal(data, &items) != nil {
		return wrongType(data, path, "must be a list")
	}
	var errs field.ErrorList
	for i, raw := range items {
		errs = append(errs, checkShape(raw, item, path.Index(i))...)
	}
	return errs
}

func checkObject(data json.RawMessage, want reflect.Type, path *field.Path) field.ErrorList {
	var members map[string]json.RawMessage
	if json.Unmarshal(data, &members) != nil {
		return wrongType(data, path, "must be a map")
	}
	var errs field.ErrorList
	for _, key := range slices.Sorted(maps.Keys(members)) {
		if want.Kind() == reflect.Map {
			errs = append(errs, checkShape(members[key], want.Elem(), path.Key(printable(key)))...)
			continue
		}
		fields := fieldsOf(want)
		if fieldType, known := fields[key]; known {
			errs = append(errs, checkShape(members[key], fieldType, path.Child(key))...)
			continue
		}
		errs = append(errs, field.Invalid(path.Child(printable(key)), field.OmitValueType{},
			"unknown field"+spelling.Advice(key, slices.Sorted(maps.Keys(fields)))))
	}
	return errs
}

func fieldsOf(object reflect.Type) map[string]reflect.Type {
	fields := map[string]reflect.Type{}
	for f := range object.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		fields[name] = f.Type
	}
	return fields
}

func wrongType(data json.RawMessage, path *field.Path, advice string) field.ErrorList {
	return field.ErrorList{field.TypeInvalid(path, field.OmitValueType{}, fmt.Sprintf("%s (got %.60s)", advice, printable(string(data))))}
}

// printable quotes a user's text if it has control characters, so that they do not reach the terminal.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

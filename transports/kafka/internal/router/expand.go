package router

import (
	"encoding/json"
	"errors"
	"reflect"
	"strconv"
	"strings"
)

var errMixedArray = errors.New("an array's items have no one type")

// expand turns a payload into a struct, as table.expand.json.payload does. A payload for
// which no schema can be inferred stays text. So does one that does not fit the schema
// that is inferred, but Debezium then keeps that schema, and fits is false.
func (r *router) expand(s *schema, text string) (_ *schema, value any, fits bool) {
	if !strings.HasPrefix(text, "{") && !strings.HasPrefix(text, "[") {
		return s, text, true
	}
	document, ok := parseJSON(text)
	if !ok {
		return s, text, true
	}
	inferred, err := r.infer("payload", document)
	if err != nil {
		return s, text, true
	}
	if _, isObject := document.(members); isObject {
		if value, ok := fit(inferred, document); ok {
			return inferred, value, true
		}
	}
	return inferred, text, false
}

// infer returns nil for a value that is left out.
func (r *router) infer(name string, node any) (*schema, error) {
	optional := func(typ string) *schema { return &schema{typ: typ, optional: true} }
	switch v := node.(type) {
	case string:
		return optional(typeString), nil
	case bool:
		return optional(typeBool), nil
	case json.Number:
		return optional(numberType(v)), nil
	case []any:
		array, err := optional(typeArray), error(nil)
		switch {
		case len(v) > 0:
			array.items, err = r.inferItems(name, v)
		case r.KeepEmptyArrays:
			array.items = optional(typeString)
		default:
			return nil, nil
		}
		return array, err
	case members:
		object := &schema{typ: typeStruct, optional: true, name: name}
		for _, m := range v {
			s, err := r.infer(r.nameWithin(name, m), m.value)
			if err != nil {
				return nil, err
			}
			if s != nil {
				object.fields = append(object.fields, field{m.name, s})
			}
		}
		return object, nil
	}
	if r.KeepNulls {
		return optional(typeBytes), nil
	}
	return nil, nil
}

func (r *router) nameWithin(parent string, m member) string {
	switch {
	case r.ValueConverter != WithSchemas:
		return "" // It would not be shown.
	case strings.TrimSpace(parent) == "":
		return m.name
	}
	return parent + "." + m.name
}

func numberType(n json.Number) string {
	number, err := strconv.ParseInt(string(n), 10, 64)
	switch {
	case err != nil:
		return typeDouble
	case int64(int32(number)) == number:
		return typeInt32
	}
	return typeInt64
}

func (r *router) inferItems(name string, items []any) (merged *schema, err error) {
	var sample any
	for _, item := range items {
		if sample == nil {
			sample = item
		}
		number, isNumber := item.(json.Number)
		if item != nil && reflect.TypeOf(item) != reflect.TypeOf(sample) || isNumber && numberType(number) != numberType(sample.(json.Number)) {
			return nil, errMixedArray
		}
	}
	if _, isObject := sample.(members); !isObject {
		if merged, err = r.infer("", sample); merged == nil && err == nil {
			err = errMixedArray
		}
		return merged, err
	}
	for _, item := range items {
		if item != nil {
			s, err := r.infer(name, item)
			if err != nil {
				return nil, err
			}
			merged = merge(merged, s)
		}
	}
	return merged, nil
}

// merge joins the schemas of two objects in one array. Debezium takes them in an order that
// changes from run to run, and drops what only the later of two nested objects has. This
// takes them as they come, and drops nothing.
func merge(first, second *schema) *schema {
	switch {
	case first == nil || first.typ == typeBytes:
		return second
	case first.typ != second.typ:
		return first
	case first.typ == typeArray:
		first.items = merge(first.items, second.items)
	case first.typ == typeStruct:
		places := make(map[string]int, len(first.fields))
		for i, f := range first.fields {
			places[f.name] = i
		}
		for _, f := range second.fields {
			if at, ok := places[f.name]; ok {
				first.fields[at].schema = merge(first.fields[at].schema, f.schema)
			} else {
				first.fields = append(first.fields, f)
			}
		}
	}
	return first
}

// fit returns the node as a value of the schema, if it is one.
func fit(s *schema, node any) (value any, ok bool) {
	switch v := node.(type) {
	case string:
		return v, s.typ == typeString
	case bool:
		return v, s.typ == typeBool
	case json.Number:
		if whole, err := v.Int64(); err == nil {
			return whole, s.typ == numberType(v)
		}
		f, _ := v.Float64() // One that is too large is infinite, in Java too.
		return f, s.typ == typeDouble && strings.ContainsAny(string(v), ".eE")
	case []any:
		items := make([]any, len(v))
		ok = s.typ == typeArray
		for i := 0; ok && i < len(v); i++ {
			items[i], ok = fit(s.items, v[i])
		}
		return items, ok
	case members:
		given := make(map[string]any, len(v))
		for _, m := range v {
			given[m.name] = m.value
		}
		object := make(members, len(s.fields))
		ok = s.typ == typeStruct
		for i := 0; ok && i < len(object); i++ {
			object[i].name = s.fields[i].name
			object[i].value, ok = fit(s.fields[i].schema, given[object[i].name])
		}
		return object, ok
	}
	return nil, true
}

package router

import (
	"encoding/json"
	"errors"
	"reflect"
	"strings"
)

var (
	errMixedArray = errors.New("an array's items have no one type")
	errNoName     = errors.New("a field has no name")
	errTooLarge   = errors.New("the payload is too large once it is expanded")
)

// expandedBytes limits the size of an expanded payload. It can be the square of the original
// size, since each object in an array gets the fields of all the others.
const expandedBytes = 64 << 20

type expansion struct {
	*router
	bytesLeft int
}

// expand turns a payload into a struct, as table.expand.json.payload does. It stays text
// if it is no object, if no schema can be inferred, or if it does not fit that schema.
func (r *router) expand(s *schema, text string) (_ *schema, value any, _ error) {
	if !strings.HasPrefix(text, "{") {
		return s, text, nil
	}
	document, ok := parseJSON(text)
	if !ok {
		return s, text, nil
	}
	e := &expansion{r, expandedBytes}
	inferred, err := e.infer("payload", document)
	if ok = err == nil; ok {
		value, ok = e.fit(inferred, document)
	}
	switch {
	case e.bytesLeft < 0:
		return nil, nil, errTooLarge
	case !ok:
		return s, text, nil
	}
	return inferred, value, nil
}

// optional has the schemas of plain values, which nothing changes.
var optional = func() map[string]*schema {
	schemas := map[string]*schema{}
	for _, typ := range []string{typeString, typeBool, typeInt32, typeInt64, typeDouble, typeBytes} {
		schemas[typ] = &schema{typ: typ, optional: true}
	}
	return schemas
}()

// infer returns nil for a value that is left out.
func (e *expansion) infer(name string, node any) (*schema, error) {
	switch v := node.(type) {
	case string:
		return optional[typeString], nil
	case bool:
		return optional[typeBool], nil
	case json.Number:
		return optional[numberType(v)], nil
	case []any:
		array, err := &schema{typ: typeArray, optional: true}, error(nil)
		switch {
		case len(v) > 0:
			array.items, err = e.inferItems(name, v)
		case e.KeepEmptyArrays:
			array.items = optional[typeString]
		default:
			return nil, nil
		}
		return array, err
	case members:
		object := &schema{typ: typeStruct, optional: true, name: name, fields: make([]field, 0, len(v))}
		for _, m := range v {
			s, err := e.infer(e.nameWithin(name, m), m.value)
			switch {
			case err != nil:
				return nil, err
			case s != nil && m.name == "":
				return nil, errNoName
			case s != nil:
				object.fields = append(object.fields, field{m.name, s})
			}
		}
		return object, nil
	}
	if e.KeepNulls {
		return optional[typeBytes], nil
	}
	return nil, nil
}

func (e *expansion) nameWithin(parent string, m member) string {
	switch {
	case e.ValueConverter != WithSchemas || e.bytesLeft < 0:
		return "" // It would not be shown.
	case strings.TrimSpace(parent) == "":
		return m.name
	}
	e.bytesLeft -= len(parent)
	return parent + "." + m.name
}

func hasFraction(n json.Number) bool { return strings.ContainsAny(string(n), ".eE") }

func numberType(n json.Number) string {
	if hasFraction(n) {
		return typeDouble
	}
	number, err := n.Int64()
	switch {
	case err != nil:
		return typeDouble
	case int64(int32(number)) == number:
		return typeInt32
	}
	return typeInt64
}

func (e *expansion) inferItems(name string, items []any) (merged *schema, err error) {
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
		if merged, err = e.infer("", sample); merged == nil && err == nil {
			err = errMixedArray
		}
		return merged, err
	}
	for _, item := range items {
		if item != nil {
			s, err := e.infer(name, item)
			if err != nil {
				return nil, err
			}
			if merged == nil {
				merged = s
			} else if !merged.optional || !reflect.DeepEqual(merged, s) {
				merge(merged, s).optional = false // Debezium makes a merged schema required.
			}
		}
	}
	return merged, nil
}

// merge joins the schemas of two objects in one array. Debezium takes them in an order that
// changes from run to run, and drops what only the later of two nested objects has. This
// takes them as they come, and drops nothing.
func merge(first, second *schema) *schema {
	switch {
	case first.typ == typeBytes:
		return second
	case first.typ != second.typ:
		return first
	case first.typ == typeArray:
		first.items = merge(first.items, second.items)
	case first.typ == typeStruct:
		if first.places == nil {
			first.places = make(map[string]int, len(first.fields))
			for i, f := range first.fields {
				first.places[f.name] = i
			}
		}
		for _, f := range second.fields {
			if at, ok := first.places[f.name]; ok {
				first.fields[at].schema = merge(first.fields[at].schema, f.schema)
			} else {
				first.places[f.name], first.fields = len(first.fields), append(first.fields, f)
			}
		}
	}
	return first
}

// fit returns the node as a value of the schema, if it is one.
func (e *expansion) fit(s *schema, node any) (value any, ok bool) {
	switch v := node.(type) {
	case string:
		return node, s.typ == typeString
	case bool:
		return node, s.typ == typeBool
	case json.Number:
		if hasFraction(v) {
			f, _ := v.Float64() // One that is too large is infinite, in Java too.
			return f, s.typ == typeDouble
		}
		whole, err := v.Int64()
		return whole, err == nil && s.typ == numberType(v)
	case []any:
		items := make([]any, len(v))
		ok = s.typ == typeArray
		for i := 0; ok && i < len(v); i++ {
			items[i], ok = e.fit(s.items, v[i])
		}
		return items, ok
	case members:
		given := make(map[string]any, len(v))
		for _, m := range v {
			given[m.name] = m.value
		}
		object := make(members, len(s.fields))
		ok = s.typ == typeStruct && e.bytesLeft >= 0
		for i := 0; ok && i < len(object); i++ {
			object[i].name = s.fields[i].name
			e.bytesLeft -= len(object[i].name) + len(`"":null,`)
			object[i].value, ok = e.fit(s.fields[i].schema, given[object[i].name])
		}
		return object, ok
	}
	return nil, s.optional
}

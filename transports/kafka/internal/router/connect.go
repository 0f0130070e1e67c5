package router

import (
	"encoding/base64"
	"math"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Kafka Connect's types, as its JSON converter names them.
const (
	typeString = "string"
	typeInt32  = "int32"
	typeInt64  = "int64"
	typeDouble = "double"
	typeBool   = "boolean"
	typeBytes  = "bytes"
	typeArray  = "array"
	typeStruct = "struct"
)

// A schema is Kafka Connect's. Its values are nil, string, int64, float64, bool, []byte,
// []any for an array and members for a struct.
type schema struct {
	typ      string
	optional bool
	name     string
	version  any // An int64, or nil.
	fallback any // The default.
	fields   []field
	places   map[string]int // Each field's index by name, after a merge.
	items    *schema
}

type field struct {
	name   string
	schema *schema
}

type member struct {
	name  string
	value any
}

type members []member

var plainString = &schema{typ: typeString}

// A Converter is one of Kafka Connect's.
type Converter int

// The converters. Plain is StringConverter for text, ByteArrayConverter for the bytes of a
// key or value, and SimpleHeaderConverter for a header.
const (
	Plain Converter = iota
	Schemaless
	WithSchemas
	RawBytes // As Plain, but a header's bytes are not put in base64.
)

func (c Converter) convert(s *schema, value any, sizeHint int) []byte {
	switch {
	case value == nil && (c == Plain || c == RawBytes):
		return nil
	case c == Schemaless:
		return appendJSON(make([]byte, 0, sizeHint), value)
	case c == WithSchemas:
		return appendJSON(make([]byte, 0, sizeHint), members{{"schema", s.describe()}, {"payload", value}})
	}
	if raw, ok := value.([]byte); ok {
		return raw
	}
	return appendText([]byte{}, value)
}

func (c Converter) convertHeader(s *schema, value any) []byte {
	if raw, ok := value.([]byte); ok && c == Plain {
		return base64.StdEncoding.AppendEncode([]byte{}, raw)
	}
	return c.convert(s, value, 0)
}

// describe returns the schema as a value, in the order of the JSON converter.
func (s *schema) describe() members {
	described := members{{"type", s.typ}}
	switch s.typ {
	case typeArray:
		described = append(described, member{"items", s.items.describe()})
	case typeStruct:
		fields := make([]any, len(s.fields))
		for i, f := range s.fields {
			fields[i] = append(f.schema.describe(), member{"field", f.name})
		}
		described = append(described, member{"fields", fields})
	}
	described = append(described, member{"optional", s.optional})
	if s.name != "" {
		described = append(described, member{"name", s.name})
	}
	if s.version != nil {
		described = append(described, member{"version", s.version})
	}
	if s.fallback != nil {
		described = append(described, member{"default", s.fallback})
	}
	return described
}

// appendText writes what Java's toString gives.
func appendText(out []byte, value any) []byte {
	switch v := value.(type) {
	case string:
		if utf8.ValidString(v) {
			return append(out, v...)
		}
		for len(v) > 0 {
			r, size := nextRune(v)
			if v = v[size:]; utf16.IsSurrogate(r) {
				r = '?'
			}
			out = utf8.AppendRune(out, r)
		}
		return out
	case float64:
		return append(out, javaDouble(v)...)
	case []any:
		out = append(out, '[')
		for i, item := range v {
			if i > 0 {
				out = append(out, ", "...)
			}
			out = appendText(out, item)
		}
		return append(out, ']')
	case members:
		out = append(out, "Struct{"...)
		separator := ""
		for _, m := range v {
			if m.value != nil {
				out = appendText(append(appendText(append(out, separator...), m.name), '='), m.value)
				separator = ","
			}
		}
		return append(out, '}')
	}
	return appendJSON(out, value)
}

// appendJSON writes what Jackson does.
func appendJSON(out []byte, value any) []byte {
	switch v := value.(type) {
	case string:
		return appendQuoted(out, v, true)
	case int64:
		return strconv.AppendInt(out, v, 10)
	case bool:
		return strconv.AppendBool(out, v)
	case float64:
		if math.IsInf(v, 0) {
			return appendJSON(out, javaDouble(v))
		}
		return append(out, javaDouble(v)...)
	case []byte:
		return append(base64.StdEncoding.AppendEncode(append(out, '"'), v), '"')
	case []any:
		out = append(out, '[')
		for i, item := range v {
			if i > 0 {
				out = append(out, ',')
			}
			out = appendJSON(out, item)
		}
		return append(out, ']')
	case members:
		out = append(out, '{')
		for i, m := range v {
			if i > 0 {
				out = append(out, ',')
			}
			out = appendJSON(append(appendQuoted(out, m.name, true), ':'), m.value)
		}
		return append(out, '}')
	}
	return append(out, "null"...)
}

func appendQuoted(out []byte, text string, escapeSurrogates bool) []byte {
	const short, letters = "\"\\\b\t\n\f\r", `"\btnfr`
	out = append(out, '"')
	for len(text) > 0 {
		if c := text[0]; c >= ' ' && c < utf8.RuneSelf && c != '"' && c != '\\' {
			out, text = append(out, c), text[1:]
			continue
		}
		r, size := nextRune(text)
		text = text[size:]
		switch at := strings.IndexRune(short, r); {
		case at >= 0:
			out = append(out, '\\', letters[at])
		case r < ' ' || utf16.IsSurrogate(r):
			out = appendEscape(out, r)
		case r > math.MaxUint16 && escapeSurrogates:
			high, low := utf16.EncodeRune(r)
			out = appendEscape(appendEscape(out, high), low)
		default:
			out = utf8.AppendRune(out, r)
		}
	}
	return append(out, '"')
}

func appendEscape(out []byte, r rune) []byte {
	const digits = "0123456789ABCDEF"
	return append(out, '\\', 'u', digits[r>>12], digits[r>>8&15], digits[r>>4&15], digits[r&15])
}

// nextRune also reads half of a surrogate pair, which a Java string can hold, as the
// three bytes that UTF-8 would give it.
func nextRune(text string) (r rune, size int) {
	if len(text) >= 3 && text[0] == 0xED && text[1]&0xE0 == 0xA0 {
		return 0xD000 | rune(text[1]&0x3F)<<6 | rune(text[2]&0x3F), 3
	}
	return utf8.DecodeRuneInString(text)
}

// javaDouble is Java's Double.toString.
func javaDouble(f float64) string {
	withPoint := func(digits string) string {
		if strings.Contains(digits, ".") {
			return digits
		}
		return digits + ".0"
	}
	switch size := math.Abs(f); {
	case math.IsInf(f, 1):
		return "Infinity"
	case math.IsInf(f, -1):
		return "-Infinity"
	case f == 0 || size >= 1e-3 && size < 1e7:
		return withPoint(strconv.FormatFloat(f, 'f', -1, 64))
	}
	text := strconv.FormatFloat(f, 'e', -1, 64)
	if !strings.Contains(text, ".") { // Java takes the nearest of two digits, as in 4.9E-324.
		text = strconv.FormatFloat(f, 'e', 1, 64)
	}
	digits, exponent, _ := strings.Cut(text, "e")
	power, _ := strconv.Atoi(exponent)
	return digits + "E" + strconv.Itoa(power)
}

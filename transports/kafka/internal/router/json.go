package router

import (
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// maxDepth is where Jackson gives up.
const maxDepth = 1000

// A scanner walks JSON that is known to be valid. Package json would lose the order of an
// object's members and the halves of surrogate pairs.
type scanner struct {
	rest    string
	tooDeep bool
}

// parseJSON reads the first value as Jackson does. Numbers are json.Number.
func parseJSON(text string) (value any, ok bool) {
	if !json.Valid([]byte(text)) && json.NewDecoder(strings.NewReader(text)).Decode(new(json.RawMessage)) != nil {
		return nil, false
	}
	s := scanner{rest: text}
	value = s.value(1)
	return value, !s.tooDeep
}

// peek skips white space and separators, and returns the next token's first byte.
func (s *scanner) peek() byte {
	for s.rest[0] <= ' ' || s.rest[0] == ',' || s.rest[0] == ':' {
		s.rest = s.rest[1:]
	}
	return s.rest[0]
}

func (s *scanner) value(depth int) any {
	switch s.peek() {
	case '"':
		return s.text()
	case '[':
		s.rest, s.tooDeep = s.rest[1:], s.tooDeep || depth > maxDepth
		items := []any{}
		for s.peek() != ']' {
			items = append(items, s.value(depth+1))
		}
		s.rest = s.rest[1:]
		return items
	case '{':
		s.rest, s.tooDeep = s.rest[1:], s.tooDeep || depth > maxDepth
		object, places := make(members, 0, 4), map[string]int{}
		for s.peek() != '}' {
			m := member{s.text(), s.value(depth + 1)}
			if at, repeated := places[m.name]; repeated {
				object[at] = m
			} else {
				places[m.name], object = len(object), append(object, m)
			}
		}
		s.rest = s.rest[1:]
		return object
	}
	switch word := s.word(); word {
	case "null":
		return nil
	case "true", "false":
		return word == "true"
	default:
		return json.Number(word)
	}
}

func (s *scanner) word() (word string) {
	end := 0
	for end < len(s.rest) && s.rest[end] > ' ' && s.rest[end] != ',' && s.rest[end] != ']' && s.rest[end] != '}' {
		end++
	}
	word, s.rest = s.rest[:end], s.rest[end:]
	return word
}

func (s *scanner) text() string {
	var out []byte
	for s.rest = s.rest[1:]; ; {
		at := 0
		for s.rest[at] != '"' && s.rest[at] != '\\' {
			at++
		}
		plain, closed := s.rest[:at], s.rest[at] == '"'
		s.rest = s.rest[at+1:]
		switch {
		case closed && out == nil:
			return plain
		case closed:
			return string(append(out, plain...))
		}
		out = s.appendEscaped(append(out, plain...))
	}
}

// appendEscaped reads what follows a backslash.
func (s *scanner) appendEscaped(out []byte) []byte {
	letter := s.rest[0]
	if s.rest = s.rest[1:]; letter != 'u' {
		return append(out, "\"\\/\b\f\n\r\t"[strings.IndexByte(`"\/bfnrt`, letter)])
	}
	code := func(digits string) rune {
		n, _ := strconv.ParseUint(digits[:4], 16, 16)
		return rune(n)
	}
	r := code(s.rest)
	s.rest = s.rest[4:]
	if !utf16.IsSurrogate(r) {
		return utf8.AppendRune(out, r)
	}
	if next, ok := strings.CutPrefix(s.rest, `\u`); ok {
		if pair := utf16.DecodeRune(r, code(next)); pair != utf8.RuneError {
			s.rest = next[4:]
			return utf8.AppendRune(out, pair)
		}
	}
	return append(out, 0xED, 0x80|byte(r>>6&0x3F), 0x80|byte(r&0x3F)) // See nextRune.
}

// binlogJSON rewrites what MySQL prints for a JSON column as Debezium's reader of the
// binary log does: with no spaces, and with Java's numbers.
func binlogJSON(printed []byte) (string, error) {
	if !json.Valid(printed) {
		return "", errors.New("it is not JSON")
	}
	out := make([]byte, 0, len(printed))
	for s := (scanner{rest: string(printed)}); s.rest != ""; {
		switch c := s.rest[0]; {
		case c == '"':
			out = appendQuoted(out, s.text(), false)
		case c == '-' || '0' <= c && c <= '9':
			out = append(out, binlogNumber(s.word())...)
		case c > ' ':
			out, s.rest = append(out, c), s.rest[1:]
		default:
			s.rest = s.rest[1:]
		}
	}
	return string(out), nil
}

// binlogNumber writes a double that Java would give an exponent with every digit of its
// binary value. A number that MySQL would not print so for a double is a DECIMAL, and stays.
func binlogNumber(printed string) string {
	f, _ := strconv.ParseFloat(printed, 64)
	isDouble := strings.Contains(printed, "e") ||
		strings.Contains(printed, ".") && strings.TrimSuffix(printed, ".0") == strconv.FormatFloat(f, 'f', -1, 64)
	if !isDouble || math.IsInf(f, 0) {
		return printed
	}
	if text := javaDouble(f); !strings.Contains(text, "E") {
		return text
	}
	exact := new(big.Rat).SetFloat64(f)
	digits, _ := exact.FloatPrec()
	return exact.FloatString(digits)
}

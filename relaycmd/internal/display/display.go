// Package display prints stored text with its control characters escaped, so that a terminal never acts on them.
package display

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

func isControl(r rune) bool {
	return unicode.IsControl(r) || unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Text returns one line, with each control character or invalid byte spelled out as
// in a Go string.
func Text(text string) string {
	var shown strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if isControl(r) || r == utf8.RuneError && size == 1 {
			shown.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		} else {
			shown.WriteString(text[:size])
		}
		text = text[size:]
	}
	return shown.String()
}

// Clip shortens a text to at most that many characters.
func Clip(text string, most int) string {
	if utf8.RuneCountInString(text) <= most {
		return text
	}
	return string([]rune(text)[:most-1]) + "…"
}

// Age rounds a duration for a person. Zero is "none".
func Age(age time.Duration) string {
	switch {
	case age <= 0:
		return "none"
	case age < time.Second:
		return "<1s"
	}
	return age.Round(time.Second).String()
}

// Count returns a number and its noun, as in "1 key" and "2 keys".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}

// Payload is the part of a JSON object that holds a payload: as text if the bytes
// are UTF-8, and otherwise as base64.
type Payload struct {
	Text   *string `json:"payload,omitempty"`
	Base64 []byte  `json:"payload_base64,omitempty"`
}

// PayloadOf chooses the form that keeps every byte.
func PayloadOf(payload []byte) Payload {
	if utf8.Valid(payload) {
		return Payload{Text: new(string(payload))}
	}
	return Payload{Base64: payload}
}

// JSONLine encodes a value as one line, newline included.
func JSONLine(value any) ([]byte, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	// JSON leaves some characters bare that a terminal would act on.
	escaped := make([]byte, 0, encoded.Len())
	for _, r := range encoded.String() {
		if r > '~' && isControl(r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		} else {
			escaped = utf8.AppendRune(escaped, r)
		}
	}
	return escaped, nil
}

// WriteJSON writes the value's [JSONLine].
func WriteJSON(w io.Writer, value any) error {
	line, err := JSONLine(value)
	if err == nil {
		_, err = w.Write(line)
	}
	return err
}

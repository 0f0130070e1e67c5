package storekit

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// EncodeHeaders returns the JSON for a headers column, or nil for NULL.
func EncodeHeaders(headers map[string]string) *string {
	if len(headers) == 0 {
		return nil
	}
	encoded, _ := json.Marshal(headers) //nolint:errchkjson // A map of strings always encodes.
	return new(string(encoded))
}

// DecodeHeaders reads a headers column, which any language may have written. It refuses
// whatever encoding/json would quietly change or drop.
func DecodeHeaders(encoded []byte) (map[string]string, error) {
	// Decoding straight into strings would read null as "".
	var values map[string]any
	switch {
	case encoded == nil:
		return nil, nil
	case !utf8.Valid(encoded):
		return nil, fmt.Errorf("%w: headers is not JSON text in UTF-8", evtoutbox.ErrInvalidMessage)
	case json.Unmarshal(encoded, &values) != nil:
		return nil, fmt.Errorf("%w: headers is not a JSON object of strings", evtoutbox.ErrInvalidMessage)
	case len(values) == 0:
		return nil, nil
	}
	headers := make(map[string]string, len(values))
	for name, value := range values {
		text, isText := value.(string)
		if !isText {
			return nil, fmt.Errorf("%w: headers has a value for %.64q that is not a JSON string", evtoutbox.ErrInvalidMessage, name)
		}
		headers[name] = text
	}
	switch count, whole := scanStrings(encoded); {
	case !whole:
		return nil, fmt.Errorf(`%w: headers has half of a surrogate pair, such as \ud800, which is no character`, evtoutbox.ErrInvalidMessage)
	case count != 2*len(headers):
		return nil, fmt.Errorf("%w: headers has a name twice", evtoutbox.ErrInvalidMessage)
	}
	return headers, nil
}

// scanStrings counts the strings in valid JSON, and says whether all their escapes stand
// for whole characters.
func scanStrings(encoded []byte) (count int, whole bool) {
	const escapeSize = len(`\u0000`)
	quotes := 0
	for i := 0; i < len(encoded); i++ {
		switch encoded[i] {
		case '"':
			quotes++
		case '\\':
			if first := escapedRune(encoded[i:]); utf16.IsSurrogate(first) {
				if i += escapeSize; utf16.DecodeRune(first, escapedRune(encoded[i:])) == utf8.RuneError {
					return 0, false
				}
			}
			i++
		}
	}
	return quotes / 2, true
}

// escapedRune reads the \uXXXX that the rest of some valid JSON begins with, or returns zero.
func escapedRune(rest []byte) rune {
	if !bytes.HasPrefix(rest, []byte(`\u`)) {
		return 0
	}
	code, _ := strconv.ParseUint(string(rest[2:6]), 16, 16)
	return rune(code)
}

package storekit

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"unicode/utf8"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// RefusedHeader is the header in which a trigger from `evtoutbox adopt` says why a row is not a
// valid message. The name is reserved, so every relay abandons the message unsent.
const RefusedHeader = "Outbox-Refused"

// EncodeHeaders returns the JSON for a headers column, or nil for NULL.
func EncodeHeaders(headers map[string]string) *string {
	if len(headers) == 0 {
		return nil
	}
	encoded, _ := json.Marshal(headers) //nolint:errchkjson // A map of strings always encodes.
	return new(string(encoded))
}

// DecodeHeaders reads a headers column, which any language may have written. It refuses whatever
// encoding/json would quietly change or drop. Put its error in [Row.Invalid].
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
	// In valid JSON with its escapes taken out, every quote begins or ends a string.
	switch bare := wholeEscape.ReplaceAllLiteral(encoded, nil); {
	case bytes.ContainsRune(bare, '\\'):
		return nil, fmt.Errorf(`%w: headers has half of a surrogate pair, such as \ud800, which is no character`, evtoutbox.ErrInvalidMessage)
	case bytes.Count(bare, []byte(`"`)) != 4*len(headers):
		return nil, fmt.Errorf("%w: headers has a name twice", evtoutbox.ErrInvalidMessage)
	}
	if reason, refused := headers[RefusedHeader]; refused {
		return headers, fmt.Errorf("%w: %s", evtoutbox.ErrInvalidMessage, reason)
	}
	return headers, nil
}

// wholeEscape matches the start of each JSON escape that stands for a whole character.
// From D800 to DFFF, that takes a pair: one below DC00, and then one that is not.
var wholeEscape = regexp.MustCompile(`\\(?:[^u]|u[^dD]|u[dD][0-7]|u[dD][89abAB]..\\u[dD][c-fC-F])`)

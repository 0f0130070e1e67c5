package storekit

import (
	"encoding/json"
	"fmt"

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

// DecodeHeaders reads a headers column, which any language may have written.
func DecodeHeaders(encoded []byte) (map[string]string, error) {
	// Decoding straight into strings would read null as "".
	var values map[string]any
	if encoded != nil && json.Unmarshal(encoded, &values) != nil {
		return nil, fmt.Errorf("%w: headers is not a JSON object of strings", evtoutbox.ErrInvalidMessage)
	}
	var headers map[string]string
	if len(values) > 0 {
		headers = make(map[string]string, len(values))
	}
	for name, value := range values {
		text, isText := value.(string)
		if !isText {
			return nil, fmt.Errorf("%w: headers has a value for %.64q that is not a JSON string", evtoutbox.ErrInvalidMessage, name)
		}
		headers[name] = text
	}
	return headers, nil
}

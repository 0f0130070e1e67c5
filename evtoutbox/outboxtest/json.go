package outboxtest

import (
	"bytes"
	"encoding/json"
	"maps"
	"math/big"
	"slices"
	"unicode/utf8"
)

func samePayload(got, want []byte) bool {
	if bytes.Equal(got, want) {
		return true
	}
	gotValue := decodeJSON(got)
	return gotValue != nil && sameJSON(gotValue, decodeJSON(want))
}

// decodeJSON returns nil unless the payload is a JSON object or array. Text such as 1.10 is
// valid JSON too, but may not be meant as a number.
func decodeJSON(payload []byte) (value any) {
	text := bytes.TrimSpace(payload)
	if len(text) == 0 || text[0] != '{' && text[0] != '[' || !utf8.Valid(payload) || !json.Valid(payload) {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(payload))
	decoder.UseNumber() // As a float64, two 64-bit IDs could be equal.
	if decoder.Decode(&value) != nil {
		return nil
	}
	return value
}

func sameJSON(a, b any) bool {
	switch a := a.(type) {
	case map[string]any:
		b, ok := b.(map[string]any)
		return ok && maps.EqualFunc(a, b, sameJSON)
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, sameJSON)
	case json.Number:
		b, ok := b.(json.Number)
		return ok && (a == b || sameNumber(a, b))
	}
	return a == b
}

func sameNumber(a, b json.Number) bool {
	x, xOK := new(big.Rat).SetString(a.String())
	y, yOK := new(big.Rat).SetString(b.String())
	return xOK && yOK && x.Cmp(y) == 0
}

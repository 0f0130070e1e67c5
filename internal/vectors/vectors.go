// Package vectors reads the specification's test vectors for producers.
package vectors

import (
	_ "embed"
	"encoding/hex"
	"encoding/json"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// This is a copy, since a package can embed only what is in its own folder.
//
//go:generate cp ../../docs/vectors.json .
//go:embed vectors.json
var source []byte

// File is docs/vectors.json.
type File struct {
	Spec                         string
	Accepted, Refused, Malformed []Vector
}

// Vector is a message, and what a library must do with it.
type Vector struct {
	Name    string
	Message Message

	// BodyHex is what must arrive of a message that is accepted.
	BodyHex Text `json:"body_hex"`

	// Field is to blame for one that is refused. With DefaultLimit, a library may accept it.
	Field        string
	DefaultLimit bool `json:"default_limit"`
}

// Load returns the vectors.
func Load() (file File) {
	if err := json.Unmarshal(source, &file); err != nil {
		panic(err)
	}
	return file
}

// Message is a message in the file, and in the protocol of conform --producer. What
// is empty differs from what is absent, so that a library is tried with both.
type Message struct {
	ID           Text            `json:"id,omitempty"`
	Topic        Text            `json:"topic"`
	Key          *Text           `json:"key,omitempty"`
	Headers      map[string]Text `json:"headers,omitzero"`
	Priority     int             `json:"priority,omitempty"`
	DeliverAfter string          `json:"deliver_after,omitempty"`
	PayloadHex   *Text           `json:"payload_hex,omitempty"`
	PayloadText  *Text           `json:"payload_text,omitempty"`
}

// Decode returns the message as the Go library takes it. It panics on bad hex or a bad time.
func (m Message) Decode() evtoutbox.Message {
	msg := evtoutbox.Message{ID: string(m.ID), Topic: string(m.Topic), Priority: m.Priority}
	if m.Key != nil {
		msg.Key = string(*m.Key)
	}
	if len(m.Headers) > 0 {
		msg.Headers = map[string]string{}
	}
	for name, value := range m.Headers {
		msg.Headers[name] = string(value)
	}
	if m.DeliverAfter != "" {
		msg.DeliverAfter = must(time.Parse(time.RFC3339, m.DeliverAfter))
	}
	if m.PayloadText != nil {
		msg.Payload = []byte(*m.PayloadText)
	} else {
		msg.Payload = m.PayloadHex.Unhex()
	}
	return msg
}

// Text is a string that JSON may give as a list of [text, count] pairs.
type Text string

// Unhex returns the bytes that the text spells. It panics if that is not hex.
func (t Text) Unhex() []byte { return must(hex.DecodeString(string(t))) }

// UnmarshalJSON expands the pairs.
func (t *Text) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, (*string)(t))
	}
	var pairs [][2]any
	err := json.Unmarshal(data, &pairs)
	for _, pair := range pairs {
		text, _ := pair[0].(string)
		if number, ok := pair[0].(float64); ok {
			// A lone surrogate, in the three bytes that UTF-8 forbids for it.
			unit := int(number)
			text = string([]byte{0xed, byte(0x80 | unit>>6&0x3f), byte(0x80 | unit&0x3f)})
		}
		count, _ := pair[1].(float64)
		*t += Text(strings.Repeat(text, int(count)))
	}
	return err
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

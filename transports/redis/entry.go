package redis

import (
	"fmt"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/receiverkit"
)

const (
	payloadField = "payload"

	// payloadHeaderField carries a header named "payload". Most clients read an entry into
	// a map, where it would replace the body. No message's own header begins with "Outbox-".
	payloadHeaderField = "Outbox-Header-payload"
)

// addCommand returns the arguments of the XADD for a message.
func addCommand(stream string, maxLen int, msg evtoutbox.ClaimedMessage) []any {
	headers := msg.WireHeaders()
	// A string takes an allocation to become an argument, and a pointer to one does not.
	texts := append(make([]string, 0, 1+2*len(headers)), stream)
	args := append(make([]any, 0, 5+2*len(headers)), "xadd", &texts[0])
	if maxLen > 0 {
		args = append(args, "maxlen", "~", maxLen)
	}
	args = append(args, "*", payloadField, msg.Payload)
	for name, value := range headers {
		if name == payloadField {
			name = payloadHeaderField
		}
		texts = append(texts, name, value)
		args = append(args, &texts[len(texts)-2], &texts[len(texts)-1])
	}
	return args
}

// An entry has names and values in turn. go-redis's own type would drop a repeated name.
type entry struct {
	id     string
	fields []any
}

// item returns an element of an array in a reply, or the zero value.
func item[T any](reply any, index int) (element T) {
	if array, _ := reply.([]any); index < len(array) {
		element, _ = array[index].(T)
	}
	return element
}

func parseEntries(reply []any) []entry {
	entries := make([]entry, len(reply))
	for i, one := range reply {
		entries[i] = entry{id: item[string](one, 0), fields: item[[]any](one, 1)}
	}
	return entries
}

func (e entry) message(stream, idHeader string) evtoutbox.Message {
	d := receiverkit.Delivery{Topic: stream, Position: func() string { return fmt.Sprintf("stream %+q, entry %s", stream, e.id) }}
	for i := 0; i+1 < len(e.fields); i += 2 {
		name, _ := e.fields[i].(string)
		value, _ := e.fields[i+1].(string)
		switch {
		case name == payloadField && d.Body == nil:
			d.Body = []byte(value)
			continue
		case name == payloadHeaderField:
			name = payloadField
		case idHeader != "" && strings.EqualFold(name, idHeader):
			d.ID = value
		}
		d.AddHeader(name, value)
	}
	return d.Message()
}

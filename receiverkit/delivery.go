package receiverkit

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// positionHeader says where a message that is set aside came from.
const positionHeader = "Received-From"

// Delivery is a message as it came from a broker.
type Delivery struct {
	// ID, Topic and Key come from the broker's own fields, and are used for a message
	// without Outbox- headers. A key that is binary or too long is replaced by its SHA-256.
	ID, Topic, Key string

	// Body is the payload. It is not copied.
	Body []byte

	// Position says where the broker holds the message, as in "partition 3, offset 17". It
	// is called only for an invalid message, to tell it from another with the same
	// contents. If Position is nil, an invalid message is stored again each time it is
	// delivered.
	Position func() string

	headers map[string]string
}

// AddHeader adds a header. The values of a repeated one are joined, as in HTTP. Add
// all but those that the broker writes for itself, such as a count of deliveries.
func (d *Delivery) AddHeader(name, value string) {
	if d.headers == nil {
		d.headers = map[string]string{}
	}
	if earlier, ok := d.headers[name]; ok {
		value = earlier + ", " + value
	}
	d.headers[name] = value
}

// Message returns the message for the inbox. It cannot fail: a message that has no ID or
// breaks a limit gets a Received-From header with its position, and the inbox sets it
// aside.
func (d *Delivery) Message() evtoutbox.Message {
	msg := evtoutbox.FromWire(d.headers, d.Body)
	// A message from an outbox keeps its empty key, whatever the broker partitioned it by.
	if msg.ID == "" || msg.Topic == "" {
		msg.Key = cmp.Or(msg.Key, textKey(d.Key))
	}
	msg.ID, msg.Topic = cmp.Or(msg.ID, d.ID), cmp.Or(msg.Topic, d.Topic)
	// The inbox tells invalid messages apart by their contents alone.
	if msg.Validate() != nil {
		if msg.Headers == nil {
			msg.Headers = map[string]string{}
		}
		msg.Headers[positionHeader] = strings.TrimPrefix(msg.Headers[positionHeader]+", "+d.position(), ", ")
	}
	return msg
}

func (d *Delivery) position() string {
	if d.Position == nil { // A duplicate is better than merging two different messages.
		return "delivery " + rand.Text()
	}
	return d.Position()
}

// textKey replaces a binary or long key by its digest, which orders just as well.
func textKey(key string) string {
	if (evtoutbox.Message{ID: "-", Topic: "-", Key: key}).Validate() == nil {
		return key
	}
	return fmt.Sprintf("sha256-%x", sha256.Sum256([]byte(key)))
}

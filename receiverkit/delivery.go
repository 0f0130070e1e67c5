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

// A Delivery is a message as a broker handed it over.
type Delivery struct {
	// ID, Topic and Key are the broker's own, for a message from another producer. The
	// Outbox- headers win over them. A key that is binary or too long becomes its SHA-256.
	ID, Topic, Key string

	// Body is the payload. It is not copied.
	Body []byte

	// Position says where the broker holds the message, as in "partition 3, offset 17".
	// It is called only for an invalid message, and must tell that from any other with
	// the same contents. If it is nil, such a message is kept once for each delivery.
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

// Message returns what the inbox is to receive. It cannot fail: a message with no ID, or
// past a limit, gains a Received-From header with its position, and the inbox sets it aside.
func (d *Delivery) Message() evtoutbox.Message {
	msg := evtoutbox.FromWire(d.headers, d.Body)
	// One of ours with no key has none, whatever the broker partitioned it by.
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
	if d.Position == nil { // Better to keep one message twice than two once.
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

package intake

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// positionHeader says where a message that is set aside came from.
const positionHeader = "Received-From"

// A Delivery is a message as a broker handed it over.
type Delivery struct {
	// ID, Topic and Key are the broker's own. Our headers win over them.
	ID, Topic, Key string

	Body []byte

	// Position tells the message from any other with the same contents.
	Position func() string

	headers map[string]string
}

// AddHeader adds a header. The values of a repeated one are joined, as in HTTP.
func (d *Delivery) AddHeader(name, value string) {
	if d.headers == nil {
		d.headers = map[string]string{}
	}
	if earlier, ok := d.headers[name]; ok {
		value = earlier + ", " + value
	}
	d.headers[name] = value
}

// Message returns what the inbox is to receive.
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
		msg.Headers[positionHeader] = strings.TrimPrefix(msg.Headers[positionHeader]+", "+d.Position(), ", ")
	}
	return msg
}

// textKey replaces a binary or long key by its digest, which orders just as well.
func textKey(key string) string {
	if (evtoutbox.Message{ID: "-", Topic: "-", Key: key}).Validate() == nil {
		return key
	}
	return fmt.Sprintf("sha256-%x", sha256.Sum256([]byte(key)))
}

// HasPrefix reports whether a header's name has the prefix, in any letter case.
func HasPrefix(name, prefix string) bool {
	return len(name) >= len(prefix) && strings.EqualFold(name[:len(prefix)], prefix)
}

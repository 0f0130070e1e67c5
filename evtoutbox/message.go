package evtoutbox

import "time"

// Message is what a service asks to have delivered.
//
// ID, Topic, Key and header values are text: UTF-8 with no control characters
// and no space at either end. [Message.Validate] has the limits.
type Message struct {
	// ID identifies this one message, not the entity that it is about. Enqueue fills in a
	// UUIDv7 when it is empty.
	ID string

	// Topic says where the message goes. It is required.
	Topic string

	// Key orders the message after earlier ones with the same key, whatever their topics.
	// Use the ID of the entity, such as the order or the customer. Without a key there is
	// no order.
	Key string

	// Payload becomes the body on the wire, byte for byte. It may be empty.
	Payload []byte

	// Headers travel with the payload. Names that begin with "Outbox-" are
	// reserved.
	Headers map[string]string

	// Priority moves the message ahead of those with a lower one, though never
	// ahead of an earlier message on its key. It must fit an int16.
	Priority int

	// DeliverAfter holds the message back until that time on the database's
	// clock. A message that has one is outside its key's order: it neither
	// waits for earlier messages nor holds up later ones.
	DeliverAfter time.Time
}

// Size is the number of bytes in the ID, topic, key, headers and payload. It
// is what size limits and byte budgets count.
func (m Message) Size() int {
	return len(m.ID) + len(m.Topic) + len(m.Key) + headerBytes(m.Headers) + len(m.Payload)
}

// Ordered reports whether the message is delivered in order with the others on its key: it
// has a key, and is not scheduled.
func (m Message) Ordered() bool {
	return m.Key != "" && m.DeliverAfter.IsZero()
}

// normalized returns the message in a form that every database can hold.
func (m Message) normalized() Message {
	if m.Payload == nil {
		m.Payload = []byte{}
	}
	if !m.DeliverAfter.IsZero() {
		m.DeliverAfter = m.DeliverAfter.Add(time.Millisecond - 1).Truncate(time.Millisecond).UTC()
	}
	return m
}

func headerBytes(headers map[string]string) int {
	size := 0
	for name, value := range headers {
		size += len(name) + len(value)
	}
	return size
}

// Attempts counts what has been tried for one message.
type Attempts struct {
	// Started counts claims, except those that were released without an attempt.
	Started int

	// Finished counts the attempts whose outcome was stored.
	Finished int

	// Failed counts the failures that use up the retry budget.
	Failed int
}

// Gap is the number of attempts with no stored outcome. While a message is claimed, that
// includes the attempt in progress. Each of the others means that a relay died, froze or
// lost its database while it held the message.
func (a Attempts) Gap() int {
	return a.Started - a.Finished
}

// ClaimedMessage is a message that a relay owns for one attempt.
type ClaimedMessage struct {
	Message

	// CreatedAt is when the message was written, on the database's clock. MongoDB
	// keeps it to the second.
	CreatedAt time.Time

	// Attempts includes the start of this attempt.
	Attempts Attempts

	// Cleared is the part of the [Attempts.Gap] that no longer makes the message a suspect,
	// because a later attempt finished. See [Failure.ClearsSuspicion].
	Cleared int

	// Replays counts the times that an operator has had the message sent again
	// after it was published.
	Replays int

	// Subscription is the name of the subscription that this copy is for, if any. The relay
	// sets it.
	Subscription string

	// Handle is for the store's own use, such as a row's primary key. It comes
	// back unchanged when the message is settled.
	Handle any

	// Invalid is set by a store that could not decode the row, and says why.
	// The relay abandons such a message unsent, as it does any that fails
	// [Message.Validate], so a store need not validate what it reads.
	Invalid error
}

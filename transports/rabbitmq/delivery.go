package rabbitmq

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/receiverkit"
)

const streamOffsetHeader = "x-stream-offset"

func received(queue string, d *amqp.Delivery) evtoutbox.Message {
	wire := receiverkit.Delivery{
		ID: d.MessageId, Topic: cmp.Or(d.RoutingKey, d.Type, queue), Body: d.Body,
		// A queue has no positions, so use a random one. Keeping a message twice is better than
		// merging two.
		Position: func() string { return fmt.Sprintf("queue %+q, delivery %s", queue, rand.Text()) },
	}
	contentType := d.ContentType
	for name, value := range d.Headers {
		if strings.EqualFold(name, "Content-Type") {
			contentType = ""
		}
		if !isBrokerHeader(name) {
			wire.AddHeader(name, headerText(value))
		}
	}
	if contentType != "" {
		wire.AddHeader("Content-Type", contentType)
	}
	return wire.Message()
}

// isBrokerHeader lists the broker's headers by name, since users' headers begin with "x-" too.
func isBrokerHeader(name string) bool {
	switch name {
	case "CC", "x-death", deliveryCountHeader, "x-acquired-count", "x-received-from", "x-shovelled", "x-shovelled-timestamp",
		"x-routed-by", "timestamp_in_ms":
		return true
	}
	return strings.HasPrefix(name, "x-first-death-") || strings.HasPrefix(name, "x-last-death-")
}

// headerText writes numbers, lists and tables as JSON.
func headerText(value any) string {
	switch value := value.(type) {
	case string:
		return value
	case []byte:
		return string(value)
	case nil:
		return ""
	}
	if text, err := json.Marshal(value); err == nil {
		return string(text)
	}
	return fmt.Sprint(value)
}

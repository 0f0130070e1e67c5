package rabbitmq

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func FuzzPublishingReadsBack(f *testing.F) {
	f.Add("id", "orders", "k", "Name", "value", []byte("body"))
	f.Add("é", "t", "", "content-type", "text/plain", []byte{})
	f.Add("id", "t", "k", "x-tenant", "", []byte{0, 255})
	f.Add("id", "t", "k", "BCC", "another.queue", []byte{})
	f.Fuzz(func(t *testing.T, id, topic, key, name, value string, body []byte) {
		msg := evtoutbox.Message{ID: id, Topic: topic, Key: key, Headers: map[string]string{name: value}, Payload: body}
		p, err := publishing(evtoutbox.ClaimedMessage{Message: msg})
		if msg.Validate() != nil || err != nil || isBrokerHeader(name) && name != "CC" {
			t.Skip("it is refused, or the header is the broker's")
		}
		require.NoError(t, p.Headers.Validate())
		assert.NotContains(t, p.Headers, "BCC", "the broker would route by it")
		assert.Equal(t, msg, received("queue", &amqp.Delivery{
			Headers: p.Headers, MessageId: p.MessageId, Type: p.Type, ContentType: p.ContentType, Body: p.Body, RoutingKey: "another",
		}))
	})
}

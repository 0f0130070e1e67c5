package receiverkit_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/receiverkit"
)

func TestOurHeadersWinOverTheBrokersFields(t *testing.T) {
	d := receiverkit.Delivery{ID: "theirs", Topic: "queue", Key: "partition", Body: []byte("body")}
	d.AddHeader("Tag", "a")
	d.AddHeader("Tag", "b")
	want := evtoutbox.Message{ID: "theirs", Topic: "queue", Key: "partition", Payload: d.Body, Headers: map[string]string{"Tag": "a, b"}}
	assert.Equal(t, want, d.Message())

	d.AddHeader("outbox-id", "ours")
	d.AddHeader("outbox-topic", "orders")
	want.ID, want.Topic, want.Key = "ours", "orders", ""
	assert.Equal(t, want, d.Message())
}

func TestInvalidMessagesWithNoPositionStayApart(t *testing.T) {
	d := receiverkit.Delivery{Topic: "queue", Body: []byte("no ID")}
	first, second := d.Message(), d.Message()
	assert.NotEqual(t, first, second)
}

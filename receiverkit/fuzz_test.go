package receiverkit_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/evtoutbox/outbox/receiverkit"
)

// An inbox takes equal invalid messages for copies, so two that differ only in their
// position must stay apart, and a valid one must not depend on its position.
func FuzzDelivery(f *testing.F) {
	f.Add("id", "k", "Name", "value")
	f.Add("", "\xff\x00", "outbox-id", "ours")
	f.Add("", "k", "Received-From", "elsewhere")
	f.Add("id", " k", "a b", "\n")
	f.Fuzz(func(t *testing.T, id, key, name, value string) {
		at := func(position string) *receiverkit.Delivery {
			d := &receiverkit.Delivery{ID: id, Topic: "t", Key: key, Body: []byte(value), Position: func() string { return position }}
			d.AddHeader(name, value)
			return d
		}
		first, second := at("offset 1").Message(), at("offset 2").Message()
		assert.Equal(t, value, string(first.Payload))
		if first.Validate() == nil {
			assert.Equal(t, first, second)
		} else {
			assert.NotEqual(t, first, second)
		}
		keyed := receiverkit.Delivery{ID: "id", Topic: "t", Key: key, Position: func() string { return "" }}
		assert.NoError(t, keyed.Message().Validate(), "no key of the broker's makes a message invalid")
	})
}

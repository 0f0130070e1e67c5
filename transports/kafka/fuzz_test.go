package kafka

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func FuzzRecordReadsBack(f *testing.F) {
	f.Add("id", "orders.eu-1", "k", "Name", "value", []byte("body"))
	f.Add("é", "__consumer_offsets", "", "Partition-By", "tenant", []byte{})
	f.Add("id", "..", "k", "partition-by", "", []byte{0, 255})
	f.Add("id", "t", "k", "evtoutbox-kafka-tombstone", "true", []byte{})
	f.Add("id", "t", "k", HeaderPartition, "-1", []byte{})
	legal, reserved := regexp.MustCompile(`^[\w.-]{1,249}$`), regexp.MustCompile(`^(__|\.\.?$)`)
	f.Fuzz(func(t *testing.T, id, topic, key, name, value string, body []byte) {
		assert.Equal(t, legal.MatchString(topic) && !reserved.MatchString(topic), topicFault(topic) == "")

		msg := evtoutbox.ClaimedMessage{Message: evtoutbox.Message{
			ID: id, Topic: topic, Key: key, Headers: map[string]string{name: value}, Payload: append([]byte{}, body...),
		}}
		if msg.Validate() != nil {
			return
		}
		a, ok := newAttempt().(*attempt)
		require.True(t, ok)
		if err := a.fill("prefix."+topic, "Partition-By", &msg); err != nil {
			require.ErrorIs(t, err, evtoutbox.ErrPermanent)
			require.True(t, isOption(name))
			return
		}
		got := new(Receiver).message(&a.record)
		got.Payload = append([]byte{}, got.Payload...)
		assert.Equal(t, msg.Message, got)
	})
}

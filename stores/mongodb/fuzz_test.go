package mongodb

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func FuzzDocumentReadsBack(f *testing.F) {
	f.Add("id", "k", "Name", "value", []byte("body"), int16(0), uint32(0))
	f.Add("507f1f77bcf86cd799439011", "", "$set.a", "$value", []byte{0, 255}, int16(-32768), uint32(1))
	f.Fuzz(func(t *testing.T, id, key, name, value string, body []byte, priority int16, due uint32) {
		msg := evtoutbox.Message{
			ID: id, Topic: "t", Key: key, Headers: map[string]string{name: value}, Payload: append([]byte{}, body...), Priority: int(priority),
		}
		if due > 0 {
			msg.DeliverAfter = time.UnixMilli(int64(due)).UTC()
		}
		if msg.Validate() != nil {
			t.Skip("Enqueue would refuse it")
		}
		written := encode(msg)
		written.Seq.T = 1 // As the server does.
		stored, err := bson.Marshal(written)
		require.NoError(t, err)
		read := new(names).decode(stored)
		require.NoError(t, read.Invalid)
		read.DeliverAfter = read.DeliverAfter.UTC()
		assert.Equal(t, msg, read.Message)
	})
}

// A position comes from an address bar, and goes into a query.
func FuzzPosition(f *testing.F) {
	positionOf := func(id string) string {
		kind, encoded, _ := bson.MarshalValue(id) // A string always encodes.
		return place{seq: 7, id: idOf(bson.RawValue{Type: kind, Value: encoded})}.String()
	}
	for _, seed := range []string{positionOf("id"), positionOf("id")[:20], "$where", "AAAAAAA", "BQAAAAA", "\x1b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := placesAfter(text); err != nil {
			require.ErrorIs(t, err, evtoutbox.ErrInvalidRequest)
			assert.Equal(t, evtoutbox.CleanErrorText(err.Error()), err.Error(), "it is safe to print")
		}

		filter, err := placesAfter(positionOf(text))
		require.NoError(t, err)
		encoded, err := bson.Marshal(filter)
		require.NoError(t, err)
		assert.Equal(t, text, bson.Raw(encoded).Lookup("$expr", "$gt", "1", "$literal", "1").StringValue(), "an ID is a literal")
	})
}

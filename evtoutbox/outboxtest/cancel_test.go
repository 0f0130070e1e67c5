package outboxtest_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
)

func TestEnqueuerCancelsAsAStoreDoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		at := func(id string, wait time.Duration) message {
			return message{ID: id, Topic: "t", DeliverAfter: time.Now().Add(wait)}
		}
		msgs := []message{at("later", time.Hour), at("due", time.Minute), {ID: "plain", Topic: "t"}}
		store, fake := storeWith(t, msgs...), new(outboxtest.Enqueuer[string])
		_, err := fake.Enqueue(t.Context(), "tx 1", msgs...)
		require.NoError(t, err)
		time.Sleep(time.Minute)

		ids := []string{"later", "due", "unknown", "plain", "later"}
		fake.FailWith(errBoom)
		_, err = fake.Cancel(t.Context(), "tx 2", ids...)
		require.ErrorIs(t, err, errBoom)
		fake.FailWith(nil)

		want, err := store.Cancel(t.Context(), store.Begin(), ids...)
		require.NoError(t, err)
		got, err := evtoutbox.Canceller[string](fake).Cancel(t.Context(), "tx 2", ids...)
		require.NoError(t, err)
		assert.Equal(t, want, got)

		again := at("later", 2*time.Hour)
		_, err = fake.Enqueue(t.Context(), "tx 2", again)
		require.NoError(t, err)
		outboxtest.AssertMessages(t, fake.Cancelled(), msgs[0])
		outboxtest.AssertMessages(t, fake.MessagesIn("tx 1"), msgs[1:]...)
		outboxtest.AssertMessages(t, fake.MessagesIn("tx 2"), again)
	})
}

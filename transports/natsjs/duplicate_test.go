package natsjs_test

import (
	"log/slog"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/natstest"
	"github.com/evtoutbox/outbox/stores/memory"
	"github.com/evtoutbox/outbox/transports/internal/transporttest"
)

// deliver sends a message from an outbox of its own, and returns the relay's log.
func deliver(t *testing.T, transport evtoutbox.Transport, msg evtoutbox.Message) string {
	store, err := memory.New(memory.Config{})
	require.NoError(t, err)
	tx := store.Begin()
	_, err = store.Enqueue(t.Context(), tx, msg)
	require.NoError(t, err)
	require.NoError(t, tx.Commit())
	var log strings.Builder
	relay, err := evtoutbox.NewRelay(store, transport, evtoutbox.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	require.NoError(t, err)
	results, err := relay.Deliver(transporttest.Context(t), msg.ID)
	require.NoError(t, err)
	require.Equal(t, evtoutbox.StatusPublished, results[0].Status)
	return log.String()
}

func TestAnIDThatIsUsedTwiceIsReported(t *testing.T) {
	t.Parallel()
	conn := connect(t, natstest.NewServer(t).URL())
	createStream(t, conn, jetstream.StreamConfig{})
	transport := newTransport(t, conn)
	assert.NotContains(t, deliver(t, transport, evtoutbox.Message{ID: "order-7", Topic: "orders.placed"}), "duplicate")
	assert.Regexp(t, "duplicate.*id=order-7", deliver(t, transport, evtoutbox.Message{ID: "order-7", Topic: "orders.paid"}))
}

func TestTheTransportsOwnSecondCopyIsNotReported(t *testing.T) {
	t.Parallel()
	conn := connect(t, natstest.NewServer(t).URL())
	leader, err := conn.SubscribeSync(topic)
	require.NoError(t, err)
	go func() {
		_, _ = leader.NextMsgWithContext(t.Context()) // Its ack is lost.
		if again, err := leader.NextMsgWithContext(t.Context()); err == nil {
			_ = again.Respond([]byte(`{"stream":"ORDERS","seq":0,"duplicate": true}`))
			_ = again.Respond([]byte(`{"stream":"ORDERS","seq":1,"duplicate": true}`))
		}
	}()
	assert.NotContains(t, deliver(t, newTransport(t, conn), evtoutbox.Message{ID: "1", Topic: topic}), "duplicate")
}

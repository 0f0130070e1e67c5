package mongodb_test

import (
	"context"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

// listen returns once the store is listening.
func (o *outbox) listen() (wakes *atomic.Int64, ended <-chan error) {
	ctx, cancel := context.WithTimeout(o.tb.Context(), patience)
	o.tb.Cleanup(cancel)
	wakes, outcome := new(atomic.Int64), make(chan error, 1)
	go func() {
		err := o.Listen(ctx, func() { wakes.Add(1) })
		if ctx.Err() != nil {
			err = nil // It did not end by itself.
		}
		outcome <- err
	}()
	require.Eventually(o.tb, func() bool { return wakes.Load() > 0 }, patience, tick)
	return wakes, outcome
}

func TestPromptOnlyOnInsertsAndWithoutThePayload(t *testing.T) {
	var events, largest atomic.Int64
	monitor := &event.CommandMonitor{Succeeded: func(_ context.Context, e *event.CommandSucceededEvent) {
		if batch, ok := e.Reply.Lookup("cursor", "nextBatch").ArrayOK(); ok {
			values, _ := batch.Values()
			events.Add(int64(len(values)))
			largest.Store(max(largest.Load(), int64(len(e.Reply))))
		}
	}}
	o := newOutbox(t, mongodb.Config{}, options.Client().SetMonitor(monitor))
	neighbour := migrated(t, o.db, mongodb.Config{Collection: "neighbour"})
	wakes, ended := o.listen()

	o.insert(plain("large", bson.M{"payload": make([]byte, 100_000)}))
	require.Eventually(t, func() bool { return wakes.Load() > 1 }, patience, tick)
	require.NoError(t, o.claim(evtoutbox.ClaimRequest{}).Close(t.Context()))
	require.Len(t, o.drain(), 1)
	neighbour.insert(plain("other", nil))

	require.NoError(t, o.messages.Drop(t.Context()))
	require.ErrorContains(t, <-ended, "dropped")
	assert.EqualValues(t, 1, events.Load())
	assert.Less(t, largest.Load(), int64(2000))
}

func TestPromptNoticesASilentConnection(t *testing.T) {
	t.Parallel()
	address, err := url.Parse(mongotest.Database(t))
	require.NoError(t, err)
	proxy := testkit.NewProxy(t, address.Host)
	address.Host = proxy.Addr()
	_, ended := migrated(t, connect(t, address.String()), mongodb.Config{}).listen()

	proxy.Swallow()
	err = <-ended
	require.Error(t, err)
	require.NotErrorIs(t, err, evtoutbox.ErrSetup)
	proxy.Cut()
}

//go:build unix

package failures

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
)

func TestMain(m *testing.M) {
	time.Local = time.FixedZone("far from UTC", -(9*60+30)*60) //nolint:gosmopolitan // No result may depend on it.
	testkit.Main(m)
}

const (
	topic    = "orders"
	patience = 4 * time.Minute
	tick     = 20 * time.Millisecond
)

var longAgo = time.Date(2001, 2, 3, 4, 5, 6, 0, time.UTC)

// scaled returns the usual size, or with EVTOUTBOX_TEST_MESSAGES a multiple of that.
func scaled(t *testing.T, usual, multiple int) int {
	t.Helper()
	messages, err := strconv.Atoi(cmp.Or(os.Getenv("EVTOUTBOX_TEST_MESSAGES"), "0"))
	require.NoError(t, err)
	return cmp.Or(messages*multiple, usual)
}

// await polls in the test's own goroutine, so that a condition may fail the test.
func await(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(tick) {
		require.True(t, time.Now().Before(deadline), "timed out waiting until %s", what)
	}
}

func onEachDatabase(t *testing.T, test func(t *testing.T, db database, address string)) {
	t.Helper()
	for _, db := range []database{onPostgres, onMongoDB, onSQLite} {
		t.Run(db.name, func(t *testing.T) {
			t.Parallel()
			test(t, db, db.create(t))
		})
	}
}

func message(id, key string) evtoutbox.Message {
	return evtoutbox.Message{ID: id, Topic: topic, Key: key}
}

// series returns messages and their IDs, which do not sort in the order written.
func series(prefix string, count int, key func(n int) string) (msgs []evtoutbox.Message, ids []string) {
	for n := range count {
		id := fmt.Sprint(prefix, "-", count-n)
		msgs, ids = append(msgs, message(id, key(n))), append(ids, id)
	}
	return msgs, ids
}

func onKeys(keys int) func(int) string {
	return func(n int) string { return fmt.Sprint("key-", n%keys) }
}

func (box *outbox) commit(msgs ...evtoutbox.Message) {
	box.t.Helper()
	require.NoError(box.t, box.transact(func() {}, msgs...))
}

// claim takes one message by its ID.
func (box *outbox) claim(id string, lease time.Duration) evtoutbox.Batch {
	box.t.Helper()
	batch, err := box.store.Claim(box.t.Context(), evtoutbox.ClaimRequest{Limit: 1, IDs: []string{id}, Lease: lease})
	require.NoError(box.t, err)
	require.Len(box.t, batch.Messages(), 1)
	return batch
}

// stall commits a message, and stores a failure for it.
func (box *outbox) stall(msg evtoutbox.Message, failure evtoutbox.Failure) {
	box.t.Helper()
	box.commit(msg)
	batch := box.claim(msg.ID, time.Hour)
	failure.Message = batch.Messages()[0]
	require.NoError(box.t, batch.Fail(box.t.Context(), failure))
}

// broker is a transport that keeps the ID of every send.
type broker struct {
	mu  sync.Mutex
	ids []string
}

func (b *broker) Publish(_ context.Context, msg evtoutbox.ClaimedMessage) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ids = append(b.ids, msg.ID)
	return nil
}

func (b *broker) sent() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.ids)
}

func (b *broker) await(t *testing.T, id string) {
	t.Helper()
	await(t, id+" is sent", func() bool { return slices.Contains(b.sent(), id) })
}

func (b *broker) awaitCount(t *testing.T, count int) {
	t.Helper()
	await(t, fmt.Sprint(count, " are sent"), func() bool { return len(b.sent()) >= count })
}

func newRelay(t *testing.T, store evtoutbox.Store, transport evtoutbox.Transport, cfg evtoutbox.Config) *evtoutbox.Relay {
	t.Helper()
	cfg.Logger = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	cfg.Lease = time.Hour // However slow the machine, no claim runs out.
	relay, err := evtoutbox.NewRelay(store, transport, cfg)
	require.NoError(t, err)
	return relay
}

// run runs a relay until it is stopped or the test ends.
func run(t *testing.T, relay *evtoutbox.Relay) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, relay.Run(ctx)) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

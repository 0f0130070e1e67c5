package memory_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
)

func newStore(tb testing.TB, msgs ...evtoutbox.Message) *memory.Store {
	tb.Helper()
	store, err := memory.New(memory.Config{})
	require.NoError(tb, err)
	tx := store.Begin()
	_, err = store.Enqueue(tb.Context(), tx, msgs...)
	require.NoError(tb, err)
	require.NoError(tb, tx.Commit())
	return store
}

func TestNewRefusesBadSettings(t *testing.T) {
	for field, config := range map[string]memory.Config{
		"Retention":       {Retention: -time.Second},
		"MaxMessageBytes": {Enqueue: evtoutbox.EnqueueConfig{MaxMessageBytes: -1}},
	} {
		_, err := memory.New(config)
		assert.ErrorIs(t, err, evtoutbox.ErrSetup)
		assert.ErrorContains(t, err, field)
	}
}

func TestAtomicNeedsALiveTransactionOfThisStore(t *testing.T) {
	store := newStore(t)
	ended := store.Begin()
	require.NoError(t, ended.Rollback())
	assert.ErrorIs(t, ended.Commit(), evtoutbox.ErrNoTransaction)

	for name, tx := range map[string]*memory.Tx{"nil": nil, "zero": {}, "ended": ended, "foreign": newStore(t).Begin()} {
		_, err := store.Enqueue(t.Context(), tx, evtoutbox.Message{Topic: "orders"})
		assert.ErrorIs(t, err, evtoutbox.ErrNoTransaction, name)
	}
}

func TestIdempotentLoserOfARaceStoresNothing(t *testing.T) {
	store := newStore(t)
	winner, loser := store.Begin(), store.Begin()
	_, err := store.Enqueue(t.Context(), loser, evtoutbox.Message{ID: "other", Topic: "orders"}, evtoutbox.Message{ID: "raced", Topic: "lost"})
	require.NoError(t, err)
	_, err = store.Enqueue(t.Context(), winner, evtoutbox.Message{ID: "raced", Topic: "won"})
	require.NoError(t, err)
	require.NoError(t, winner.Commit())
	assert.ErrorContains(t, loser.Commit(), `"raced"`)

	records, err := store.Lookup(t.Context(), "other", "raced")
	require.NoError(t, err)
	require.Len(t, records, 1)
	assert.Equal(t, "won", records[0].Topic)
}

func TestFaithfulReadersCannotChangeWhatIsStored(t *testing.T) {
	want := evtoutbox.Message{ID: "a", Topic: "orders", Payload: []byte("x"), Headers: map[string]string{"A": "b"}}
	store := newStore(t, want)
	for range 2 {
		records, err := store.Lookup(t.Context(), "a")
		require.NoError(t, err)
		require.Equal(t, want, records[0].Message)
		records[0].Payload[0], records[0].Headers["A"] = 'y', "c"
	}
}

func TestLeasedOnAFakeClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore(t, evtoutbox.Message{Topic: "orders"})
		_, err := store.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 1})
		require.NoError(t, err)
		for want, wait := range []time.Duration{30*time.Second - 1, 1} {
			time.Sleep(wait)
			freed, err := store.RecoverStuck(t.Context())
			require.NoError(t, err)
			assert.Equal(t, want, freed)
		}
	})
}

// The time for one claim should barely grow with the messages that it passes.
func BenchmarkClaimPastABacklog(b *testing.B) {
	for _, backlog := range []int{1000, 100_000} {
		b.Run(fmt.Sprint(backlog), func(b *testing.B) {
			msgs := make([]evtoutbox.Message, backlog)
			for i := range msgs {
				msgs[i] = []evtoutbox.Message{
					{Topic: "down", Key: "k"},
					{Topic: "orders", Key: "k"},
					{Topic: "down"},
					{Topic: "orders", DeliverAfter: time.Now().Add(time.Hour)},
					{Topic: "orders"},
				}[i%5]
			}
			store := newStore(b, msgs...)
			for b.Loop() {
				batch, err := store.Claim(b.Context(), evtoutbox.ClaimRequest{Limit: 10, SkipTopics: []string{"down"}})
				require.NoError(b, err)
				require.Len(b, batch.Messages(), 10)
				require.NoError(b, batch.Close(b.Context()))
			}
		})
	}
}

// The time for a healthy route's claim should not grow with a dead route's topics.
func BenchmarkClaimBesideADeadRoute(b *testing.B) {
	dead := evtoutbox.TopicPattern{Pattern: "dead.*"}
	for _, topics := range []int{1, 10_000} {
		msgs := []evtoutbox.Message{{Topic: "orders"}}
		for i := range 20_000 {
			msgs = append(msgs, evtoutbox.Message{Topic: fmt.Sprint("dead.", i%topics)})
		}
		for name, req := range map[string]evtoutbox.ClaimRequest{
			"healthy": {Limit: 100, SkipPatterns: []evtoutbox.TopicPattern{dead}},
			"probe":   {Limit: 1, Only: &dead},
			"newest":  {Limit: 1, Only: &dead, Newest: true},
		} {
			b.Run(fmt.Sprintf("%s/%d", name, topics), func(b *testing.B) {
				store := newStore(b, msgs...)
				for b.Loop() {
					batch, err := store.Claim(b.Context(), req)
					require.NoError(b, err)
					require.Len(b, batch.Messages(), 1)
					require.NoError(b, batch.Close(b.Context()))
				}
			})
		}
	}
}

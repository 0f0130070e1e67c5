package postgres_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

type message = evtoutbox.Message

const patience = time.Minute

func begin(t *testing.T, pool *pgxpool.Pool) pgx.Tx {
	t.Helper()
	tx, err := pool.Begin(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return tx
}

func exec(t *testing.T, pool *pgxpool.Pool, sql string, args ...any) {
	t.Helper()
	_, err := pool.Exec(t.Context(), sql, args...)
	require.NoError(t, err)
}

func count(t *testing.T, pool *pgxpool.Pool, from string, args ...any) (rows int) {
	t.Helper()
	require.NoError(t, pool.QueryRow(t.Context(), "SELECT count(*) FROM "+from, args...).Scan(&rows))
	return rows
}

// drain returns what a relay publishes from the store, one message at a time.
func drain(t *testing.T, store evtoutbox.Store) []message {
	t.Helper()
	var published []message
	relay, err := evtoutbox.NewRelay(store, evtoutbox.TransportFunc(func(_ context.Context, msg evtoutbox.ClaimedMessage) error {
		msg.DeliverAfter = msg.DeliverAfter.UTC()
		published = append(published, msg.Message)
		return nil
	}), evtoutbox.Config{MaxInFlight: 1, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	for {
		sum, err := relay.PublishOnce(t.Context())
		require.NoError(t, err)
		if sum == (evtoutbox.Outcomes{}) {
			return published
		}
	}
}

func drainedIDs(t *testing.T, store evtoutbox.Store) (ids []string) {
	t.Helper()
	for _, msg := range drain(t, store) {
		ids = append(ids, msg.ID)
	}
	return ids
}

func errorOf[T any](_ T, err error) error { return err }

// await asks on the test's own goroutine, so the condition may fail the test.
func await(t *testing.T, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(5 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "the condition was never met")
	}
}

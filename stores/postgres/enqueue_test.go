package postgres_test

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

func awkwardMessages(prefix string) []message {
	allBytes := make([]byte, 256)
	for i := range allBytes {
		allBytes[i] = byte(i)
	}
	return []message{
		{ID: prefix + `"1",{\}'`, Topic: "NULL", Key: "$1 ?", Payload: allBytes, Priority: 3, Headers: map[string]string{"a": `é"\u0000`, "b": ""}},
		{ID: prefix + "2", Topic: "t", Payload: []byte{}, Priority: 3, DeliverAfter: time.Date(2001, 2, 3, 4, 5, 6, 7e6, time.UTC)},
	}
}

func TestFaithfulInEveryQueryModeAndThroughAPooler(t *testing.T) {
	direct := pgtest.Database(t)
	pooled := pgtest.PgBouncer(t, direct)
	for i, tc := range []struct {
		mode   pgx.QueryExecMode
		pooler bool
	}{
		{pgx.QueryExecModeCacheStatement, false},
		{pgx.QueryExecModeCacheDescribe, false},
		{pgx.QueryExecModeDescribeExec, false},
		{pgx.QueryExecModeExec, false},
		{pgx.QueryExecModeSimpleProtocol, false},
		{pgx.QueryExecModeCacheDescribe, true},
		{pgx.QueryExecModeDescribeExec, true},
		{pgx.QueryExecModeExec, true},
		{pgx.QueryExecModeSimpleProtocol, true},
	} {
		t.Run(fmt.Sprint(tc.mode, ", pooler ", tc.pooler), func(t *testing.T) {
			ctx := t.Context()
			pool := connect(t, map[bool]string{false: direct, true: pooled}[tc.pooler], inMode(tc.mode))
			store := migrated(t, pool, postgres.Config{Table: fmt.Sprint("outbox", i), Retention: time.Hour})
			require.NoError(t, store.Check(ctx))
			var want []message
			// Each way to enqueue gets both messages at once, and then singly.
			through := func(name string, enqueue func(...message) ([]evtoutbox.Receipt, error)) {
				many, single := awkwardMessages(name+" many"), awkwardMessages(name+" single")
				for _, msgs := range [][]message{many, single[:1], single[1:]} {
					_, err := enqueue(msgs...)
					require.NoError(t, err, name)
					want = append(want, msgs...)
				}
				receipts, err := enqueue(many[0])
				require.NoError(t, err, name)
				assert.True(t, receipts[0].Duplicate, name)
				_, err = enqueue(message{ID: many[0].ID, Topic: "other"})
				require.ErrorIs(t, err, evtoutbox.ErrIDConflict, name)
			}

			tx := begin(t, pool)
			through("pgx", func(msgs ...message) ([]evtoutbox.Receipt, error) { return store.Enqueue(ctx, tx, msgs...) })
			through("batch", func(msgs ...message) ([]evtoutbox.Receipt, error) {
				var batch pgx.Batch
				var receipt *evtoutbox.Receipt
				for _, msg := range msgs {
					var err error
					receipt, err = store.Queue(ctx, &batch, msg)
					require.NoError(t, err)
				}
				err := tx.SendBatch(ctx, &batch).Close()
				return []evtoutbox.Receipt{*receipt}, err
			})
			require.NoError(t, tx.Commit(ctx))

			db := stdlib.OpenDBFromPool(pool)
			defer db.Close()
			sqlTx, err := db.BeginTx(ctx, nil)
			require.NoError(t, err)
			defer sqlTx.Rollback()
			through("sql", func(msgs ...message) ([]evtoutbox.Receipt, error) { return store.EnqueueSQL(ctx, sqlTx, msgs...) })
			require.NoError(t, sqlTx.Commit())

			batch, err := store.Claim(ctx, evtoutbox.ClaimRequest{Limit: 1, SkipTopics: []string{"t"}})
			require.NoError(t, err)
			require.NoError(t, batch.Extend(ctx))
			require.NoError(t, batch.Fail(ctx, evtoutbox.Failure{Message: batch.Messages()[0], Error: "it's $1"}))
			assert.Equal(t, want, drain(t, store))
		})
	}
}

func TestAtomicNeedsALiveTransaction(t *testing.T) {
	ctx, msg := t.Context(), message{Topic: "t"}
	pool := connect(t, pgtest.Database(t))
	store := migrated(t, pool, postgres.Config{})

	_, err := store.Enqueue(ctx, nil, msg)
	require.ErrorIs(t, err, evtoutbox.ErrNoTransaction)
	_, err = store.EnqueueSQL(ctx, (*sql.Tx)(nil), msg)
	require.ErrorIs(t, err, evtoutbox.ErrNoTransaction)
	_, err = store.Queue(ctx, nil, msg)
	require.ErrorIs(t, err, evtoutbox.ErrNoTransaction)

	db := stdlib.OpenDBFromPool(pool)
	defer db.Close()
	assert.NotImplements(t, (*postgres.SQLTx)(nil), db)
	sqlTx, err := db.BeginTx(ctx, nil)
	require.NoError(t, err)
	_, err = store.EnqueueSQL(ctx, sqlTx, msg)
	require.NoError(t, err)
	require.NoError(t, sqlTx.Rollback())
	_, err = store.EnqueueSQL(ctx, sqlTx, msg)
	require.ErrorIs(t, err, evtoutbox.ErrNoTransaction)

	assert.Empty(t, drain(t, store))
}

func TestAtomicWithASavepoint(t *testing.T) {
	ctx := t.Context()
	pool := connect(t, pgtest.Database(t))
	store := migrated(t, pool, postgres.Config{})
	producer, err := postgres.NewProducer(postgres.Config{})
	require.NoError(t, err)

	tx := begin(t, pool)
	savepoint, err := tx.Begin(ctx)
	require.NoError(t, err)
	_, err = producer.Enqueue(ctx, savepoint, message{ID: "undone", Topic: "t"})
	require.NoError(t, err)
	require.NoError(t, savepoint.Rollback(ctx))
	_, err = producer.Enqueue(ctx, tx, message{ID: "kept", Topic: "t"})
	require.NoError(t, err)
	require.NoError(t, tx.Commit(ctx))
	assert.Equal(t, []message{{ID: "kept", Topic: "t", Payload: []byte{}}}, drain(t, store))
}

func TestIdempotentWhenTheConflictCommitsDuringTheInsert(t *testing.T) {
	ctx := t.Context()
	pool := connect(t, pgtest.Database(t))
	store := migrated(t, pool, postgres.Config{})
	first, second := begin(t, pool), begin(t, pool)
	_, err := store.Enqueue(ctx, first, message{ID: "same", Topic: "first"})
	require.NoError(t, err)

	result := make(chan error)
	go func() {
		_, err := store.Enqueue(ctx, second, message{ID: "mate", Topic: "second"}, message{ID: "same", Topic: "second"})
		result <- err
	}()
	require.Eventually(t, func() (waiting bool) {
		const query = "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid')"
		return pool.QueryRow(ctx, query).Scan(&waiting) == nil && waiting
	}, patience, 5*time.Millisecond)
	require.NoError(t, first.Commit(ctx))

	require.ErrorIs(t, <-result, evtoutbox.ErrIDConflict)
	require.NoError(t, second.Commit(ctx))
	assert.Equal(t, []message{{ID: "same", Topic: "first", Payload: []byte{}}}, drain(t, store))
}

// countingConn counts writes, each of which pgx follows with a wait for the reply.
type countingConn struct {
	net.Conn

	writes *atomic.Int64
}

func (c countingConn) Write(data []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(data)
}

func TestRoundTrips(t *testing.T) {
	ctx := t.Context()
	var writes atomic.Int64
	pool := connect(t, pgtest.Database(t), inMode(pgx.QueryExecModeExec), func(cfg *pgxpool.Config) {
		cfg.MaxConns = 1
		cfg.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
		cfg.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return countingConn{conn, &writes}, err
		}
	})
	store := migrated(t, pool, postgres.Config{})
	tx := begin(t, pool)

	writes.Store(0)
	_, err := store.Enqueue(ctx, tx, append(awkwardMessages("a"), awkwardMessages("b")...)...)
	require.NoError(t, err)
	assert.EqualValues(t, 1, writes.Swap(0), "several messages")

	var queued pgx.Batch
	queued.Queue("SELECT 'the change'")
	_, err = store.Queue(ctx, &queued, message{ID: "c", Topic: "t"})
	require.NoError(t, err)
	require.NoError(t, tx.SendBatch(ctx, &queued).Close())
	assert.EqualValues(t, 1, writes.Swap(0), "a change and a message")
	require.NoError(t, tx.Commit(ctx))

	require.NoError(t, errorOf(store.RecoverStuck(ctx))) // A store's first call also surveys the shelf.
	writes.Store(0)
	batch, err := store.Claim(ctx, evtoutbox.ClaimRequest{Limit: 10})
	require.NoError(t, err)
	require.Len(t, batch.Messages(), 5)
	require.NoError(t, batch.Ack(ctx, batch.Messages()...))
	require.NoError(t, batch.Close(ctx))
	assert.EqualValues(t, 3, writes.Load(), "a small claim that gives way to what has come due, the claim, and the ack")
}

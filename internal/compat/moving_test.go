package compat

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

const insertEventSQL = "INSERT INTO events (aggregate_id, type, body) VALUES ($1, 'orders', to_jsonb($2::int))"

// movingShop writes to its old table, to both tables in turn while it is changing, and
// then only to the outbox.
type movingShop struct {
	pool                      *pgxpool.Pool
	store                     *postgres.Store
	changing, changed, closed atomic.Bool
}

// write numbers the messages of one key, and rolls back every fifth try.
func (s *movingShop) write(ctx context.Context, key string, committed *atomic.Int64) error {
	errRollBack := errors.New("rolled back")
	for try := 1; !s.closed.Load(); try++ {
		n := committed.Load()
		err := pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) (err error) {
			if s.changed.Load() || s.changing.Load() && try%2 == 0 {
				_, err = s.store.Enqueue(ctx, tx, evtoutbox.Message{Topic: "orders", Key: key, Payload: strconv.AppendInt(nil, n, 10)})
			} else {
				_, err = tx.Exec(ctx, insertEventSQL, key, n)
			}
			if err == nil && try%5 == 0 {
				return errRollBack
			}
			return err
		})
		if err == nil {
			committed.Add(1)
		} else if !errors.Is(err, errRollBack) {
			return err
		}
		time.Sleep(5 * time.Millisecond) // It bounds the backlog.
	}
	return nil
}

func TestMovingInLosesAndReordersNothing(t *testing.T) {
	t.Parallel()
	scripts := blocks(read(t, filepath.Join(root, "docs/moving-in.md")), "sql")
	require.Len(t, scripts, 4)
	oldTable, mapping, handOver, drop := scripts[0].code, scripts[1].code, scripts[2].code, scripts[3].code

	ctx, db := t.Context(), postgresDB{t, postgresPool(t)}
	store, err := postgres.New(db.pool, postgres.Config{})
	require.NoError(t, err)
	db.load(oldTable)

	var (
		committed [3]atomic.Int64
		writers   errgroup.Group
	)
	shop := &movingShop{pool: db.pool, store: store}
	defer shop.closed.Store(true)
	for w := range committed {
		writers.Go(func() error { return shop.write(ctx, fmt.Sprint("key-", w), &committed[w]) })
	}
	letThemWrite := func() {
		for w := range committed {
			enough := committed[w].Load() + 5
			require.Eventually(t, func() bool { return committed[w].Load() >= enough }, patience, time.Millisecond)
		}
	}

	// The old relay sends a little, and is stopped.
	letThemWrite()
	got := map[string][]string{}
	for w := range committed {
		key := fmt.Sprint("key-", w)
		got[key] = db.texts("UPDATE events SET sent_at = now() WHERE aggregate_id = $1 AND body = '0' RETURNING body::text", key)
	}
	require.NoError(t, store.Migrate(ctx))
	db.load(mapping)
	// A row that was rewritten lies behind later ones in the table.
	db.load("UPDATE events SET type = type WHERE body = '1'")

	// A transaction that is open when the hand-over begins commits during it.
	slow, err := db.pool.Begin(ctx)
	require.NoError(t, err)
	defer slow.Rollback(ctx)
	_, err = slow.Exec(ctx, insertEventSQL, "slow", 0)
	require.NoError(t, err)
	var handing errgroup.Group
	handing.Go(func() error {
		_, err := db.pool.Exec(ctx, handOver)
		if err != nil && ctx.Err() == nil { // The page says to try again after a timeout.
			_, err = db.pool.Exec(ctx, handOver)
		}
		return err
	})
	require.Eventually(t, func() bool {
		var waits bool
		err := db.pool.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_locks JOIN pg_stat_activity USING (pid)
			WHERE NOT granted AND datname = current_database())`).Scan(&waits)
		return err == nil && waits
	}, patience, time.Millisecond)
	require.NoError(t, slow.Commit(ctx))
	require.NoError(t, handing.Wait())

	letThemWrite()
	var broker outboxtest.Transport
	relay, err := evtoutbox.NewRelay(store, &broker, evtoutbox.Config{Logger: quiet})
	require.NoError(t, err)
	_, err = relay.PublishOnce(ctx)
	require.NoError(t, err)
	shop.changing.Store(true)
	letThemWrite()
	shop.changed.Store(true)
	letThemWrite()
	assert.Empty(t, db.texts("SELECT id::text FROM events WHERE sent_at IS NULL"), "the old relay would send these again")
	db.load(drop)
	letThemWrite()
	shop.closed.Store(true)
	require.NoError(t, writers.Wait())

	outboxtest.Drain(t, relay)
	for _, msg := range broker.Published() {
		got[msg.Key] = append(got[msg.Key], string(msg.Payload))
	}
	want := map[string][]string{"slow": {"0"}}
	for w := range committed {
		for n := range committed[w].Load() {
			key := fmt.Sprint("key-", w)
			want[key] = append(want[key], fmt.Sprint(n))
		}
	}
	assert.Equal(t, want, got)
}

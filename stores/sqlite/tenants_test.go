package sqlite_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	modernc "modernc.org/sqlite"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

func TestFindTablesFindsOnlyOutboxesAndInboxes(t *testing.T) {
	t.Parallel()
	db := openNew(t)
	subscribe(t, migrated(t, db, sqlite.Config{Table: "t_1"}), broker)
	for _, name := range []string{"T_2", `t_"{outbox}"`, "tx3", "t?[a]"} {
		migrated(t, db, sqlite.Config{Table: name})
	}
	migratedInbox(t, db, sqlite.InboxConfig{Table: "t_in"})
	execute(t, db, "CREATE TABLE t_orders (id); CREATE TABLE t_orders_format (kind); INSERT INTO t_orders_format VALUES ('outbox')")

	outboxes, inboxes, err := sqlite.FindTables(t.Context(), db, "t_*")
	require.NoError(t, err)
	assert.Equal(t, []string{"T_2", `t_"{outbox}"`, "t_1"}, outboxes)
	assert.Equal(t, []string{"t_in"}, inboxes)
	outboxes, _, err = sqlite.FindTables(t.Context(), db, "t?[*")
	require.NoError(t, err)
	assert.Equal(t, []string{"t?[a]"}, outboxes)
}

// listeners are those of the tables t0, t1 and so on, on one pool.
type listeners struct {
	looks atomic.Int64
	wakes []atomic.Int64
	stops []func()
}

func listenTo(t *testing.T, path string, tables int) (*listeners, *sql.DB) {
	l, producer := &listeners{wakes: make([]atomic.Int64, tables)}, open(t, path)
	connector, err := modernc.NewConnector(path + "?_pragma=busy_timeout(10000)")
	require.NoError(t, err)
	db := sql.OpenDB(spy{connector, func(query string) error {
		if strings.Contains(query, "sqlite_sequence") {
			l.looks.Add(1)
		}
		return nil
	}})
	t.Cleanup(func() { _ = db.Close() })
	for i := range tables {
		cfg := sqlite.Config{Table: fmt.Sprint("t", i)}
		migrated(t, producer, cfg)
		store, err := sqlite.New(db, cfg)
		require.NoError(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { assert.ErrorIs(t, store.Listen(ctx, func() { l.wakes[i].Add(1) }), context.Canceled) })
		l.stops = append(l.stops, func() { cancel(); running.Wait() })
		t.Cleanup(l.stops[i])
		synctest.Wait()
	}
	return l, producer
}

func (l *listeners) looksIn(period time.Duration) int {
	l.looks.Store(0)
	time.Sleep(period)
	return int(l.looks.Load())
}

// The tests of polls are not parallel, since a poll's pace depends on how many the process has.
func TestStoresOnOnePoolShareOnePoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, producer := listenTo(t, newPath(t), 3)
		time.Sleep(time.Second + time.Millisecond)
		assert.Equal(t, 40, l.looksIn(time.Second))

		l.stops[0]() // It began the poll.
		execute(t, producer, "INSERT INTO t1 (topic, payload) VALUES ('t', '')")
		time.Sleep(25 * time.Millisecond)
		assert.Equal(t, []int64{1, 2, 1}, []int64{l.wakes[0].Load(), l.wakes[1].Load(), l.wakes[2].Load()})

		l.stops[1]()
		l.stops[2]()
		assert.Zero(t, l.looksIn(time.Second))
	})
}

func TestManyIdleTablesAreRarelyQueriedAndStillPrompt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, producer := listenTo(t, newPath(t), 26)
		time.Sleep(30*time.Second + time.Millisecond)
		assert.Equal(t, 3, l.looksIn(30*time.Second))

		execute(t, producer, "INSERT INTO t7 (topic, payload) VALUES ('t', '')")
		time.Sleep(25 * time.Millisecond)
		assert.EqualValues(t, 2, l.wakes[7].Load())
		assert.EqualValues(t, 1, l.wakes[8].Load())
	})
}

func TestTablesTakeTurnsAtWriting(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		db := openNew(t)
		busy, calm := migrated(t, db, sqlite.Config{Table: "busy"}), migrated(t, db, sqlite.Config{Table: "calm"})
		inbox := migratedInbox(t, db, sqlite.InboxConfig{})
		execute(t, db, `CREATE TABLE writes (name);
			CREATE TRIGGER b AFTER INSERT ON busy_paused BEGIN INSERT INTO writes VALUES ('busy'); END;
			CREATE TRIGGER c AFTER INSERT ON calm_paused BEGIN INSERT INTO writes VALUES ('calm'); END;
			CREATE TRIGGER r AFTER UPDATE ON busy_claims BEGIN INSERT INTO writes VALUES ('renewal'); END`)
		require.NoError(t, commit(t.Context(), db, busy, evtoutbox.Message{Topic: "t"}))
		held := claim(t, busy, claim10)
		_, err := inbox.Receive(t.Context(), evtoutbox.Message{ID: "m", Topic: "t"})
		require.NoError(t, err)

		var writers sync.WaitGroup
		begin := func(write func() error) {
			writers.Go(func() { assert.NoError(t, write()) })
			synctest.Wait()
		}
		require.NoError(t, inbox.Handler(func(context.Context, *sql.Tx, evtoutbox.ClaimedMessage) error {
			for i, store := range []*sqlite.Store{busy, busy, busy, calm} {
				begin(func() error { return store.SetPaused(t.Context(), fmt.Sprint(i), true) })
			}
			begin(func() error { return held.Extend(t.Context()) })
			return nil
		}).Publish(t.Context(), claim(t, inbox, claim10).Messages()[0]))
		writers.Wait()
		assert.Equal(t, "busy,calm,renewal,busy,busy", scalar[string](t, db, "SELECT group_concat(name) FROM writes"))
	})
}

func TestManyStoresUseFewConnections(t *testing.T) {
	t.Parallel()
	_, db, _ := newOutbox(t)
	fill(t, db, 2000, "t", "n")
	var callers sync.WaitGroup
	for range 40 {
		store := migrated(t, db, sqlite.Config{})
		callers.Go(func() {
			_, err := store.Count(t.Context())
			assert.NoError(t, err)
			assert.NoError(t, store.Check(t.Context()))
		})
	}
	callers.Wait()
	assert.LessOrEqual(t, db.Stats().OpenConnections, 6)
	assert.Zero(t, db.Stats().MaxIdleClosed)
}

func TestManyFilesKeepOneConnectionEachAndStillWake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			store   *sqlite.Store
			db      *sql.DB
			wakes   atomic.Int64
			running sync.WaitGroup
		)
		ctx, stop := context.WithCancel(t.Context())
		defer running.Wait()
		defer stop()
		for range 30 {
			store, db, _ = newOutbox(t)
			running.Go(func() { _ = store.Listen(ctx, func() { wakes.Add(1) }) })
			synctest.Wait()
		}
		var callers sync.WaitGroup
		for range 20 {
			callers.Go(func() { assert.NoError(t, store.Check(ctx)) })
		}
		callers.Wait()
		assert.Equal(t, 1, db.Stats().OpenConnections)

		time.Sleep(2 * time.Second)
		fill(t, db, 1, "t", "NULL")
		time.Sleep(31 * time.Millisecond)
		assert.EqualValues(t, 31, wakes.Load())
	})
}

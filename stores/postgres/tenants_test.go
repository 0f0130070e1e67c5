package postgres_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

// listening is a call of Listen that has woken once.
type listening struct {
	wakes  atomic.Int64
	cancel context.CancelFunc
	ended  func() error
}

func listenTo(t *testing.T, store evtoutbox.Listener) *listening {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	l := &listening{cancel: cancel}
	l.ended = sync.OnceValue(inBackground(func() error { return store.Listen(ctx, func() { l.wakes.Add(1) }) }))
	t.Cleanup(func() { _ = l.ended() })
	await(t, func() bool { return l.wakes.Load() > 0 })
	return l
}

// echoed is the wake-ups that one notification causes.
const echoed = 5

func (l *listening) await(t *testing.T, wakes int64) {
	t.Helper()
	await(t, func() bool { return l.wakes.Load() >= wakes })
}

func TestStoresOnAPoolShareOneListener(t *testing.T) {
	t.Parallel()
	ctx, address := t.Context(), pgtest.Database(t)
	admin, pool := connect(t, address), connect(t, address, func(cfg *pgxpool.Config) {
		cfg.MaxConns, cfg.ConnConfig.RuntimeParams["application_name"] = 1, "relay"
	})
	connections := func() int {
		return count(t, admin, "pg_stat_activity WHERE datname = current_database() AND application_name = 'relay'")
	}
	busy := migrated(t, pool, postgres.Config{Schema: "busy"})
	require.NoError(t, busy.Subscribe(ctx, partner))
	queue, err := busy.QueueOf("partner")
	require.NoError(t, err)
	queueListener, _ := queue.(evtoutbox.Listener)
	inbox, err := postgres.NewInbox(pool, postgres.InboxConfig{})
	require.NoError(t, err)
	require.NoError(t, inbox.Migrate(ctx))
	dropped := migrated(t, pool, postgres.Config{Schema: "dropped"})
	first, onBusy, onQueue, onInbox, onDropped := listenTo(t, busy), listenTo(t, busy), listenTo(t, queueListener), listenTo(t, inbox), listenTo(t, dropped)
	assert.Equal(t, 2, connections())

	first.cancel()
	require.ErrorIs(t, first.ended(), context.Canceled)
	exec(t, admin, "DROP SCHEMA dropped CASCADE")
	dialled := pool.Stat().NewConnsCount()
	require.ErrorIs(t, errorOf(dropped.RecoverStuck(ctx)), evtoutbox.ErrSetup)
	require.ErrorIs(t, errorOf(dropped.IdleFor(ctx, patience)), evtoutbox.ErrSetup)
	require.ErrorIs(t, dropped.Listen(ctx, func() {}), evtoutbox.ErrSetup)
	if !testing.Short() {
		require.ErrorContains(t, onDropped.ended(), "there is no table", "the heartbeat notices")
	}
	for _, l := range []*listening{onBusy, onQueue, onInbox} {
		l.await(t, echoed)
	}
	exec(t, admin, "INSERT INTO busy.outbox (topic, payload) VALUES ('t', '')")
	assert.Len(t, copyAndDrain(t, busy, "partner"), 1)
	onBusy.await(t, 2*echoed)
	onQueue.await(t, echoed+1)
	assert.Equal(t, []int64{echoed + 1, echoed}, []int64{onQueue.wakes.Load(), onInbox.wakes.Load()}, "only the table that was written to has echoes")
	assert.Equal(t, dialled, pool.Stat().NewConnsCount(), "the dropped schema cost the pool no connection")

	for _, l := range []*listening{onBusy, onQueue, onInbox, onDropped} {
		l.cancel()
	}
	await(t, func() bool { return connections() == 1 })
	listenTo(t, busy)
}

func TestLockedTenantLeavesConnectionsToTheOthers(t *testing.T) {
	t.Parallel()
	address := pgtest.Database(t)
	admin, pool := connect(t, address), connect(t, address)
	locked, free := migrated(t, pool, postgres.Config{Schema: "locked"}), migrated(t, pool, postgres.Config{Schema: "free"})
	lock := begin(t, admin)
	require.NoError(t, errorOf(lock.Exec(t.Context(), "LOCK locked.outbox")))
	var calls sync.WaitGroup
	for range 20 {
		calls.Go(func() { assert.NoError(t, errorOf(locked.Purge(t.Context(), 1))) })
	}
	await(t, func() bool {
		return count(t, admin, "pg_locks WHERE relation = 'locked.outbox'::regclass AND NOT granted") >= 4
	})
	claim(t, free, evtoutbox.ClaimRequest{Limit: 1})
	assert.EqualValues(t, 4, pool.Stat().AcquiredConns())
	require.NoError(t, lock.Rollback(t.Context()))
	calls.Wait()
}

func TestAmongManyTenantsOnlyTheBusyPrepareStatements(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), connect(t, pgtest.Database(t), func(cfg *pgxpool.Config) { cfg.MaxConns = 1 })
	var missing *postgres.Store
	for i := range 40 {
		store, err := postgres.New(pool, postgres.Config{Schema: fmt.Sprint("missing", i)})
		require.NoError(t, err)
		missing = store
	}
	store := migrated(t, pool, postgres.Config{Schema: "tenant", Retention: patience})
	prepared := func() int {
		return count(t, pool, "pg_prepared_statements WHERE strpos(statement, $1) > 0", `"tenant"`)
	}
	deliver := func() {
		exec(t, pool, "INSERT INTO tenant.outbox (topic, ordering_key, payload) VALUES ('t', 'k', 'é'), ('t', 'k', '')")
		batch, _ := claim(t, store, evtoutbox.ClaimRequest{Limit: 2})
		require.Len(t, batch.Messages(), 2)
		assert.Equal(t, "é", string(batch.Messages()[0].Payload))
		require.NoError(t, batch.Ack(ctx, batch.Messages()...))
	}
	require.ErrorIs(t, errorOf(missing.Claim(ctx, evtoutbox.ClaimRequest{Limit: 1})), evtoutbox.ErrSetup)
	require.NoError(t, store.Check(ctx))
	require.NoError(t, errorOf(store.RecoverStuck(ctx)))
	deliver()
	assert.Zero(t, prepared())
	await(t, func() bool { deliver(); return prepared() > 0 })
	assert.Zero(t, count(t, pool, "tenant.outbox WHERE state <> 'published'"))
}

func TestFindTenants(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), connect(t, pgtest.Database(t))
	require.NoError(t, migrated(t, pool, postgres.Config{Schema: "t_1"}).Subscribe(ctx, partner))
	migrated(t, pool, postgres.Config{Schema: `t_"2`})
	migrated(t, pool, postgres.Config{Schema: "tx3"})
	migrated(t, pool, postgres.Config{Table: "outbox_a"})
	inbox, err := postgres.NewInbox(pool, postgres.InboxConfig{Schema: "t_1"})
	require.NoError(t, err)
	require.NoError(t, inbox.Migrate(ctx))
	exec(t, pool, "CREATE SCHEMA t_empty; CREATE SCHEMA t_other; CREATE TABLE t_other.outbox (); CREATE TABLE outbox_b (); CREATE TABLE outbox_b_format ()")
	_, stranger := newRole(t, pool)

	for _, c := range []struct {
		pattern postgres.Pattern
		want    []postgres.Tenant
	}{
		{postgres.Pattern{Schema: "t_*"}, []postgres.Tenant{{Schema: `t_"2`, Table: "outbox"}, {Schema: "t_1", Table: "outbox"}, {Schema: "t_empty", Table: "outbox", Missing: true}}},
		{postgres.Pattern{Schema: "t_1", Table: "*"}, []postgres.Tenant{{Schema: "t_1", Table: "outbox"}}},
		{postgres.Pattern{Schema: "*", Table: "*", Inbox: true}, []postgres.Tenant{{Schema: "t_1", Table: "inbox"}}},
		{postgres.Pattern{Table: "outbox*"}, []postgres.Tenant{{Table: "outbox_a"}}},
		{postgres.Pattern{}, []postgres.Tenant{{Table: "outbox", Missing: true}}},
		{postgres.Pattern{Table: "outbox_a"}, []postgres.Tenant{{Table: "outbox_a"}}},
		{postgres.Pattern{Schema: "t%*"}, []postgres.Tenant{}},
	} {
		found, err := postgres.FindTenants(ctx, stranger, c.pattern)
		require.NoError(t, err)
		assert.Equal(t, c.want, found, "%+v", c.pattern)
	}
}

func TestServerKeepsManyDatabasesWithinItsLimit(t *testing.T) {
	t.Parallel()
	const limit, databases = 4, 6
	server, err := postgres.NewServer(limit)
	require.NoError(t, err)
	// Each pool stands for a database. The server enforces the limit, with room for backends that are exiting.
	address := pgtest.Database(t)
	admin := connect(t, address)
	role, rolePool := newRole(t, admin)
	exec(t, admin, fmt.Sprintf("GRANT CREATE ON SCHEMA public TO %[1]s; ALTER ROLE %[1]s CONNECTION LIMIT %d", role, limit+2))
	login := rolePool.Config().ConnConfig
	var stores []*postgres.Store
	var listeners []*listening
	for i := range databases {
		pool, err := server.Connect(fmt.Sprintf("host=%s port=%d dbname=%s user=%s password=test", login.Host, login.Port, login.Database, role))
		require.NoError(t, err)
		t.Cleanup(pool.Close)
		stores = append(stores, migrated(t, pool, postgres.Config{Table: fmt.Sprint("outbox", i)}))
		listeners = append(listeners, listenTo(t, stores[i]))
	}
	var checks sync.WaitGroup
	for _, store := range stores {
		checks.Go(func() { assert.NoError(t, store.Check(t.Context())) })
	}
	checks.Wait()

	last := listeners[databases-1]
	assert.EqualValues(t, 1, last.wakes.Load(), "a table without a listener is not woken for nothing")
	exec(t, admin, fmt.Sprintf("INSERT INTO outbox%d (topic, payload) VALUES ('t', '')", databases-1))
	last.await(t, 2)
	assert.Len(t, drain(t, stores[databases-1]), 1)
}

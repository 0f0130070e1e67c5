//go:build unix

package postgres_test

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

const (
	withAGap       = "outbox WHERE started <> finished OR claim IS NOT NULL OR interrupted"
	awaitingCommit = "pg_stat_activity WHERE wait_event = 'SyncRep'"
)

var fleeting = evtoutbox.ClaimRequest{Limit: 10, Lease: time.Microsecond}

// nameStandby returns once commits wait for a standby of that name, or with no name, no longer do.
func nameStandby(t *testing.T, pool *pgxpool.Pool, name string) {
	t.Helper()
	exec(t, pool, "ALTER SYSTEM SET synchronous_standby_names = '"+name+"'")
	exec(t, pool, "SELECT pg_reload_conf()")
	// Commits go by what the checkpointer has read, and it reads the settings before a request.
	exec(t, pool, "CHECKPOINT")
	await(t, func() bool {
		return count(t, pool, "current_setting('synchronous_standby_names') AS name WHERE name = $1", name) == 1
	})
	exec(t, pool, "CHECKPOINT")
}

// cutOffWhen ends a call's context once the condition holds, and requires the call to fail.
func cutOffWhen(t *testing.T, condition func() bool, call func(context.Context) error) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- call(ctx) }()
	await(t, condition)
	cancel()
	require.Error(t, <-result)
}

func claiming(store evtoutbox.Store) func(context.Context) error {
	return func(ctx context.Context) error { return errorOf(store.Claim(ctx, fleeting)) }
}

func requireNothingFreed(t *testing.T, store evtoutbox.Store) {
	t.Helper()
	freed, err := store.RecoverStuck(t.Context())
	require.NoError(t, err)
	require.Zero(t, freed)
}

// hastyStore scales a relay's ten seconds for a claim down, and counts those that fail.
type hastyStore struct {
	*postgres.Store

	absent   atomic.Bool
	failures atomic.Int64
}

func (s *hastyStore) Claim(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, error) {
	if s.absent.Load() {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, req.Lease+100*time.Millisecond)
		defer cancel()
	}
	batch, err := s.Store.Claim(ctx, req)
	if err != nil && strings.Contains(err.Error(), "synchronous_standby_names") {
		s.failures.Add(1)
	}
	return batch, err
}

func TestIsolatedNoSuspectWhileTheSynchronousStandbyIsAbsent(t *testing.T) {
	t.Parallel()
	const backlog = 300
	pool := connect(t, pgtest.Alone(t).URL())
	store := &hastyStore{Store: migrated(t, pool, postgres.Config{Retention: time.Hour})}
	require.NoError(t, store.Check(t.Context()))
	relay, err := evtoutbox.NewRelay(store, evtoutbox.TransportFunc(func(context.Context, evtoutbox.ClaimedMessage) error { return nil }),
		evtoutbox.Config{Lease: 300 * time.Millisecond, PollInterval: 20 * time.Millisecond, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	require.NoError(t, errorOf(relay.PublishOnce(t.Context()))) // The relay's own check is behind it.
	exec(t, pool, insertBacklog, backlog)
	nameStandby(t, pool, "absent")
	store.absent.Store(true)

	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error, 1)
	go func() { stopped <- relay.Run(ctx) }()
	defer func() { stop(); assert.NoError(t, <-stopped) }()
	err = store.Check(t.Context())
	require.ErrorContains(t, err, "synchronous_standby_names")
	require.NotErrorIs(t, err, evtoutbox.ErrSetup)
	await(t, func() bool { return store.failures.Load() >= 5 }) // One more than makes poison.
	assert.Zero(t, count(t, pool, "outbox WHERE interrupted OR started > 1 OR state = 'published'"))

	store.absent.Store(false)
	nameStandby(t, pool, "")
	await(t, func() bool { return count(t, pool, "outbox WHERE state = 'published'") == backlog })
}

func TestIsolatedCallsThatCommitUnheardLeaveNoGap(t *testing.T) {
	t.Parallel()
	server := pgtest.Alone(t)
	pool, proxy := connect(t, server.URL()), testkit.NewProxy(t, server.Addrs()[0])
	store := migrated(t, connect(t, strings.Replace(server.URL(), server.Addrs()[0], proxy.Addr(), 1)), postgres.Config{})
	exec(t, pool, insertBacklog, 30)
	batch, _ := claim(t, store, evtoutbox.ClaimRequest{Limit: 3, Lease: time.Hour})
	untried, _ := claim(t, store, evtoutbox.ClaimRequest{Limit: 2})
	nameStandby(t, pool, "absent")
	waiting := func() bool { return count(t, pool, awaitingCommit) > 0 }

	// An ack waits for the standby. Renewing and giving back do not.
	ack := func(ctx context.Context) error { return batch.Ack(ctx, batch.Messages()[0]) }
	acked := make(chan error, 1)
	go func() { acked <- ack(t.Context()) }()
	await(t, waiting)
	exec(t, pool, "SELECT pg_terminate_backend(pid) FROM "+awaitingCommit)
	require.Error(t, <-acked)
	require.NoError(t, batch.Extend(t.Context()))
	require.NoError(t, untried.Release(t.Context(), untried.Messages()[0]))
	require.NoError(t, untried.Close(t.Context()))

	// This claim goes on waiting after its client has left, since the request to cancel is lost too.
	cutOffWhen(t, func() bool {
		if !waiting() {
			return false
		}
		proxy.Swallow()
		return true
	}, claiming(store))
	proxy.Restore()
	await(t, func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		err := claiming(store)(ctx)
		require.ErrorContains(t, err, "commit went unheard")
		return strings.Contains(err.Error(), "synchronous_standby_names")
	})

	nameStandby(t, pool, "")
	await(t, func() bool { return count(t, pool, "outbox WHERE claim IS NOT NULL") == fleeting.Limit+2 })
	await(t, func() bool { // Some of the pool's connections were swallowed.
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		err := ack(ctx)
		require.NotErrorIs(t, err, evtoutbox.ErrClaimLost, "the rest of the batch is still owned")
		return err == nil
	})
	require.NoError(t, batch.Close(t.Context()))
	await(t, func() bool { requireNothingFreed(t, store); return count(t, pool, withAGap) == 0 })
	assert.Len(t, drain(t, store), 29)
}

// slowLink can hold back the bytes of a claim.
type slowLink struct {
	net.Conn

	trap *atomic.Pointer[func(*slowLink, []byte)]
	// held says that the test has taken the connection over.
	held atomic.Bool
}

func (c *slowLink) Write(data []byte) (int, error) {
	if bytes.Contains(data, []byte("candidate")) {
		if trap := c.trap.Swap(nil); trap != nil {
			c.held.Store(true)
			(*trap)(c, bytes.Clone(data))
		}
	}
	if c.held.Load() {
		return len(data), nil
	}
	return c.Conn.Write(data)
}

func (c *slowLink) Close() error {
	if c.held.Load() {
		return nil
	}
	return c.Conn.Close()
}

// heldClaim makes a claim that times out with its bytes still on their way. The first
// few have arrived, up to the text, if there is any. The function sends the rest.
func heldClaim(t *testing.T, pool *pgxpool.Pool, upTo string, arrived func() bool) (*postgres.Store, func()) {
	t.Helper()
	var trap atomic.Pointer[func(*slowLink, []byte)]
	store := migrated(t, connect(t, pool.Config().ConnString(), inMode(pgx.QueryExecModeExec), func(cfg *pgxpool.Config) {
		cfg.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return &slowLink{Conn: conn, trap: &trap}, err
		}
	}), postgres.Config{})
	rest := make(chan func(), 1)
	trap.Store(new(func(link *slowLink, data []byte) {
		t.Cleanup(func() { _ = link.Conn.Close() })
		cut := bytes.Index(data, []byte(upTo))
		_, _ = link.Conn.Write(data[:cut])
		rest <- func() { require.NoError(t, errorOf(link.Conn.Write(data[cut:]))) }
	}))
	cutOffWhen(t, func() bool { return len(rest) > 0 && arrived() }, claiming(store))
	return store, <-rest
}

func TestIsolatedClaimThatArrivesAfterItWasGivenBackTakesNothing(t *testing.T) {
	t.Parallel()
	pool := connect(t, pgtest.Database(t))
	migrated(t, pool, postgres.Config{})
	exec(t, pool, insertBacklog, 10)
	store, arrive := heldClaim(t, pool, "", func() bool { return true })
	await(t, func() bool { requireNothingFreed(t, store); return count(t, pool, "outbox_claims") == 1 })

	arrive()
	await(t, func() bool {
		return count(t, pool, "pg_stat_activity WHERE datname = current_database() AND state LIKE '%aborted%'")+count(t, pool, withAGap) > 0
	})
	assert.Zero(t, count(t, pool, withAGap))
}

func TestResilientClaimWhoseCommitIsLostHoldsUpOnlyItsOwnRows(t *testing.T) {
	t.Parallel()
	pool := connect(t, pgtest.Database(t))
	migrated(t, pool, postgres.Config{})
	exec(t, pool, insertBacklog, 10)
	store, arrive := heldClaim(t, pool, "COMMIT\x00", func() bool {
		return count(t, pool, `pg_locks JOIN pg_stat_activity USING (pid)
			WHERE datname = current_database() AND relation = 'outbox_claims'::regclass AND backend_xid IS NOT NULL AND wait_event = 'ClientRead'`) > 0
	})
	exec(t, pool, "INSERT INTO outbox (id, topic, payload) VALUES ('later', 't', '')")
	assert.Equal(t, []string{"later"}, drainedIDs(t, store))

	arrive()
	await(t, func() bool { return count(t, pool, withAGap) > 0 })
	requireNothingFreed(t, store)
	assert.Zero(t, count(t, pool, withAGap))
}

func TestIsolatedClaimCutOffWhileItsBodiesAreReadIsGivenBack(t *testing.T) {
	t.Parallel()
	pool := connect(t, pgtest.Database(t))
	config := pool.Config().ConnConfig
	proxy := testkit.NewProxy(t, net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port))))
	var frozen atomic.Bool
	thaw := make(chan struct{})
	store := migrated(t, connect(t, config.ConnString(), inMode(pgx.QueryExecModeExec), func(cfg *pgxpool.Config) {
		cfg.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
		cfg.ConnConfig.DialFunc = func(ctx context.Context, network, _ string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, proxy.Addr())
			if err != nil {
				return nil, err
			}
			return freezingConn{conn, &frozen, thaw}, nil
		}
	}), postgres.Config{})
	exec(t, pool, "INSERT INTO outbox (topic, payload) SELECT 't', repeat('x', 2 << 20)::bytea FROM generate_series(1, 8)")
	requireNothingFreed(t, store)

	frozen.Store(true)
	cutOffWhen(t, func() bool {
		if count(t, pool, withAGap) == 0 {
			return false
		}
		proxy.Cut() // So the first try to give it back fails too.
		close(thaw)
		return true
	}, func(ctx context.Context) error {
		usual := fleeting
		usual.SkipTopics = []string{"other"} // No small claim is then tried first.
		return errorOf(store.Claim(ctx, usual))
	})
	require.ErrorContains(t, claiming(store)(t.Context()), "commit went unheard")
	require.Equal(t, 8, count(t, pool, withAGap))

	proxy.Restore()
	requireNothingFreed(t, store)
	assert.Zero(t, count(t, pool, withAGap))
}

func TestResilientCheckFailsWhereNoClaimCouldCommit(t *testing.T) {
	t.Parallel()
	cluster := pgtest.WithStandby(t)
	primary := connect(t, cluster.URL())
	require.NoError(t, migrated(t, primary, postgres.Config{}).Check(t.Context()))
	exec(t, primary, insertBacklog, 1)
	standby := connect(t, strings.Replace(cluster.URL(), cluster.Addrs()[0]+",", "", 1))
	await(t, func() bool {
		return count(t, standby, "pg_class WHERE relname = 'outbox'") == 1 && count(t, standby, "outbox") == 1
	})

	for remedy, pool := range map[string]*pgxpool.Pool{
		"connect to the primary":                 standby,
		"turn default_transaction_read_only off": connect(t, cluster.URL(), withSetting("default_transaction_read_only", "on")),
	} {
		store, err := postgres.New(pool, postgres.Config{})
		require.NoError(t, err)
		for _, err := range []error{store.Check(t.Context()), claiming(store)(t.Context()), claiming(store)(t.Context())} {
			require.ErrorContains(t, err, remedy)
			require.NotErrorIs(t, err, evtoutbox.ErrSetup)
			require.NotContains(t, err.Error(), "unheard")
		}

		records, err := store.Lookup(t.Context(), "1")
		require.NoError(t, err)
		assert.Len(t, records, 1)
		require.NoError(t, errorOf(store.List(t.Context(), evtoutbox.ListRequest{Limit: 1})))
		require.NoError(t, errorOf(store.Count(t.Context())))
	}
}

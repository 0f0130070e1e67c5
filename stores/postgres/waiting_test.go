package postgres_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

var (
	deadRoute   = evtoutbox.TopicPattern{Pattern: "*.dead"}
	besideDead  = evtoutbox.ClaimRequest{Limit: 100, SkipPatterns: []evtoutbox.TopicPattern{deadRoute}}
	oldestProbe = evtoutbox.ClaimRequest{Limit: 1, Only: &deadRoute}
	newestProbe = evtoutbox.ClaimRequest{Limit: 1, Only: &deadRoute, Newest: true}
)

// metered is a store on one connection, whose reads and writes can be counted.
type metered struct {
	*postgres.Store

	t    *testing.T
	pool *pgxpool.Pool
}

func newMetered(t *testing.T) metered {
	t.Helper()
	pool := connect(t, pgtest.Database(t), func(cfg *pgxpool.Config) { cfg.MaxConns = 1 })
	store := migrated(t, pool, postgres.Config{})
	exec(t, pool, "ALTER TABLE outbox SET (autovacuum_enabled = false)")
	return metered{Store: store, t: t, pool: pool}
}

// addDead writes messages numbered from one, in turn on the topics and on the keys, if any.
func (m metered) addDead(messages, topics, keys int) {
	exec(m.t, m.pool, `INSERT INTO outbox (id, topic, ordering_key, payload, state)
		SELECT n, n % $2::int || '.dead', n % nullif($3::int, 0), '', 'ready' FROM generate_series(1, $1::int) AS n`, messages, topics, keys)
}

func (m metered) addHealthy(id string) {
	exec(m.t, m.pool, "INSERT INTO outbox (id, topic, ordering_key, payload) VALUES ($1, 'live', $1, '')", id)
}

func (m metered) cost(work func()) (read, updated int) {
	updates := func() (rows int) {
		require.NoError(m.t, m.pool.QueryRow(m.t.Context(), "SELECT n_tup_upd FROM pg_stat_user_tables WHERE relname = 'outbox'").Scan(&rows))
		return rows
	}
	read, updated = rowsRead(m.t, m.pool), updates()
	work()
	return rowsRead(m.t, m.pool) - read, updates() - updated
}

// tidy calls RecoverStuck until it has nothing left to move.
func (m metered) tidy() {
	await(m.t, func() bool {
		_, updated := m.cost(func() { require.NoError(m.t, errorOf(m.RecoverStuck(m.t.Context()))) })
		return updated == 0
	})
}

// failAll returns the IDs of what the claim took.
func (m metered) failAll(req evtoutbox.ClaimRequest, delay time.Duration) []string {
	batch, ids := claim(m.t, m, req)
	var failures []evtoutbox.Failure
	for _, msg := range batch.Messages() {
		failures = append(failures, evtoutbox.Failure{Message: msg, Delay: delay})
	}
	require.NoError(m.t, batch.Fail(m.t.Context(), failures...))
	return ids
}

func (m metered) ackAll(req evtoutbox.ClaimRequest) []string {
	batch, ids := claim(m.t, m, req)
	require.NoError(m.t, batch.Ack(m.t.Context(), batch.Messages()...))
	return ids
}

func TestOutageMovesAMessageOnceAndProbesStayCheap(t *testing.T) {
	t.Parallel()
	const backlog = 2000
	for _, shape := range []struct{ topics, keys int }{{20, 0}, {20, 1}, {20, 20}, {20, backlog}, {1000, 0}} {
		t.Run(fmt.Sprintf("%d topics and %d keys", shape.topics, shape.keys), func(t *testing.T) {
			t.Parallel()
			m := newMetered(t)
			m.addDead(backlog, shape.topics, shape.keys)
			untried := oldestProbe
			for topic := range 20 {
				untried.SkipTopics = append(untried.SkipTopics, fmt.Sprint(topic, ".dead"))
			}
			requests := []evtoutbox.ClaimRequest{oldestProbe, newestProbe, untried, {Limit: 4, Only: &deadRoute}}

			taken := 0
			_, updated := m.cost(func() {
				for _, req := range requests {
					_, updated := m.cost(func() {
						ids := m.failAll(req, time.Hour)
						taken += len(ids)
					})
					assert.LessOrEqual(t, updated, 2*req.Limit, "only what it takes is written")
					require.Empty(t, m.failAll(besideDead, 0))
					m.tidy()
				}
			})
			assert.LessOrEqual(t, updated, backlog+2*taken)

			for _, req := range requests {
				read, updated := m.cost(func() { m.failAll(req, time.Hour) })
				assert.Less(t, read, 600)
				assert.LessOrEqual(t, updated, 2*req.Limit)
			}
			m.addHealthy("healthy")
			read, updated := m.cost(func() { assert.Equal(t, []string{"healthy"}, m.ackAll(besideDead)) })
			assert.Less(t, read, 20)
			assert.Equal(t, 1, updated)
		})
	}
}

func TestOutageEndsWithTheShelfDrainedInPlaceAndInOrder(t *testing.T) {
	t.Parallel()
	for _, topics := range []int{5, 300} {
		m := newMetered(t)
		m.addDead(600, topics, 0)
		exec(t, m.pool, "UPDATE outbox SET priority = 1 WHERE id = '599'")
		require.Empty(t, m.ackAll(besideDead))
		require.Equal(t, 600, count(t, m.pool, "outbox WHERE state = 'shelved'"))

		want := []string{"599"}
		for n := 1; n <= 600; n++ {
			if n != 599 {
				want = append(want, fmt.Sprint(n))
			}
		}
		var got []string
		_, updated := m.cost(func() {
			for range 6 {
				got = append(got, m.ackAll(hundred)...)
			}
		})
		assert.Equal(t, want, got)
		assert.Equal(t, 600, updated, "a claim is the only update")
	}
}

func TestOutageProbeFindsAFreshKeyOnTheShelf(t *testing.T) {
	t.Parallel()
	m := newMetered(t)
	m.addDead(1000, 500, 1000)
	exec(t, m.pool, "INSERT INTO outbox (id, topic, ordering_key, payload) VALUES ('fresh', '7.dead', 'fresh', ''), ('next', '8.dead', 'fresh', '')")
	require.Empty(t, m.ackAll(besideDead))
	require.Zero(t, count(t, m.pool, "outbox WHERE state IN ('new', 'ready')"))
	assert.Equal(t, []string{"fresh"}, m.failAll(newestProbe, 0))
	exec(t, m.pool, "UPDATE outbox SET state = 'ready' WHERE id = 'fresh'")
	assert.Equal(t, []string{"1000"}, m.ackAll(newestProbe), "the least tried goes first")
}

func TestIndependentSlowRouteTakesAKeysQueueWhereItLies(t *testing.T) {
	t.Parallel()
	m := newMetered(t)
	m.addDead(200, 1, 1)
	_, updated := m.cost(func() {
		for range 10 {
			require.Empty(t, m.ackAll(besideDead))
			require.Len(t, m.ackAll(evtoutbox.ClaimRequest{Limit: 20, Only: &deadRoute}), 20)
		}
	})
	assert.Equal(t, 200+200+9, updated, "each is set aside and claimed, and each later batch's head comes back")
}

func TestIndependentHealthyMessageGoesBeforeACrowdIsMoved(t *testing.T) {
	t.Parallel()
	for name, keys := range map[string]int{"paused": 0, "behind one key": 1, "behind many keys": 300} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const backlog = 3000
			m := newMetered(t)
			m.addDead(backlog, 1, keys)
			exec(t, m.pool, "UPDATE outbox SET state = 'abandoned', reason = 'permanent' WHERE seq <= $1", keys)
			require.NoError(t, m.SetPaused(t.Context(), "0.dead", keys == 0))
			m.addHealthy("first")
			_, updated := m.cost(func() {
				require.NoError(t, errorOf(m.RecoverStuck(t.Context()))) // As in PublishOnce.
				assert.Equal(t, []string{"first"}, m.ackAll(hundred))
			})
			assert.Equal(t, 1, updated)

			m.tidy()
			m.addHealthy("second")
			read, _ := m.cost(func() { assert.Equal(t, []string{"second"}, m.ackAll(hundred)) })
			assert.Less(t, read, 20)
		})
	}
}

func TestIsolatedSuspectsAreNotRewrittenAsTheGapChanges(t *testing.T) {
	t.Parallel()
	m := newMetered(t)
	m.addDead(500, 1, 500)
	exec(t, m.pool, "UPDATE outbox SET started = 2, interrupted = true")
	_, updated := m.cost(func() {
		for range 3 {
			require.Empty(t, m.ackAll(evtoutbox.ClaimRequest{Limit: 64, SuspectGap: 2}))
			require.NoError(t, errorOf(m.RecoverStuck(t.Context())))
			require.Len(t, m.ackAll(evtoutbox.ClaimRequest{Limit: 64, SuspectGap: 3}), 64)
		}
	})
	assert.Equal(t, 3*64, updated)
}

func TestCompleteWhenAnotherProcessShelvesAndResumes(t *testing.T) {
	t.Parallel()
	m := newMetered(t)
	other := metered{Store: migrated(t, m.pool, postgres.Config{}), t: t, pool: m.pool}
	require.Empty(t, m.ackAll(hundred))
	m.addDead(90, 3, 0)
	require.NoError(t, other.SetPaused(t.Context(), "1.dead", true))
	require.Empty(t, other.ackAll(besideDead))
	require.Equal(t, 90, count(t, m.pool, "outbox WHERE state = 'shelved'"))

	assert.Len(t, m.ackAll(hundred), 60)
	require.NoError(t, other.SetPaused(t.Context(), "1.dead", false))
	assert.Len(t, m.ackAll(hundred), 30)
}

func TestOutageProbePassesOverALockedMessage(t *testing.T) {
	t.Parallel()
	m := newMetered(t)
	m.addDead(4, 1, 2)
	_, err := begin(t, connect(t, m.pool.Config().ConnString())).Exec(t.Context(), "SELECT FROM outbox WHERE id = '1' FOR UPDATE")
	require.NoError(t, err)
	assert.Equal(t, []string{"2"}, m.ackAll(oldestProbe))
}

func TestOperatorsReadAndRepairFormat1(t *testing.T) {
	t.Parallel()
	pool := connect(t, pgtest.Database(t))
	scripts, err := postgres.Migrations(postgres.Config{})
	require.NoError(t, err)
	exec(t, pool, scripts[0])
	exec(t, pool, "INSERT INTO outbox (id, topic, payload, state, reason) VALUES ('a', 't', '', 'abandoned', 'permanent')")
	store, err := postgres.New(pool, postgres.Config{})
	require.NoError(t, err)

	page, err := store.List(t.Context(), evtoutbox.ListRequest{Limit: 1})
	require.NoError(t, err)
	require.NoError(t, errorOf(store.Repair(t.Context(), evtoutbox.ActionRetry, page.Records...)))
	records, err := store.Lookup(t.Context(), "a")
	require.NoError(t, err)
	require.Len(t, records, 1)
	assert.Equal(t, evtoutbox.StatusPending, records[0].Status)
}

func TestIndependentLaterClaimsBeginBehindACrowd(t *testing.T) {
	t.Parallel()
	for name, keys := range map[string]int{"paused": 0, "blocked": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMetered(t)
			m.addDead(7500, 1, keys)
			exec(t, m.pool, "UPDATE outbox SET state = 'abandoned', reason = 'permanent' WHERE seq = 1")
			require.NoError(t, m.SetPaused(t.Context(), "0.dead", keys == 0))
			// Only a slow claim looks for a crowd, so each is made slow, however fast the machine.
			exec(t, m.pool, `CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(0.02); RETURN NULL; END $$;
				CREATE TRIGGER pause AFTER INSERT ON outbox_claims FOR EACH ROW EXECUTE FUNCTION pause()`)
			healthy := func() {
				m.addHealthy("healthy")
				require.Equal(t, []string{"healthy"}, m.ackAll(hundred))
			}
			await(t, func() bool { // On a slow machine, a mark may expire unused.
				healthy()
				read, updated := m.cost(func() {
					healthy()
					require.Empty(t, m.ackAll(hundred))
				})
				return read < 1000 && updated == 1
			})

			// The mark hides no other priority, and nothing that comes due.
			for id, sql := range map[string]string{
				"urgent": "INSERT INTO outbox (id, topic, payload, priority) VALUES ('urgent', 'live', '', 1)",
				"lowly":  "INSERT INTO outbox (id, topic, payload, priority) VALUES ('lowly', 'live', '', -1)",
				"7000":   "UPDATE outbox SET topic = 'live', ordering_key = NULL, state = 'waiting', retry_at = now() WHERE id = '7000'",
			} {
				healthy()
				exec(t, m.pool, sql)
				assert.Equal(t, []string{id}, m.ackAll(hundred))
			}

			if keys == 0 {
				healthy()
				require.NoError(t, m.SetPaused(t.Context(), "0.dead", false))
				assert.Equal(t, []string{"2"}, m.ackAll(evtoutbox.ClaimRequest{Limit: 1}), "a resumed topic goes from its front")
			}
		})
	}
}

// lateContext is always at its deadline, and never ends.
type lateContext struct{ context.Context } //nolint:containedctx // It is one.

func (lateContext) Deadline() (time.Time, bool) { return time.Now(), true }

func TestCompleteWhenNoFreshProcessHasTimeToReadPastTheCrowd(t *testing.T) {
	t.Parallel()
	m := newMetered(t)
	m.addDead(500, 1, 1)
	exec(t, m.pool, "UPDATE outbox SET state = 'abandoned', reason = 'permanent' WHERE seq = 1")
	m.addHealthy("healthy")
	for range 2 {
		fresh, err := postgres.New(m.pool, postgres.Config{})
		require.NoError(t, err)
		require.NoError(t, errorOf(fresh.Claim(lateContext{t.Context()}, hundred)))
	}
	assert.Equal(t, 1, count(t, m.pool, "outbox WHERE id = 'healthy' AND claim IS NOT NULL"))
}

func TestBoundedRowWithNoTopicIsFoundAfterAnOutage(t *testing.T) {
	t.Parallel()
	m := newMetered(t)
	m.addDead(20, 1, 0)
	exec(t, m.pool, "ALTER TABLE outbox DISABLE TRIGGER USER; INSERT INTO outbox (id, topic, payload) VALUES ('bad', '', '')")
	require.Empty(t, m.ackAll(evtoutbox.ClaimRequest{Limit: 100, SkipPatterns: []evtoutbox.TopicPattern{{Pattern: "*"}}}))
	require.Equal(t, 20, count(t, m.pool, "outbox WHERE state = 'shelved' AND id <> 'bad'"))
	assert.Contains(t, m.ackAll(hundred), "bad")
}

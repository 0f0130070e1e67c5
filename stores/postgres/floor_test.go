package postgres_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

const deadRows = 6000

// pinnedOutbox is an outbox beside a session that holds an old snapshot.
type pinnedOutbox struct {
	*testing.T

	// pool is the test's own. The store's has one connection, whose reads are counted.
	pool, storePool *pgxpool.Pool
	store           *postgres.Store
	counter         *tripCounter
	release         func()
}

func pinOutbox(t *testing.T) pinnedOutbox {
	t.Helper()
	url := pgtest.Database(t)
	o := pinnedOutbox{T: t, pool: connect(t, url), counter: &tripCounter{}}
	o.storePool = connect(t, url, func(cfg *pgxpool.Config) { cfg.MaxConns, cfg.ConnConfig.Tracer = 1, o.counter })
	o.store = migrated(t, o.storePool, postgres.Config{Retention: time.Hour})
	snapshot := begin(t, o.pool)
	require.NoError(t, errorOf(snapshot.Exec(t.Context(), "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT")))
	o.release = sync.OnceFunc(func() { require.NoError(t, snapshot.Rollback(t.Context())) })
	return o
}

func (o pinnedOutbox) write(id, key string) {
	exec(o.T, o.pool, "INSERT INTO outbox (id, topic, ordering_key, payload) VALUES ($1, 't', $2, '')", id, key)
}

// passTraffic leaves dead rows on the key.
func (o pinnedOutbox) passTraffic(key string) {
	exec(o.T, o.pool, "INSERT INTO outbox (topic, ordering_key, payload, state) SELECT 'gone', $1, '', 'ready' FROM generate_series(1, $2)", key, deadRows)
	exec(o.T, o.pool, "DELETE FROM outbox WHERE topic = 'gone'")
}

// deliver claims and acks once.
func (o pinnedOutbox) deliver() []string {
	batch, ids := claim(o.T, o.store, hundred)
	require.NoError(o.T, batch.Ack(o.Context(), batch.Messages()...))
	return ids
}

// costOfAMessage is the number of index entries that are read to deliver one on the key.
func (o pinnedOutbox) costOfAMessage(key string) int {
	entriesRead := func() (entries int) {
		exec(o.T, o.storePool, "SELECT pg_stat_force_next_flush()")
		require.NoError(o.T, o.storePool.QueryRow(o.Context(), "SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname = 'outbox'").Scan(&entries))
		return entries
	}
	id := fmt.Sprint("probe-", time.Now().UnixNano())
	o.write(id, key)
	before := entriesRead()
	require.Equal(o.T, []string{id}, o.deliver())
	return entriesRead() - before
}

func (o pinnedOutbox) awaitFloor(key string) {
	await(o.T, func() bool { return o.costOfAMessage(key) < deadRows/10 })
}

func (o pinnedOutbox) fail(id string, failure evtoutbox.Failure) {
	batch, ids := claim(o.T, o.store, hundred)
	require.Equal(o.T, []string{id}, ids)
	failure.Message = batch.Messages()[0]
	require.NoError(o.T, batch.Fail(o.Context(), failure))
}

// repair is made by another process.
func (o pinnedOutbox) repair(action evtoutbox.Action, id string) {
	other, err := postgres.New(o.pool, postgres.Config{})
	require.NoError(o.T, err)
	records, err := other.Lookup(o.Context(), id)
	require.NoError(o.T, err)
	changed, err := other.Repair(o.Context(), action, records...)
	require.NoError(o.T, err)
	require.Equal(o.T, []string{id}, changed)
}

func (o pinnedOutbox) awaitDelivery(want ...string) {
	var got []string
	await(o.T, func() bool {
		got = append(got, o.deliver()...)
		return len(got) >= len(want)
	})
	assert.Equal(o.T, want, got)
}

func TestAClaimStopsReadingTheRowsThatASnapshotKeeps(t *testing.T) {
	t.Parallel()
	o := pinOutbox(t)
	for range 2 {
		o.passTraffic("hot")
		require.Greater(t, o.costOfAMessage("hot"), deadRows)
		o.awaitFloor("hot")
	}
	exec(t, o.pool, "INSERT INTO outbox (id, topic, payload, priority) VALUES ('low', 't', '', -3), ('usual', 't', '', 0), ('high', 't', '', 7)")
	assert.Equal(t, []string{"high", "usual", "low"}, o.deliver())
}

// The stuck keys keep the shared floor from rising, so only the busy key's own can.
func TestABusyKeyHasAFloorOfItsOwn(t *testing.T) {
	t.Parallel()
	o := pinOutbox(t)
	exec(t, o.pool, `INSERT INTO outbox (topic, ordering_key, payload, state, retry_at)
		SELECT 't', n::text, '', 'waiting', now() + interval '1 hour' FROM generate_series(1, 1100) AS n`)
	o.passTraffic("hot")
	const fourMore = "INSERT INTO outbox (topic, ordering_key, payload) SELECT 't', 'hot', '' FROM generate_series(1, 4)"
	await(t, func() bool {
		exec(t, o.pool, fourMore)
		require.Len(t, o.deliver(), 4)
		return o.costOfAMessage("hot") < deadRows/10
	})

	o.write("head", "hot")
	o.write("second", "hot")
	exec(t, o.pool, fourMore)
	before := o.counter.surveys.Load()
	await(t, func() bool {
		batch, ids := claim(t, o.store, hundred)
		require.Len(t, ids, 6)
		require.NoError(t, batch.Close(t.Context()))
		return o.counter.surveys.Load() >= before+4
	})
	_, ids := claim(t, o.store, evtoutbox.ClaimRequest{Limit: 1, IDs: []string{"second"}})
	assert.Empty(t, ids, "the key's floor must stay at its head")
}

func TestTheFloorWaitsForATransactionThatHasDrawnANumber(t *testing.T) {
	t.Parallel()
	o := pinOutbox(t)
	o.passTraffic("hot")
	o.awaitFloor("hot")
	late := begin(t, o.pool)
	var seq int64
	require.NoError(t, late.QueryRow(t.Context(), "SELECT nextval('outbox_seq_seq')").Scan(&seq))
	o.passTraffic("hot")
	before := o.counter.surveys.Load()
	await(t, func() bool {
		require.Greater(t, o.costOfAMessage("hot"), deadRows, "the floor must stay below an open transaction")
		return o.counter.surveys.Load() >= before+4
	})

	require.NoError(t, errorOf(late.Exec(t.Context(),
		"INSERT INTO outbox (seq, id, topic, ordering_key, payload) OVERRIDING SYSTEM VALUE VALUES ($1, 'late', 't', 'k', '')", seq)))
	require.NoError(t, late.Commit(t.Context()))
	o.write("after", "k")
	assert.Equal(t, []string{"late", "after"}, o.deliver())
	o.awaitFloor("hot")
}

func TestMessagesBelowTheFloorHoldTheirKeysAndComeBack(t *testing.T) {
	t.Parallel()
	o := pinOutbox(t)
	o.write("abandoned", "a")
	o.fail("abandoned", evtoutbox.Failure{Abandon: evtoutbox.ReasonPermanent})
	o.write("behind abandoned", "a")
	o.write("retrying", "r")
	o.fail("retrying", evtoutbox.Failure{Delay: time.Hour})
	o.write("claimed", "c")
	held, _ := claim(t, o.store, evtoutbox.ClaimRequest{Limit: 1, Lease: time.Hour})
	o.passTraffic("hot")
	o.awaitFloor("hot")

	for _, key := range []string{"a", "r", "c"} {
		o.write("new on "+key, key)
	}
	assert.Empty(t, o.deliver())
	require.NoError(t, held.Close(t.Context()))
	assert.Equal(t, []string{"claimed", "new on c"}, o.deliver())
	exec(t, o.pool, "UPDATE outbox SET retry_at = now() WHERE id = 'retrying'")
	o.awaitDelivery("retrying", "new on r")
	o.repair(evtoutbox.ActionRetry, "abandoned")
	o.awaitDelivery("abandoned", "behind abandoned", "new on a")
}

func TestARepairedMessageBelowTheFloorHoldsItsKeyAgain(t *testing.T) {
	t.Parallel()
	o := pinOutbox(t)
	o.write("published", "p")
	o.deliver()
	o.write("skipped", "s")
	o.fail("skipped", evtoutbox.Failure{Abandon: evtoutbox.ReasonPermanent, FreesKey: true})
	o.passTraffic("hot")

	o.awaitFloor("hot")
	o.repair(evtoutbox.ActionReplay, "published")
	o.write("after the replay", "p")
	o.awaitDelivery("published", "after the replay")

	o.awaitFloor("hot")
	o.repair(evtoutbox.ActionRetry, "skipped")
	o.write("after the retry", "s")
	o.awaitDelivery("skipped", "after the retry")
}

func TestTheFloorEndsWhenTheNumbersBeginAgain(t *testing.T) {
	t.Parallel()
	o := pinOutbox(t)
	o.passTraffic("hot")
	o.awaitFloor("hot")
	o.release()
	exec(t, o.pool, "TRUNCATE outbox RESTART IDENTITY")
	o.write("below the old floor", "k")
	exec(t, o.pool, "SELECT setval('outbox_seq_seq', $1)", 10*deadRows)
	o.write("above it", "k")
	o.awaitDelivery("below the old floor", "above it")
}

func TestMessagesCopiedInBelowTheFloorHoldTheirKeys(t *testing.T) {
	t.Parallel()
	o := pinOutbox(t)
	o.passTraffic("hot")
	o.awaitFloor("hot")
	exec(t, o.pool, `INSERT INTO outbox (seq, id, topic, ordering_key, payload, created_at, state, retry_at) OVERRIDING SYSTEM VALUE
		VALUES (10, 'copied', 't', 'k', '', now() - interval '1 day', 'waiting', now() + interval '1 hour')`)
	migrated(t, o.pool, postgres.Config{})
	o.write("after the copy", "k")
	assert.Empty(t, o.deliver())
}

// surveyGate holds a survey before its last step, and notices a claim that begins at a floor.
type surveyGate struct {
	tripCounter

	open               chan struct{}
	reached, fromFloor atomic.Bool
}

func (g *surveyGate) TraceBatchStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceBatchStartData) context.Context {
	for _, query := range data.Batch.QueuedQueries {
		if strings.Contains(query.SQL, "'enable_indexscan', 'off'") {
			g.reached.Store(true)
			<-g.open
		} else if strings.Contains(query.SQL, "id = ANY ($9::text[])") {
			g.fromFloor.Store(true)
		}
	}
	return ctx
}

func TestTheFirstFloorCoversWhatBecameReadyDuringItsSurvey(t *testing.T) {
	t.Parallel()
	o, gate := pinOutbox(t), &surveyGate{open: make(chan struct{})}
	o.store = migrated(t, connect(t, o.pool.Config().ConnString(), func(cfg *pgxpool.Config) { cfg.ConnConfig.Tracer = gate }), postgres.Config{})
	open := sync.OnceFunc(func() { close(gate.open) })
	defer open()
	exec(t, o.pool, "INSERT INTO outbox (id, topic, payload, deliver_after) VALUES ('due', 't', '', now() + interval '1 hour')")
	o.passTraffic("hot")
	await(t, func() bool {
		o.write(fmt.Sprint(time.Now().UnixNano()), "hot")
		o.deliver()
		return gate.reached.Load()
	})

	exec(t, o.pool, "UPDATE outbox SET deliver_after = now()")
	await(t, func() bool {
		batch, ids := claim(t, o.store, hundred)
		require.Equal(t, []string{"due"}, ids)
		require.NoError(t, batch.Close(t.Context()))
		open()
		return gate.fromFloor.Load()
	})
}

// hopelessClaims holds each claim that begins at the front until its context ends, as millions of dead rows would.
type hopelessClaims struct{ tripCounter }

func (*hopelessClaims) TraceBatchStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceBatchStartData) context.Context {
	for _, query := range data.Batch.QueuedQueries {
		if strings.Contains(query.SQL, "claimed_at = now()") && !strings.Contains(query.SQL, "id = ANY ($9::text[])") {
			<-ctx.Done()
		}
	}
	return ctx
}

func TestAStoreFindsAFloorThoughItsClaimsTimeOut(t *testing.T) {
	t.Parallel()
	o := pinOutbox(t)
	store := migrated(t, connect(t, o.pool.Config().ConnString(), func(cfg *pgxpool.Config) { cfg.ConnConfig.Tracer = &hopelessClaims{} }), postgres.Config{})
	o.passTraffic("hot")
	o.write("first", "hot")
	await(t, func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		batch, err := store.Claim(ctx, hundred)
		return err == nil && len(batch.Messages()) == 1
	})
}

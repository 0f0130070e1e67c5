package sqlite_test

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	modernc "modernc.org/sqlite"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

var (
	deadRoute = evtoutbox.TopicPattern{Pattern: "*.dead"} // No range of an index has its topics.
	skipDead  = evtoutbox.ClaimRequest{Limit: 100, SkipPatterns: []evtoutbox.TopicPattern{deadRoute}}
)

// metered is an outbox on one connection, whose pages and rows can be counted.
type metered struct {
	*sqlite.Store

	tb testing.TB
	db *sql.DB
}

func newMetered(tb testing.TB) metered {
	store, db, _ := newOutbox(tb)
	db.SetMaxOpenConns(1)
	return metered{store, tb, db}
}

// backlog adds messages. The topic and key are SQL expressions of n.
func (m metered) backlog(count int, topic, key string) {
	execute(m.tb, m.db, `DROP TRIGGER IF EXISTS outbox_guard; DROP TRIGGER IF EXISTS outbox_guard_columns;
		WITH RECURSIVE series (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < ?)
		INSERT INTO outbox (topic, ordering_key, payload) SELECT `+topic+`, `+key+`, zeroblob(256) FROM series`, count)
}

func (m metered) add(id, topic, key string) {
	require.NoError(m.tb, commit(m.tb.Context(), m.db, m.Store, evtoutbox.Message{ID: id, Topic: topic, Key: key}))
}

type cost struct{ pagesRead, pagesWritten, rowsWritten int }

func (m metered) total() (total cost) {
	total.rowsWritten = scalar[int](m.tb, m.db, "SELECT total_changes()")
	conn, err := m.db.Conn(m.tb.Context())
	require.NoError(m.tb, err)
	defer conn.Close()
	require.NoError(m.tb, conn.Raw(func(conn any) error {
		count := func(op modernc.DBStatusOp) int {
			n, _, err := conn.(modernc.DBStatus).Status(op, false)
			require.NoError(m.tb, err)
			return n
		}
		total.pagesRead = count(modernc.DBStatusCacheHit) + count(modernc.DBStatusCacheMiss)
		total.pagesWritten = count(modernc.DBStatusCacheWrite)
		return nil
	}))
	return total
}

func (m metered) costOf(work func()) cost {
	before := m.total()
	work()
	after := m.total()
	return cost{after.pagesRead - before.pagesRead, after.pagesWritten - before.pagesWritten, after.rowsWritten - before.rowsWritten}
}

func (m metered) deliver(req evtoutbox.ClaimRequest) []string {
	batch := claim(m.tb, m, req)
	require.NoError(m.tb, batch.Ack(m.tb.Context(), batch.Messages()...))
	return idsIn(batch)
}

// fail returns how many messages the claim took.
func (m metered) fail(req evtoutbox.ClaimRequest, failure evtoutbox.Failure) int {
	batch := claim(m.tb, m, req)
	failures := slices.Repeat([]evtoutbox.Failure{failure}, len(batch.Messages()))
	for i := range failures {
		failures[i].Message = batch.Messages()[i]
	}
	require.NoError(m.tb, batch.Fail(m.tb.Context(), failures...))
	return len(failures)
}

func (m metered) recoverStuck() {
	_, err := m.RecoverStuck(context.Background())
	require.NoError(m.tb, err)
}

// settle makes claims that find nothing, until they have set aside all that they will.
func (m metered) settle(req evtoutbox.ClaimRequest) {
	for written := 1; written > 0; {
		written = m.costOf(func() {
			require.Empty(m.tb, m.deliver(req))
			m.recoverStuck()
		}).rowsWritten
	}
}

// probes are the kinds that a relay makes in turn.
func probes() []evtoutbox.ClaimRequest {
	var failed []string
	for i := range 20 {
		failed = append(failed, fmt.Sprint(i, ".dead"))
	}
	return []evtoutbox.ClaimRequest{
		{Limit: 1, Only: &deadRoute, Newest: true}, {Limit: 1, Only: &deadRoute}, {Limit: 1, Only: &deadRoute, SkipTopics: failed},
	}
}

var unavailable = evtoutbox.Failure{Error: "no servers available", ClearsSuspicion: true}

func TestOutageAProbeWritesOneMessageAndReadsNoBacklog(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"NULL", "'k'", "n % 20", "n"} {
		for _, beside := range []bool{false, true} {
			t.Run(fmt.Sprintf("key=%s/beside_a_healthy_route=%t", key, beside), func(t *testing.T) {
				assertProbesAreCheap(t, key, beside)
			})
		}
	}
}

func assertProbesAreCheap(t *testing.T, key string, beside bool) {
	const waiting = 2500
	m := newMetered(t)
	m.backlog(waiting, "(n % 20) || '.dead'", key)
	if beside {
		require.LessOrEqual(t, m.costOf(func() { m.settle(skipDead) }).rowsWritten, waiting)
	}
	var pages []int
	for round := range 4 {
		for _, probe := range probes() {
			taken := 0
			spent := m.costOf(func() { taken = m.fail(probe, unavailable) })
			assert.Equal(t, len(probe.SkipTopics) == 0, taken == 1)
			assert.Equal(t, 4*taken, spent.rowsWritten, "the message and its claim, twice each")
			if round > 1 { // Each kind has read past the backlog once. Newest looks at the last thousand rows.
				assert.Less(t, spent.pagesRead, map[bool]int{false: 500, true: 4000}[probe.Newest])
			}
			if taken > 0 {
				pages = append(pages, spent.pagesWritten)
			}
		}
		assert.Zero(t, m.costOf(func() {
			if m.recoverStuck(); beside {
				assert.Empty(t, m.deliver(skipDead))
			}
		}).pagesWritten)
	}
	slices.Sort(pages)
	assert.LessOrEqual(t, pages[len(pages)/2], 11, "pages written, but for the odd split")
}

func TestIndependentOfHowManyTopicsADeadRouteHas(t *testing.T) {
	t.Parallel()
	const topics = 2000
	m := newMetered(t)
	healthy := func() int {
		m.add("healthy", "live", "k")
		return m.costOf(func() { assert.Equal(t, []string{"healthy"}, m.deliver(skipDead)) }).pagesRead
	}
	clean := healthy()
	m.backlog(topics, "n || '.dead'", "n")
	execute(t, m.db, "UPDATE outbox SET priority = 1 WHERE seq % 100 = 0")
	m.settle(skipDead)
	assert.Less(t, healthy(), 3*clean)
	for _, probe := range probes() {
		assert.Less(t, m.costOf(func() { assert.Equal(t, 1, m.fail(probe, unavailable)) }).pagesRead, 200)
	}

	// They come back in order, and only what is taken is written, also in a new process.
	var want, got []string
	rows, err := m.db.QueryContext(t.Context(), "SELECT id FROM outbox ORDER BY priority DESC, seq LIMIT 400")
	require.NoError(t, err)
	defer rows.Close()
	for rows.Next() {
		want = append(want, "")
		require.NoError(t, rows.Scan(&want[len(want)-1]))
	}
	require.NoError(t, rows.Err())
	for range 2 {
		for range 2 {
			assert.Equal(t, 202, m.costOf(func() { got = append(got, m.deliver(evtoutbox.ClaimRequest{Limit: 100})...) }).rowsWritten)
		}
		m.Store = migrated(t, m.db, sqlite.Config{})
	}
	assert.Equal(t, want, got)
}

// backlogs fill an outbox with messages that skipDead cannot take.
var backlogs = map[string]func(m metered, count int){
	"skipped": func(m metered, count int) { m.backlog(count, "(n % 20) || '.dead'", "n") },
	"paused": func(m metered, count int) {
		require.NoError(m.tb, m.SetPaused(m.tb.Context(), "paused", true))
		m.backlog(count, "'paused'", "NULL")
	},
	"behind_one_key":         func(m metered, count int) { blockKeys(m, count, 1) },
	"behind_a_thousand_keys": func(m metered, count int) { blockKeys(m, count, 1000) },
}

func blockKeys(m metered, count, keys int) {
	m.backlog(keys, "'live'", "n - 1")
	require.Equal(m.tb, keys, m.fail(evtoutbox.ClaimRequest{Limit: keys}, evtoutbox.Failure{Delay: time.Hour}))
	m.backlog(count, "'live'", fmt.Sprint("n % ", keys))
}

func TestIndependentOfABacklogThatIsMetForTheFirstTime(t *testing.T) {
	t.Parallel()
	const size = 3000
	for name, fill := range backlogs {
		t.Run(name, func(t *testing.T) {
			m := newMetered(t)
			fill(m, size)
			m.add("first", "live", "healthy")
			first := m.costOf(func() { assert.Equal(t, []string{"first"}, m.deliver(skipDead)) })
			assert.Less(t, first.rowsWritten, 250)

			// Those that follow neither read the backlog again nor wait for it to be moved,
			// even when another route comes to be skipped.
			other := skipDead
			other.SkipPatterns = []evtoutbox.TopicPattern{deadRoute, {Pattern: "slow"}}
			for _, req := range []evtoutbox.ClaimRequest{skipDead, other, skipDead} {
				m.add("next", "live", "healthy")
				next := m.costOf(func() { assert.Equal(t, []string{"next"}, m.deliver(req)) })
				assert.Less(t, next.pagesRead, 200)
				assert.Equal(t, 4, next.rowsWritten)
			}

			assert.Empty(t, m.deliver(skipDead))
			assert.Equal(t, 500, m.costOf(func() { assert.Empty(t, m.deliver(skipDead)) }).rowsWritten, "an idle claim sets aside one step")
			for m.costOf(m.recoverStuck).rowsWritten > 0 && t.Context().Err() == nil {
				m.add("next", "live", "healthy")
				assert.Equal(t, []string{"next"}, m.deliver(skipDead))
			}
			assert.Zero(t, scalar[int](t, m.db, "SELECT count(*) FROM outbox WHERE state = 'new'"), "recovery sets the rest aside")
		})
	}
}

func TestIndependentOfABacklogThatComesDueAtOnce(t *testing.T) {
	t.Parallel()
	m := newMetered(t)
	m.backlog(3000, "'a.dead'", "NULL")
	m.add("due", "live", "")
	execute(t, m.db, "UPDATE outbox SET deliver_after = seq")
	assert.Less(t, m.costOf(func() { assert.Equal(t, []string{"due"}, m.deliver(skipDead)) }).rowsWritten, 700)
	m.settle(skipDead)
	assert.Less(t, scalar[int](t, m.db, "SELECT count(*) FROM outbox WHERE state = 'new'"), 100)
}

// hurried is a context whose deadline is always about to pass.
type hurried struct{ context.Context }

func (hurried) Deadline() (time.Time, bool) { return time.Now(), true }

func TestIndependentClaimsThatRunShortOfTimeGoOnFromEachOther(t *testing.T) {
	t.Parallel()
	m := newMetered(t)
	backlogs["paused"](m, 2000)
	m.add("healthy", "live", "")
	var got [][]string
	for range 3 {
		batch, err := m.Claim(hurried{t.Context()}, skipDead)
		require.NoError(t, err)
		got = append(got, idsIn(batch))
	}
	assert.Equal(t, [][]string{nil, nil, {"healthy"}}, got)
}

func TestOutageOfOneKeyRewritesOnlyItsFirstMessage(t *testing.T) {
	t.Parallel()
	m, all := newMetered(t), evtoutbox.ClaimRequest{Limit: 100}
	m.backlog(50, "'live'", "'k'")
	require.Equal(t, 1, m.fail(evtoutbox.ClaimRequest{Limit: 1}, unavailable))
	require.Equal(t, 1, m.fail(all, unavailable))
	assert.Equal(t, 4, m.costOf(func() { m.fail(all, unavailable) }).rowsWritten)
	assert.Len(t, m.deliver(all), 1)
	assert.Len(t, m.deliver(all), 49)
}

func TestCompleteWhatBecomesReadyBehindABookmark(t *testing.T) {
	t.Parallel()
	live := evtoutbox.ClaimRequest{Limit: 1, Only: &evtoutbox.TopicPattern{Pattern: "live"}}
	for _, req := range []evtoutbox.ClaimRequest{live, {Limit: 1, SkipTopics: []string{"a.dead"}}} {
		for _, elsewhere := range []bool{false, true} {
			m := newMetered(t)
			m.backlog(150, "'a.dead'", "NULL")
			for _, id := range []string{"acked", "released", "discarded"} {
				m.add(id, "live", id)
				m.add("after "+id, "live", id)
			}
			m.backlog(1500, "'a.dead'", "NULL")
			m.add("healthy", "live", "")
			owner := m
			if elsewhere {
				owner.Store = migrated(t, m.db, sqlite.Config{})
			}
			owner.fail(evtoutbox.ClaimRequest{Limit: 1, IDs: []string{"discarded"}}, evtoutbox.Failure{Abandon: evtoutbox.ReasonPermanent})
			held := claim(t, owner, evtoutbox.ClaimRequest{Limit: 2, IDs: []string{"acked", "released"}})
			require.Equal(t, []string{"healthy"}, m.deliver(req))

			want := func(id string) {
				if elsewhere {
					m.recoverStuck()
				}
				require.Equal(t, []string{id}, m.deliver(req))
			}
			require.NoError(t, held.Ack(t.Context(), held.Messages()[0]))
			want("after acked")
			require.NoError(t, held.Close(t.Context()))
			want("released")
			want("after released")
			_, err := owner.Repair(t.Context(), evtoutbox.ActionDiscard, evtoutbox.Record{Message: evtoutbox.Message{ID: "discarded"}, Status: evtoutbox.StatusAbandoned})
			require.NoError(t, err)
			want("after discarded")
		}
	}
}

func TestCompleteWhatAnotherProcessHasShelved(t *testing.T) {
	t.Parallel()
	m := newMetered(t)
	other, all := m, evtoutbox.ClaimRequest{Limit: 10}
	other.Store = migrated(t, m.db, sqlite.Config{})
	require.Empty(t, m.deliver(all))
	m.add("skipped", "a.dead", "")
	other.settle(skipDead)
	m.recoverStuck()
	require.Equal(t, []string{"skipped"}, m.deliver(all))

	require.NoError(t, other.SetPaused(t.Context(), "paused", true))
	require.Empty(t, m.deliver(all))
	m.add("resumed", "paused", "")
	other.settle(all)
	require.NoError(t, other.SetPaused(t.Context(), "paused", false))
	require.Equal(t, []string{"resumed"}, m.deliver(all))
}

func TestOutageNewestFindsAFreshKey(t *testing.T) {
	t.Parallel()
	m := newMetered(t)
	newest := probes()[0]
	m.backlog(1500, "'a.dead'", "n")
	m.add("fresh", "b.dead", "fresh")
	m.backlog(300, "'a.dead'", "n")
	require.Equal(t, []string{"fresh"}, m.deliver(newest))

	m.add("buried", "b.dead", "fresh")
	m.settle(skipDead)
	m.backlog(1100, "'live'", "NULL")
	require.Equal(t, []string{"buried"}, m.deliver(newest))
}

func TestIsolatedSuspectsAreSetAsideOnce(t *testing.T) {
	t.Parallel()
	const suspects = 2000
	m := newMetered(t)
	m.backlog(suspects, "'live'", "n")
	execute(t, m.db, "UPDATE outbox SET started = 2")
	atTwo, atThree := evtoutbox.ClaimRequest{Limit: 100, SuspectGap: 2}, evtoutbox.ClaimRequest{Limit: 64, SuspectGap: 3}
	m.settle(atTwo)
	for range 3 {
		assert.Equal(t, 2*64+2, m.costOf(func() { assert.Len(t, m.deliver(atThree), 64) }).rowsWritten)
		idle := m.costOf(func() { assert.Empty(t, m.deliver(atTwo)) })
		assert.Zero(t, idle.rowsWritten)
		assert.Less(t, idle.pagesRead, 50)
	}
}

func TestIsolatedClearedBesideProgramsThatKnowOnlyFormat1(t *testing.T) {
	t.Parallel()
	m := newMetered(t)
	m.add("a", "live", "")
	execute(t, m.db, "UPDATE outbox SET started = 3, cleared = 3, state = 'isolated'")
	m.recoverStuck()
	require.Equal(t, 1, m.fail(evtoutbox.ClaimRequest{Limit: 1}, evtoutbox.Failure{Abandon: evtoutbox.ReasonPermanent}))

	execute(t, m.db, "UPDATE outbox SET state = 'ready', started = 0, finished = 0, reason = NULL") // Their retry.
	execute(t, m.db, "UPDATE outbox SET started = 2")
	require.Equal(t, []string{"a"}, m.deliver(evtoutbox.ClaimRequest{Limit: 1, Suspect: true}))
}

// BenchmarkFirstHealthyMessage is the first claim of a new process, behind 200,000 that cannot go.
func BenchmarkFirstHealthyMessage(b *testing.B) {
	for name, fill := range backlogs {
		b.Run(name, func(b *testing.B) {
			m := newMetered(b)
			fill(m, 200_000)
			for b.Loop() {
				m.Store = migrated(b, m.db, sqlite.Config{})
				m.add("healthy", "live", "healthy")
				require.Equal(b, []string{"healthy"}, m.deliver(skipDead))
			}
		})
	}
}

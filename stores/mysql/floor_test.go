package mysql_test

import (
	"database/sql"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/stores/mysql"
)

// pinned is an outbox under an old snapshot, whose store wants a floor however quick the server is.
type pinned struct {
	*mysql.Store

	t  *testing.T
	db *sql.DB
}

// The deleted messages are on these keys, whose length makes their entries fill many pages.
var busyKeys = []string{fmt.Sprintf("%0200d", 0), fmt.Sprintf("%0200d", 1)}

func pin(t *testing.T, url string, cfg mysql.Config) pinned {
	db := connect(t, url)
	p := pinned{migrated(t, db, cfg), t, db}
	require.NoError(t, begin(t, db).QueryRowContext(t.Context(), "SELECT COUNT(*) FROM outbox_settings").Scan(new(int)))
	p.SetSlowScan(0)
	return p
}

func (p pinned) addDeleted() {
	execute(p.t, p.db, `INSERT INTO outbox (id, topic, ordering_key, payload)
		WITH RECURSIVE series (n) AS (SELECT 100 UNION ALL SELECT n + 1 FROM series WHERE n < 249)
		SELECT CONCAT(a.n, b.n), 't', LPAD(b.n % 2, 200, '0'), '' FROM series AS a, series AS b`, "DELETE FROM outbox WHERE id < 'a'")
}

func (p pinned) number(query string) (n int64) {
	require.NoError(p.t, p.db.QueryRowContext(p.t.Context(), query).Scan(&n))
	return n
}

func (p pinned) floor() int64 {
	return p.number("SELECT COALESCE(MAX(ready_from), 0) FROM outbox_claims")
}

// pass delivers enough messages for the store to look at its floor.
func (p pinned) pass(keys ...string) {
	msgs := make([]evtoutbox.Message, 400)
	for i := range msgs {
		msgs[i] = evtoutbox.Message{Topic: "t", Key: keys[i%len(keys)]}
	}
	commit(p.t, p.db, p.Store, msgs...)
	deliver(p.t, p, evtoutbox.ClaimRequest{Limit: 1000})
}

// raiseFloor passes messages until the floor is above all that has been written so far.
func (p pinned) raiseFloor(keys ...string) {
	commit(p.t, p.db, p.Store, evtoutbox.Message{Topic: "t"})
	newest := p.number("SELECT MAX(seq) FROM outbox")
	eventually(p.t, "the floor rises", func() bool {
		p.pass(keys...)
		return p.floor() > newest
	})
	p.pass(keys...) // The keys' own floors follow.
}

func onKey(id, key string) evtoutbox.Message { return evtoutbox.Message{ID: id, Topic: "t", Key: key} }

// The server counts the pages that are read only for all sessions together, so this test is not parallel.
func TestWorkUnderASnapshotDoesNotGrowWithTheDeletedMessages(t *testing.T) {
	p := pin(t, mysqltest.MySQL.Database(t), mysql.Config{})
	p.addDeleted()
	pagesRead := func(work func()) (fewest int64) {
		total := func() (n int64) {
			require.NoError(t, p.db.QueryRowContext(t.Context(), "SHOW GLOBAL STATUS LIKE 'Innodb_buffer_pool_read_requests'").Scan(new(string), &n))
			return n
		}
		fewest = math.MaxInt64
		for range 8 { // The server's background work, and an audit of the floor, can only add to the count.
			before := total()
			work()
			fewest = min(fewest, total()-before)
		}
		return fewest
	}
	round := func() {
		commit(t, p.db, p.Store, onKey("", busyKeys[0]), onKey("", busyKeys[0]), onKey("", busyKeys[1]))
		require.Len(t, deliver(t, p, evtoutbox.ClaimRequest{}), 3)
		require.Empty(t, deliver(t, p, evtoutbox.ClaimRequest{}))
	}
	recoverStuck := func() {
		_, err := p.RecoverStuck(t.Context())
		require.NoError(t, err)
	}
	oneScan := pagesRead(func() { p.number("SELECT COUNT(*) FROM outbox FORCE INDEX (lanes) WHERE lane = 1") })
	require.Greater(t, oneScan, int64(300))

	// A blocked key and its follower must not hold the floor down.
	commit(t, p.db, p.Store, onKey("head", "blocked"), onKey("follower", "blocked"))
	head := claim(t, p, evtoutbox.ClaimRequest{Limit: 1})
	require.NoError(t, head.Fail(t.Context(), evtoutbox.Failure{Message: head.Messages()[0], Abandon: evtoutbox.ReasonPermanent}))
	eventually(t, "the follower is parked", func() bool {
		p.pass(busyKeys...)
		recoverStuck()
		return p.number("SELECT lane FROM outbox WHERE id = 'follower'") == 4
	})
	p.raiseFloor(busyKeys...)

	rounds, recoveries := pagesRead(round), pagesRead(recoverStuck)
	p.addDeleted()
	p.raiseFloor(busyKeys...)
	assert.Less(t, pagesRead(round), rounds+oneScan/2, "a commit, two claims and an ack")
	assert.Less(t, pagesRead(recoverStuck), recoveries+oneScan/2, "a recovery")
	assert.Less(t, recoveries, oneScan, "a recovery")
	assert.Less(t, pagesRead(func() { listen(t, p) }), oneScan/2, "a poll")
}

func TestAFloorIsRemovedOnceTheFrontIsQuickToCross(t *testing.T) {
	onEachServer(t, func(t *testing.T, url string) {
		p := pin(t, url, mysql.Config{})
		p.raiseFloor(busyKeys...)
		p.SetSlowScan(time.Hour)
		eventually(t, "a recovery removes the floor", func() bool {
			_, err := p.RecoverStuck(t.Context())
			require.NoError(t, err)
			return p.floor() == 0
		})
	})
}

func TestClaimsReuseTheirRows(t *testing.T) {
	onEachServer(t, func(t *testing.T, url string) {
		db := connect(t, url)
		p, slots := pinned{migrated(t, db, mysql.Config{}), t, db}, map[int64]bool{}
		for range 3 {
			commit(t, db, p.Store, note(""))
			batch := claim(t, p, evtoutbox.ClaimRequest{})
			slots[p.number("SELECT slot FROM outbox_claims")] = true
			require.NoError(t, batch.Ack(t.Context(), batch.Messages()...))
		}
		assert.Len(t, slots, 1)
	})
}

func TestTheFloorHidesNoMessage(t *testing.T) {
	onEachServer(t, func(t *testing.T, url string) {
		ctx, p, key := t.Context(), pin(t, url, mysql.Config{Retention: time.Hour}), busyKeys[0]
		other := migrated(t, p.db, mysql.Config{Retention: time.Hour}) // As in another process.
		p.raiseFloor(key)
		// passBy gives a store that has no rest to take several chances to raise the floor.
		passBy := func() {
			for range 3 {
				pinned{migrated(t, p.db, mysql.Config{Retention: time.Hour}), t, p.db}.pass(key)
				p.pass(key)
			}
		}
		goesFirst := func(id string) {
			t.Helper()
			commit(t, p.db, p.Store, onKey("after "+id, key))
			assert.Equal(t, []string{id, "after " + id}, deliver(t, p, evtoutbox.ClaimRequest{}))
		}

		late := begin(t, p.db)
		_, err := p.Enqueue(ctx, late, evtoutbox.Message{ID: "late", Topic: "t", Key: key, Priority: -3})
		require.NoError(t, err)
		passBy()
		require.NoError(t, late.Commit())
		goesFirst("late")

		// This insert has drawn its seq, and waits for another transaction's lock on its ID.
		holder, inserted := begin(t, p.db), make(chan error, 1)
		_, err = holder.ExecContext(ctx, "INSERT INTO outbox (id, topic, payload, deliver_after) VALUES ('stalled', 't', '', '2100-01-01')")
		require.NoError(t, err)
		patient := connect(t, with(url, "innodb_lock_wait_timeout=3600"))
		go func() {
			_, err := patient.ExecContext(ctx, "INSERT INTO outbox (id, topic, ordering_key, payload) VALUES ('stalled', 't', '"+key+"', '')")
			inserted <- err
		}()
		eventually(t, "the insert waits", func() bool {
			return p.number("SELECT COUNT(*) FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE 'INSERT%stalled%'") == 1
		})
		passBy()
		require.NoError(t, holder.Rollback())
		require.NoError(t, <-inserted)
		goesFirst("stalled")

		commit(t, p.db, p.Store, onKey("retried", key))
		batch := claim(t, p, evtoutbox.ClaimRequest{})
		require.NoError(t, batch.Fail(ctx, evtoutbox.Failure{Message: batch.Messages()[0], Delay: time.Hour}))
		p.raiseFloor(busyKeys[1])
		commit(t, p.db, p.Store, onKey("behind", key))
		assert.Empty(t, deliver(t, p, evtoutbox.ClaimRequest{}), "a message below the floor still holds its key")
		execute(t, p.db, "UPDATE outbox SET retry_at = created_at WHERE id = 'retried'")
		require.NoError(t, claim(t, other, evtoutbox.ClaimRequest{Limit: 1}).Close(ctx))
		assert.Equal(t, []string{"retried", "behind"}, deliver(t, p, evtoutbox.ClaimRequest{}))

		p.raiseFloor(key)
		repaired, err := other.Repair(ctx, evtoutbox.ActionReplay, lookup(t, p, "behind")...)
		require.NoError(t, err)
		require.Len(t, repaired, 1)
		goesFirst("behind")

		p.raiseFloor(key)
		execute(t, p.db, "TRUNCATE outbox")
		commit(t, p.db, p.Store, note("truncated"))
		eventually(t, "a recovery removes a floor that hides a message", func() bool {
			_, err := p.RecoverStuck(ctx)
			require.NoError(t, err)
			return slices.Contains(deliver(t, p, evtoutbox.ClaimRequest{}), "truncated")
		})
	})
}

func TestManyPublishedMessagesAreEstimatedAndTheRestCounted(t *testing.T) {
	slow(t)
	onEachServer(t, func(t *testing.T, url string) {
		db := connect(t, url)
		store := migrated(t, db, mysql.Config{})
		commit(t, db, store, note("pending"))
		execute(t, db, `INSERT INTO outbox (id, topic, payload, published_at, expires_at)
			WITH RECURSIVE series (n) AS (SELECT 100 UNION ALL SELECT n + 1 FROM series WHERE n < 479)
			SELECT CONCAT(a.n, b.n), 't', '', '2020-01-01', '2100-01-01' FROM series AS a, series AS b`)
		db.SetMaxOpenConns(1)
		assert.Less(t, entriesRead(t, db, func() {
			groups, err := store.Summarize(t.Context(), evtoutbox.SummarizeRequest{By: evtoutbox.GroupByTopic, Limit: 10, Estimate: true})
			require.NoError(t, err)
			require.Len(t, groups, 1)
			assert.True(t, groups[0].Estimated)
			assert.Equal(t, 1, groups[0].ByStatus[evtoutbox.StatusPending])
			assert.InEpsilon(t, 380*380, groups[0].ByStatus[evtoutbox.StatusPublished], 0.02)
		}), 15_000)
	})
}

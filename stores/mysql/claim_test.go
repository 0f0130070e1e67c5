package mysql_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mysql"
)

func TestAFrozenRelayLosesItsLocks(t *testing.T) {
	slow(t)
	onEachServer(t, func(t *testing.T, url string) {
		db := connect(t, url)
		store := migrated(t, db, mysql.Config{})
		commit(t, db, store, note("a"))
		frozen, thaw, result := make(chan struct{}, 9), make(chan struct{}), make(chan error)
		relay := migrated(t, connectHooked(t, url, func(statement string, run func() error) error {
			if strings.HasPrefix(statement, "COMMIT") {
				frozen <- struct{}{}
				<-thaw
			}
			return run()
		}), mysql.Config{})
		go func() {
			_, err := relay.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 1})
			result <- err
		}()
		<-frozen

		commit(t, db, store, note("b"))
		assert.Contains(t, deliver(t, store, evtoutbox.ClaimRequest{}), "b")
		eventually(t, "another relay delivers it", func() bool {
			deliver(t, store, evtoutbox.ClaimRequest{})
			return len(lookup(t, store, "a")) == 0
		})
		close(thaw)
		assert.Error(t, <-result)
	})
}

func TestAClaimWhoseCommitWentUnheardIsGivenBack(t *testing.T) {
	onEachServer(t, func(t *testing.T, url string) {
		db, errLink := connect(t, url), errors.New("the link is down")
		direct := migrated(t, db, mysql.Config{})
		commit(t, db, direct, note("a"))
		var armed, down atomic.Bool
		armed.Store(true)
		store := migrated(t, connectHooked(t, url, func(statement string, run func() error) error {
			if down.Load() {
				return errLink
			}
			err := run()
			if strings.HasPrefix(statement, "COMMIT") && armed.Swap(false) {
				down.Store(true)
				return errLink
			}
			return err
		}), mysql.Config{})

		_, err := store.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 1})
		require.ErrorIs(t, err, errLink)
		require.Equal(t, evtoutbox.StatusProcessing, lookup(t, direct, "a")[0].Status)
		down.Store(false)
		msgs := claim(t, store, evtoutbox.ClaimRequest{}).Messages()
		require.Len(t, msgs, 1)
		assert.Equal(t, evtoutbox.Attempts{Started: 1}, msgs[0].Attempts)
	})
}

func TestAClosedPoolStopsTheRelay(t *testing.T) {
	db := connect(t, "mysql://nobody@127.0.0.1/none")
	store, err := mysql.New(db, mysql.Config{})
	require.NoError(t, err)
	require.NoError(t, db.Close())
	_, err = store.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 1})
	assert.ErrorIs(t, err, evtoutbox.ErrClientUnusable)
}

// entriesRead counts the index entries that work has the server read, on a pool of one connection.
func entriesRead(t *testing.T, db *sql.DB, work func()) int {
	total := func() (sum int) {
		rows, err := db.QueryContext(t.Context(), "SHOW SESSION STATUS WHERE Variable_name LIKE 'Handler_read%' OR Variable_name = 'Handler_icp_attempts'")
		require.NoError(t, err)
		defer rows.Close()
		for rows.Next() {
			var count int
			require.NoError(t, rows.Scan(new(string), &count))
			sum += count
		}
		require.NoError(t, rows.Err())
		return sum
	}
	before := total()
	work()
	return total() - before
}

func TestAClaimCostsTheSameBehindAnyBacklog(t *testing.T) {
	const backlog = 3000
	skipping := evtoutbox.ClaimRequest{Limit: 10, SkipPatterns: []evtoutbox.TopicPattern{{Pattern: "*", Except: []string{"t"}}}}
	backlogs := map[string]func(msg *evtoutbox.Message, i int){
		"healthy":     func(msg *evtoutbox.Message, i int) { msg.Key = fmt.Sprint(i % 100) },
		"blocked key": func(msg *evtoutbox.Message, _ int) { msg.Key = "blocked" },
		"skipped topics": func(msg *evtoutbox.Message, i int) {
			msg.Topic, msg.Key = fmt.Sprint("down.", i%500), fmt.Sprint(i%1000)
		},
		"scheduled": func(msg *evtoutbox.Message, _ int) { msg.DeliverAfter = time.Now().Add(time.Hour) },
	}
	onEachServer(t, func(t *testing.T, url string) {
		for name, shape := range backlogs {
			t.Run(name, func(t *testing.T) {
				ctx, db := t.Context(), connect(t, url)
				db.SetMaxOpenConns(1)
				store := migrated(t, db, mysql.Config{Table: name})
				execute(t, db, "ALTER TABLE `"+name+"` STATS_AUTO_RECALC = 0") // The statistics stay those of an empty table.
				commit(t, db, store, evtoutbox.Message{ID: "head", Topic: "t", Key: "blocked"})
				head := claim(t, store, skipping)
				require.NoError(t, head.Fail(ctx, evtoutbox.Failure{Message: head.Messages()[0], Abandon: evtoutbox.ReasonPermanent}))
				msgs := make([]evtoutbox.Message, backlog)
				for i := range msgs {
					msgs[i] = note(fmt.Sprint("m", i))
					shape(&msgs[i], i)
				}
				commit(t, db, store, msgs...)

				eventually(t, "all but a healthy backlog leaves the ready lane", func() bool {
					_, err := store.RecoverStuck(ctx)
					require.NoError(t, err)
					var left int
					require.NoError(t, db.QueryRowContext(ctx, "SELECT COUNT(*) FROM `"+name+"` WHERE lane = 1").Scan(&left))
					return name == "healthy" && left == backlog || name != "healthy" && left <= 100
				})
				commit(t, db, store, evtoutbox.Message{Topic: "t", Key: "healthy"})
				assert.Less(t, entriesRead(t, db, func() {
					assert.NotEmpty(t, deliver(t, store, skipping))
					assert.Empty(t, deliver(t, store, evtoutbox.ClaimRequest{Suspect: true, Peek: true}))
				}), backlog/10)
			})
		}
	})
}

func TestClaimsInADrainBeginWhereTheLastEnded(t *testing.T) {
	onEachServer(t, func(t *testing.T, url string) {
		db := connect(t, url)
		db.SetMaxOpenConns(1)
		store := migrated(t, db, mysql.Config{})
		late := begin(t, connect(t, url))
		_, err := store.Enqueue(t.Context(), late, note("late"))
		require.NoError(t, err)
		commit(t, db, store, slices.Repeat([]evtoutbox.Message{{Topic: "t"}}, 2000)...)
		claim(t, store, evtoutbox.ClaimRequest{Limit: 1000})
		one := evtoutbox.ClaimRequest{Limit: 1}
		eventually(t, "a claim does not read past those in flight", func() bool { return entriesRead(t, db, func() { claim(t, store, one) }) < 100 })

		require.NoError(t, late.Commit())
		eventually(t, "one begins at the front again", func() bool { return slices.Contains(idsOf(claim(t, store, one)), "late") })
		assert.NotEmpty(t, idsOf(claim(t, store, one)), "that was before the backlog ran out")
	})
}

func TestAClaimThatWasFreedHidesNothing(t *testing.T) {
	onEachServer(t, func(t *testing.T, url string) {
		// A slow search puts the next one off for ten times as long.
		db := connectHooked(t, url, func(statement string, run func() error) error {
			if strings.Contains(statement, "line IS NULL OR") {
				time.Sleep(100 * time.Millisecond)
			}
			return run()
		})
		store := migrated(t, db, mysql.Config{})
		commit(t, db, store, append(slices.Repeat([]evtoutbox.Message{{Topic: "t", Key: "k"}}, 3), note("a"), note("b"))...)
		head := claim(t, store, evtoutbox.ClaimRequest{Limit: 1})
		require.NoError(t, head.Fail(t.Context(), evtoutbox.Failure{Message: head.Messages()[0], Abandon: evtoutbox.ReasonPermanent}))
		require.Equal(t, []string{"a"}, idsOf(claim(t, store, evtoutbox.ClaimRequest{Limit: 1, Lease: time.Microsecond})))
		_, err := store.RecoverStuck(t.Context())
		require.NoError(t, err)
		assert.Equal(t, []string{"b"}, deliver(t, store, evtoutbox.ClaimRequest{Limit: 1, SuspectGap: 1}))
	})
}

func TestAHeadThatIsDeletedByHandFreesItsParkedFollowers(t *testing.T) {
	onEachServer(t, func(t *testing.T, url string) {
		db := connect(t, url)
		store := migrated(t, db, mysql.Config{})
		msgs := make([]evtoutbox.Message, 200)
		for i := range msgs {
			msgs[i] = evtoutbox.Message{ID: fmt.Sprint(i), Topic: "t", Key: "k"}
		}
		commit(t, db, store, msgs...)
		head := claim(t, store, evtoutbox.ClaimRequest{Limit: 1})
		require.NoError(t, head.Fail(t.Context(), evtoutbox.Failure{Message: head.Messages()[0], Abandon: evtoutbox.ReasonPermanent}))
		_, err := store.RecoverStuck(t.Context())
		require.NoError(t, err)

		execute(t, db, "DELETE FROM outbox WHERE id = '0'")
		require.Empty(t, deliver(t, store, evtoutbox.ClaimRequest{}), "they were not parked")
		_, err = store.RecoverStuck(t.Context())
		require.NoError(t, err)
		assert.Len(t, deliver(t, store, evtoutbox.ClaimRequest{Limit: 500}), 199)
	})
}

func TestIdleCallsAreOneQueryEach(t *testing.T) {
	onEachServer(t, func(t *testing.T, url string) {
		var statements atomic.Int64
		store := migrated(t, connectHooked(t, url, func(_ string, run func() error) error { statements.Add(1); return run() }), mysql.Config{})
		claim(t, store, evtoutbox.ClaimRequest{})
		statements.Store(0)
		claim(t, store, evtoutbox.ClaimRequest{})
		_, recoverErr := store.RecoverStuck(t.Context())
		_, purgeErr := store.Purge(t.Context(), 10)
		_, idleErr := store.IdleFor(t.Context(), time.Hour)
		require.NoError(t, errors.Join(recoverErr, purgeErr, idleErr))
		assert.EqualValues(t, 4, statements.Load())
	})
}

func TestMarkSeenAloneDeletesExpiredIDs(t *testing.T) {
	onEachServer(t, func(t *testing.T, url string) {
		db, marks := connect(t, url), 0
		inbox := migratedInbox(t, db, mysql.InboxConfig{Retention: time.Microsecond})
		eventually(t, "the first ID is deleted", func() bool {
			require.NoError(t, transact(context.Background(), db, func(tx *sql.Tx) (err error) {
				for end := marks + 32; marks < end && err == nil; marks++ {
					_, err = inbox.MarkSeen(t.Context(), tx, fmt.Sprint(marks))
				}
				return err
			}))
			return len(lookup(t, inbox, "0")) == 0
		})
	})
}

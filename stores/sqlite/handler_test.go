package sqlite_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

const (
	patience  = time.Minute
	effectSQL = "INSERT INTO effects VALUES (?)"
)

// newInbox returns an inbox that has received the IDs, beside an empty table of effects.
func newInbox(tb testing.TB, db *sql.DB, ids ...string) *sqlite.Inbox {
	tb.Helper()
	inbox := migratedInbox(tb, db, sqlite.InboxConfig{})
	execute(tb, db, "CREATE TABLE effects (id TEXT NOT NULL ON CONFLICT ROLLBACK)")
	msgs := make([]evtoutbox.Message, len(ids))
	for i, id := range ids {
		msgs[i] = evtoutbox.Message{ID: id, Topic: "t"}
	}
	_, err := inbox.Receive(tb.Context(), msgs...)
	require.NoError(tb, err)
	return inbox
}

func writeEffect(ctx context.Context, tx *sql.Tx, msg evtoutbox.ClaimedMessage) error {
	_, err := tx.ExecContext(ctx, effectSQL, msg.ID)
	return err
}

func requireUnprocessed(t *testing.T, db *sql.DB) {
	t.Helper()
	require.Zero(t, scalar[int](t, db, "SELECT count(*) FROM effects"))
	require.Zero(t, scalar[int](t, db, "SELECT count(*) FROM inbox WHERE state = 'published'"))
}

func TestHandledHangingHandlerLosesTheLockAtItsDeadline(t *testing.T) {
	for name, hang := range map[string]func(context.Context, *sql.Tx){
		"idle": func(context.Context, *sql.Tx) {},
		"with rows open": func(_ context.Context, tx *sql.Tx) {
			_, err := tx.QueryContext(context.Background(), "SELECT * FROM effects") //nolint:rowserrcheck,sqlclosecheck // Left open on purpose.
			assert.NoError(t, err)
		},
		"in a statement": func(ctx context.Context, tx *sql.Tx) {
			_, err := tx.ExecContext(ctx, "WITH RECURSIVE forever (n) AS (SELECT 1 UNION ALL SELECT n FROM forever) DELETE FROM effects WHERE (SELECT max(n) FROM forever)")
			assert.Error(t, err)
		},
	} {
		for kind, openDB := range map[string]func(testing.TB) *sql.DB{"pool": openNew, "one connection": openBare} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				db := openDB(t)
				inbox := newInbox(t, db, "a")
				batch := claim(t, inbox, evtoutbox.ClaimRequest{Limit: 1})
				ctx, deadline := context.WithCancel(t.Context())
				defer deadline()
				wake, result := make(chan struct{}), make(chan error, 1)
				go func() {
					result <- inbox.Handler(func(ctx context.Context, tx *sql.Tx, msg evtoutbox.ClaimedMessage) error {
						assert.NoError(t, writeEffect(ctx, tx, msg))
						time.AfterFunc(20*time.Millisecond, deadline)
						hang(ctx, tx)
						<-wake
						assert.ErrorIs(t, writeEffect(context.Background(), tx, msg), sql.ErrTxDone)
						return nil
					}).Publish(ctx, batch.Messages()[0])
				}()

				<-ctx.Done()
				require.NoError(t, batch.Fail(t.Context(), evtoutbox.Failure{Message: batch.Messages()[0]}))
				close(wake)
				require.ErrorIs(t, <-result, context.Canceled)
				requireUnprocessed(t, db)
			})
		}
	}
}

func TestHandledNotAfterSQLiteRolledTheTransactionBack(t *testing.T) {
	db := openNew(t)
	inbox := newInbox(t, db, "a")
	err := inbox.Handler(func(ctx context.Context, tx *sql.Tx, msg evtoutbox.ClaimedMessage) error {
		require.NoError(t, writeEffect(ctx, tx, msg))
		_, err := tx.ExecContext(ctx, effectSQL, nil)
		require.Error(t, err)
		_, err = inbox.MarkSeen(ctx, tx, "b")
		require.ErrorIs(t, err, evtoutbox.ErrNoTransaction)
		return nil
	}).Publish(t.Context(), claim(t, inbox, evtoutbox.ClaimRequest{Limit: 1}).Messages()[0])
	require.ErrorIs(t, err, evtoutbox.ErrPermanent)
	require.ErrorContains(t, err, "an error that it ignored")
	requireUnprocessed(t, db)
}

func TestHandledOnceThoughTheHandlerCommits(t *testing.T) {
	db := openNew(t)
	inbox := newInbox(t, db, "a")
	batch := claim(t, inbox, evtoutbox.ClaimRequest{Limit: 1})
	err := inbox.Handler(func(ctx context.Context, tx *sql.Tx, msg evtoutbox.ClaimedMessage) error {
		return errors.Join(writeEffect(ctx, tx, msg), tx.Commit())
	}).Publish(t.Context(), batch.Messages()[0])
	require.ErrorContains(t, err, "it must only return")
	require.NoError(t, batch.Fail(t.Context(), evtoutbox.Failure{Message: batch.Messages()[0]}))
	require.Equal(t, "published", scalar[string](t, db, "SELECT state FROM inbox"))
}

func TestHandledAgainAndUncountedWhenAnotherFileIsLocked(t *testing.T) {
	t.Parallel()
	inbox := newInbox(t, openNew(t), "a")
	msg := claim(t, inbox, evtoutbox.ClaimRequest{Limit: 1}).Messages()[0]
	_, ledger, path := newOutbox(t)
	impatient := openDSN(t, path)
	lock, err := ledger.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	defer lock.Rollback()
	writeLedger := func(ctx context.Context) error {
		_, err := impatient.ExecContext(ctx, "DELETE FROM outbox")
		return err
	}

	err = inbox.Handler(func(ctx context.Context, _ *sql.Tx, _ evtoutbox.ClaimedMessage) error {
		return writeLedger(ctx)
	}).Publish(t.Context(), msg)
	require.ErrorIs(t, err, evtoutbox.ErrUnavailable)

	runs := 0
	require.NoError(t, inbox.Handler(func(ctx context.Context, _ *sql.Tx, _ evtoutbox.ClaimedMessage) error {
		runs++
		defer lock.Rollback()
		return writeLedger(ctx)
	}).Publish(t.Context(), msg))
	require.Equal(t, 2, runs)
}

func TestLeasedThroughAHandlerThatOutlastsTheLease(t *testing.T) {
	const lease = 250 * time.Millisecond
	inbox := newInbox(t, openNew(t), "dead", "slow", "mate")
	claim(t, inbox, evtoutbox.ClaimRequest{Limit: 1, Lease: time.Millisecond})
	batch := claim(t, inbox, evtoutbox.ClaimRequest{Limit: 2, Lease: time.Hour})
	time.Sleep(5 * time.Millisecond)
	require.NoError(t, inbox.Handler(func(ctx context.Context, tx *sql.Tx, _ evtoutbox.ClaimedMessage) error {
		// Set here, the lease cannot run out before the handler has begun.
		_, err := tx.ExecContext(ctx, "UPDATE inbox_claims SET lease_until = min(lease_until, ?)", time.Now().Add(lease).UnixMilli())
		time.Sleep(2 * lease)
		return err
	}).Publish(t.Context(), batch.Messages()[0]))

	freed, err := inbox.RecoverStuck(t.Context())
	require.NoError(t, err)
	require.Equal(t, 1, freed, "only the claim that had run out before")
	require.NoError(t, batch.Extend(t.Context()))
}

// runRelay runs a relay on the inbox until the test ends.
func runRelay(tb testing.TB, inbox *sqlite.Inbox, handler evtoutbox.Handler[*sql.Tx]) {
	relay, err := evtoutbox.NewRelay(inbox, inbox.Handler(handler), evtoutbox.Config{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(tb, err)
	result := make(chan error)
	go func() { result <- relay.Run(tb.Context()) }()
	tb.Cleanup(func() { assert.NoError(tb, <-result) })
}

func numberedIDs(count int) []string {
	ids := make([]string, count)
	for i := range ids {
		ids[i] = fmt.Sprint(i)
	}
	return ids
}

func TestOthersWriteBetweenHandlersThatNeverRunOut(t *testing.T) {
	path := newPath(t)
	inbox := newInbox(t, open(t, path), numberedIDs(5000)...)
	other, producer := claim(t, inbox, evtoutbox.ClaimRequest{Limit: 1}), open(t, path)
	var handled atomic.Int64
	runRelay(t, inbox, func(context.Context, *sql.Tx, evtoutbox.ClaimedMessage) error {
		handled.Add(1)
		time.Sleep(20 * time.Millisecond)
		return nil
	})

	// Going past one flight of 64 takes the relay's own settles and claims.
	for deadline := time.Now().Add(patience); handled.Load() < 80; time.Sleep(100 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "only %d were handled", handled.Load())
		require.NoError(t, other.Extend(t.Context()))
		_, err := inbox.Receive(t.Context(), evtoutbox.Message{ID: "late", Topic: "t"})
		require.NoError(t, err)
		execute(t, producer, effectSQL, "producer")
	}
}

func TestInboxLeavesAConnectionAsItWas(t *testing.T) {
	db := openDSN(t, newPath(t)+"?_pragma=synchronous(OFF)&_pragma=busy_timeout(1234)")
	db.SetMaxOpenConns(1)
	inbox := newInbox(t, db, "a")
	require.NoError(t, inbox.Handler(writeEffect).Publish(t.Context(), claim(t, inbox, evtoutbox.ClaimRequest{Limit: 1}).Messages()[0]))
	require.Equal(t, 0, scalar[int](t, db, "PRAGMA synchronous"))
	require.Equal(t, 1234, scalar[int](t, db, "PRAGMA busy_timeout"))
}

func TestResilientCheckTellsAnInboxFromAnOutbox(t *testing.T) {
	_, db, _ := newOutbox(t)
	scripts, err := sqlite.InboxMigrations(sqlite.InboxConfig{})
	require.NoError(t, err)
	execute(t, db, scripts[0])
	inbox, err := sqlite.NewInbox(db, sqlite.InboxConfig{Table: "outbox"})
	require.NoError(t, err)
	require.ErrorContains(t, inbox.Check(t.Context()), `of kind "outbox"`)
	store, err := sqlite.New(db, sqlite.Config{Table: "inbox"})
	require.NoError(t, err)
	require.ErrorContains(t, store.Check(t.Context()), `of kind "inbox"`)
}

// BenchmarkHandler reports the rate of processing as a share of the rate of the same
// handler's bare transactions.
func BenchmarkHandler(b *testing.B) {
	db := openNew(b)
	inbox := newInbox(b, db, numberedIDs(b.N)...)
	began := time.Now()
	for range b.N {
		tx, err := db.BeginTx(b.Context(), nil)
		require.NoError(b, err)
		require.NoError(b, errors.Join(writeEffect(b.Context(), tx, evtoutbox.ClaimedMessage{}), tx.Commit()))
	}
	bare := time.Since(began)

	b.ResetTimer()
	left, done := b.N, make(chan struct{})
	runRelay(b, inbox, func(ctx context.Context, tx *sql.Tx, msg evtoutbox.ClaimedMessage) error {
		if left--; left == 0 {
			close(done)
		}
		return writeEffect(ctx, tx, msg)
	})
	<-done
	b.StopTimer()
	b.ReportMetric(bare.Seconds()/b.Elapsed().Seconds(), "of-bare")
}

func BenchmarkEnqueue(b *testing.B) {
	store, db, _ := newOutbox(b)
	for b.Loop() {
		require.NoError(b, commit(b.Context(), db, store, evtoutbox.Message{Topic: "t", Key: "k", Headers: map[string]string{"a": "b"}}))
	}
}

package mysql_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/stores/mysql"
)

func TestAPlainInsertIsAMessage(t *testing.T) {
	onEachServer(t, func(t *testing.T, url string) {
		db := connect(t, with(url, "time_zone='-09:30'"))
		store := migrated(t, db, mysql.Config{})
		_, err := db.ExecContext(t.Context(), "INSERT INTO outbox (topic, ordering_key, payload) VALUES (?, ?, ?), (?, ?, ?)", "t", "k", `{"é": "\n"}`, "t", "", []byte{0xff})
		require.NoError(t, err)
		execute(t, db, "INSERT INTO outbox (topic, payload, headers) VALUES ('t', '', JSON_OBJECT('A', 'é')), ('t', '', '[1]')")

		msgs := claim(t, store, evtoutbox.ClaimRequest{}).Messages()
		require.Len(t, msgs, 4)
		for _, msg := range msgs {
			id := uuid.MustParse(msg.ID)
			assert.Equal(t, []any{msg.ID, uuid.Version(7), uuid.RFC4122}, []any{id.String(), id.Version(), id.Variant()})
			assert.WithinDuration(t, time.Now(), time.Unix(id.Time().UnixTime()), 10*time.Minute)
			assert.WithinDuration(t, time.Now(), msg.CreatedAt, 10*time.Minute)
		}
		assert.Equal(t, evtoutbox.Message{ID: msgs[0].ID, Topic: "t", Key: "k", Payload: []byte(`{"é": "\n"}`)}, msgs[0].Message)
		assert.Equal(t, []byte{0xff}, msgs[1].Payload)
		assert.Equal(t, map[string]string{"A": "é"}, msgs[2].Headers)
		assert.ErrorIs(t, msgs[3].Invalid, evtoutbox.ErrInvalidMessage)
	})
}

func TestALaxModeAltersNoPlainInsertToFit(t *testing.T) {
	onEachServer(t, func(t *testing.T, url string) {
		db := connect(t, with(url, "sql_mode='ALLOW_INVALID_DATES'"))
		store := migrated(t, db, mysql.Config{})
		for column, values := range map[string][]string{
			"id": {"REPEAT('x', 256)", "REPEAT('x', 999)", "''"}, "topic": {"REPEAT('x', 999)", "''"}, "ordering_key": {"REPEAT('x', 999)"},
			"payload": {"NULL", "REPEAT('x', 8388609)"}, "priority": {"32768", "1e12"}, "deliver_after": {"'tomorrow'", "0", "'2030-00-00'"},
		} {
			for _, value := range values {
				row := map[string]string{"topic": "'t'", "payload": "''"}
				row[column] = value
				var assignments []string
				for name, value := range row {
					assignments = append(assignments, name+" = "+value)
				}
				_, err := db.ExecContext(t.Context(), "INSERT INTO outbox SET "+strings.Join(assignments, ", "))
				assert.ErrorContains(t, err, "outbox_"+column, value)
			}
		}
		assert.Empty(t, deliver(t, store, evtoutbox.ClaimRequest{}))
	})
}

// loseADeadlock has the server end tx. Its rival has written more, and so survives.
func loseADeadlock(t *testing.T, db *sql.DB, tx *sql.Tx) error {
	rival := begin(t, db)
	_, err := rival.ExecContext(t.Context(), "INSERT INTO accounts VALUES (1), (3), (4), (5), (6), (7), (8), (9), (10), (11), (12)")
	require.NoError(t, err)
	_, err = tx.ExecContext(t.Context(), "INSERT INTO accounts VALUES (2)")
	require.NoError(t, err)
	var both sync.WaitGroup
	both.Go(func() {
		_, err := rival.ExecContext(t.Context(), "INSERT INTO accounts VALUES (2)")
		assert.NoError(t, err)
		assert.NoError(t, rival.Rollback())
	})
	_, err = tx.ExecContext(t.Context(), "INSERT INTO accounts VALUES (1)")
	both.Wait()
	require.EqualValues(t, 1213, errorNumber(err))
	return err
}

func TestNothingIsWrittenAfterADeadlockHasEndedTheTransaction(t *testing.T) {
	onEachServer(t, func(t *testing.T, url string) {
		execute(t, connect(t, url), "CREATE TABLE accounts (id INT PRIMARY KEY)")
		for _, autocommit := range []string{"0", "1"} {
			ctx, db := t.Context(), connect(t, with(url, "autocommit="+autocommit))
			store, inbox := migrated(t, db, mysql.Config{}), migratedInbox(t, db, mysql.InboxConfig{})
			reminder := note("reminder")
			reminder.DeliverAfter = time.Now().Add(time.Hour)
			commit(t, db, store, reminder)

			tx := begin(t, db)
			_ = loseADeadlock(t, db, tx)
			_, err := store.Enqueue(ctx, tx, note("orphan"))
			assert.ErrorIs(t, err, evtoutbox.ErrNoTransaction)
			_, err = store.Cancel(ctx, tx, "reminder")
			assert.ErrorIs(t, err, evtoutbox.ErrNoTransaction)
			_, err = inbox.MarkSeen(ctx, tx, "orphan")
			assert.ErrorIs(t, err, evtoutbox.ErrNoTransaction)
			require.NoError(t, tx.Commit())
			assert.Len(t, lookup(t, store, "orphan", "reminder"), 1)
			assert.Empty(t, lookup(t, inbox, "orphan"))
		}
	})
}

func TestAHandlerThatLosesADeadlock(t *testing.T) {
	onEachServer(t, func(t *testing.T, url string) {
		db := connect(t, url)
		execute(t, db, "CREATE TABLE accounts (id INT PRIMARY KEY)")
		inbox := migratedInbox(t, db, mysql.InboxConfig{})
		_, err := inbox.Receive(t.Context(), note("a"))
		require.NoError(t, err)
		msg := claim(t, inbox, evtoutbox.ClaimRequest{}).Messages()[0]

		err = inbox.Handler(func(_ context.Context, tx *sql.Tx, _ evtoutbox.ClaimedMessage) error {
			_ = loseADeadlock(t, db, tx)
			return nil
		}).Publish(t.Context(), msg)
		assert.ErrorIs(t, err, evtoutbox.ErrPermanent, "it hid the error")
		assert.Equal(t, evtoutbox.StatusProcessing, lookup(t, inbox, "a")[0].Status)

		runs := 0
		require.NoError(t, inbox.Handler(func(_ context.Context, tx *sql.Tx, _ evtoutbox.ClaimedMessage) error {
			if runs++; runs == 1 {
				return loseADeadlock(t, db, tx)
			}
			return nil
		}).Publish(t.Context(), msg))
		assert.Equal(t, 2, runs)
		assert.Equal(t, evtoutbox.StatusPublished, lookup(t, inbox, "a")[0].Status)
	})
}

func TestAnOpenCancelOrDuplicateLocksNoGap(t *testing.T) {
	onEachServer(t, func(t *testing.T, url string) {
		ctx, db := t.Context(), connect(t, with(url, "innodb_lock_wait_timeout=1"))
		store := migrated(t, db, mysql.Config{})
		scheduled := func(id string) evtoutbox.Message {
			msg := note(id)
			msg.DeliverAfter = time.Now().Add(time.Hour)
			return msg
		}
		commit(t, db, store, scheduled("b"), scheduled("d"), scheduled("f"), note("h"))
		tx := begin(t, db)
		_, err := store.Cancel(ctx, tx, "h") // This takes the snapshot.
		require.NoError(t, err)
		commit(t, db, store, scheduled("j"))
		require.NoError(t, transact(ctx, db, func(other *sql.Tx) error {
			_, err := store.Cancel(ctx, other, "d")
			return err
		}))

		report, err := store.Cancel(ctx, tx, "b", "d", "j", "l")
		require.NoError(t, err)
		assert.Equal(t, []evtoutbox.Cancellation{
			{ID: "b", Outcome: evtoutbox.Cancelled}, {ID: "d", Outcome: evtoutbox.CancelNotFound},
			{ID: "j", Outcome: evtoutbox.Cancelled}, {ID: "l", Outcome: evtoutbox.CancelNotFound},
		}, report)
		_, err = store.Enqueue(ctx, tx, scheduled("b"), note("n"), note("f"))
		require.NoError(t, err)
		_, err = store.Enqueue(ctx, tx, note("p"), evtoutbox.Message{ID: "f", Topic: "other"})
		require.ErrorIs(t, err, evtoutbox.ErrIDConflict)

		want := []string{"h"}
		for _, id := range "acegikmoq" {
			commit(t, db, store, note(string(id)), scheduled(string(id)+"-later"))
			want = append(want, string(id))
		}
		assert.Equal(t, want, deliver(t, store, evtoutbox.ClaimRequest{}))
	})
}

func TestARelayHoldsNothingWhileItWaitsForAProducer(t *testing.T) {
	onEachServer(t, func(t *testing.T, url string) {
		ctx, db := t.Context(), connect(t, url)
		store := migrated(t, db, mysql.Config{Retention: time.Hour})
		commit(t, db, store, note("a"), note("held"), note("z"))
		batch, tx := claim(t, store, evtoutbox.ClaimRequest{}), begin(t, db)
		_, err := store.Enqueue(ctx, tx, note("held"))
		require.NoError(t, err)

		acked := make(chan error, 1)
		go func() { acked <- batch.Ack(ctx, batch.Messages()...) }()
		eventually(t, "the others are acked", func() bool { return lookup(t, store, "z")[0].Status == evtoutbox.StatusPublished })
		_, err = store.Enqueue(ctx, tx, note("a"), note("z"))
		require.NoError(t, err)
		assert.Empty(t, acked)
		require.NoError(t, tx.Commit())
		require.NoError(t, <-acked)
		assert.Equal(t, evtoutbox.StatusPublished, lookup(t, store, "held")[0].Status)
	})
}

func TestProducersAtEveryIsolationLevelMeetNoDeadlock(t *testing.T) {
	onEachFlavor(t, func(t *testing.T, flavor *mysqltest.Flavor) {
		const producers, rounds = 12, 20
		db := connect(t, flavor.Database(t))
		store := migrated(t, db, mysql.Config{})
		var mu sync.Mutex
		arrived, total := map[string][]string{}, 0
		relay, err := evtoutbox.NewRelay(store, evtoutbox.TransportFunc(func(_ context.Context, msg evtoutbox.ClaimedMessage) error {
			mu.Lock()
			defer mu.Unlock()
			arrived[msg.Key], total = append(arrived[msg.Key], string(msg.Payload)), total+1
			return nil
		}), evtoutbox.Config{})
		require.NoError(t, err)
		ctx, stop := context.WithCancel(t.Context())
		var running, producing sync.WaitGroup
		running.Go(func() { assert.NoError(t, relay.Run(ctx)) })
		defer running.Wait()
		defer stop()

		var want []string
		for round := range rounds {
			want = append(want, fmt.Sprint(round), fmt.Sprint(round, " plain"))
		}
		levels := []sql.IsolationLevel{sql.LevelReadUncommitted, sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable}
		for producer := range producers {
			producing.Go(func() {
				for round := range rounds {
					tx, err := db.BeginTx(ctx, &sql.TxOptions{Isolation: levels[producer%len(levels)]})
					if !assert.NoError(t, err) {
						return
					}
					_, err = store.Enqueue(ctx, tx, evtoutbox.Message{Topic: "t", Key: fmt.Sprint(producer), Payload: []byte(want[2*round])})
					assert.NoError(t, err)
					_, err = tx.ExecContext(ctx, "INSERT INTO outbox (topic, ordering_key, payload) VALUES ('t', ?, ?)", fmt.Sprint(producer), want[2*round+1])
					assert.NoError(t, err)
					assert.NoError(t, tx.Commit())
				}
			})
		}
		producing.Wait()
		eventually(t, "all arrive", func() bool { mu.Lock(); defer mu.Unlock(); return total >= producers*len(want) })
		for key, got := range arrived {
			assert.Equal(t, want, got, key)
		}
	})
}

func TestEnqueueNeedsATransaction(t *testing.T) {
	producer, err := mysql.NewProducer(mysql.Config{})
	require.NoError(t, err)
	for _, tx := range []mysql.SQLTx{nil, (*sql.Tx)(nil)} {
		_, err = producer.Enqueue(t.Context(), tx, note("a"))
		assert.ErrorIs(t, err, evtoutbox.ErrNoTransaction)
	}
}

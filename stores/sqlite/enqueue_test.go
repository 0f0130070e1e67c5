package sqlite_test

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

func TestAtomicAfterSQLiteRolledTheTransactionBack(t *testing.T) {
	store, db, _ := newOutbox(t)
	execute(t, db, "CREATE TABLE orders (id INTEGER NOT NULL ON CONFLICT ROLLBACK)")
	tx, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	defer tx.Rollback()
	_, err = tx.ExecContext(t.Context(), "INSERT INTO orders VALUES (NULL)")
	require.Error(t, err)

	_, err = store.Enqueue(t.Context(), tx, evtoutbox.Message{Topic: "t"})
	require.ErrorIs(t, err, evtoutbox.ErrNoTransaction)
	require.Zero(t, scalar[int](t, db, "SELECT count(*) FROM outbox"))
}

func TestAtomicWithASavepoint(t *testing.T) {
	store, db, _ := newOutbox(t)
	tx, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	for _, step := range []struct{ id, then string }{{"kept", "SAVEPOINT s"}, {"undone", "ROLLBACK TO s"}} {
		_, err = store.Enqueue(t.Context(), tx, evtoutbox.Message{ID: step.id, Topic: "t"})
		require.NoError(t, err)
		_, err = tx.ExecContext(t.Context(), step.then)
		require.NoError(t, err)
	}
	require.NoError(t, tx.Commit())
	require.Equal(t, []string{"kept"}, idsIn(claim(t, store, evtoutbox.ClaimRequest{Limit: 10})))
}

func TestFaithfulToPlainInsertsFromTheSQLiteShell(t *testing.T) {
	path := newPath(t)
	scripts, err := sqlite.Migrations(sqlite.Config{})
	require.NoError(t, err)
	shellOutput(t, path, strings.Join(scripts, "")+`
		INSERT INTO outbox (topic, payload) VALUES ('text', '{"é":1}'), ('blob', x'00ff'), ('empty', '');
		INSERT INTO outbox (id, topic, payload, ordering_key, headers, priority, deliver_after)
		VALUES ('full', 'all', x'', 'k', '{"a":"b"}', -1, 1700000000123);`)

	store, err := sqlite.New(open(t, path), sqlite.Config{})
	require.NoError(t, err)
	require.NoError(t, store.Check(t.Context()))
	got := claim(t, store, evtoutbox.ClaimRequest{Limit: 10}).Messages()
	require.Len(t, got, 4)
	for i, payload := range []string{`{"é":1}`, "\x00\xff", ""} {
		require.Equal(t, []byte(payload), got[i].Payload)
		id, err := uuid.Parse(got[i].ID)
		require.NoError(t, err)
		require.Equal(t, uuid.Version(7), id.Version())
		require.Equal(t, uuid.RFC4122, id.Variant())
		require.WithinDuration(t, got[i].CreatedAt, time.Unix(id.Time().UnixTime()), time.Millisecond)
		require.WithinDuration(t, time.Now(), got[i].CreatedAt, 10*time.Minute)
	}
	require.Equal(t, evtoutbox.Message{
		ID: "full", Topic: "all", Key: "k", Payload: []byte{}, Headers: map[string]string{"a": "b"},
		Priority: -1, DeliverAfter: time.UnixMilli(1700000000123).UTC(),
	}, got[3].Message)
}

func TestScheduledRefusesATimeInAnotherUnit(t *testing.T) {
	_, db, _ := newOutbox(t)
	for value, cause := range map[string]string{
		"unixepoch() + 60": "looks like Unix seconds", "strftime('%s', 'now')": "looks like Unix seconds", "(unixepoch() + 60) * 1.0": "looks like Unix seconds",
		"unixepoch() + 0.5": "deliver_after", "unixepoch() * 1000000": "deliver_after", "datetime('now')": "deliver_after",
	} {
		_, err := db.ExecContext(t.Context(), "INSERT OR IGNORE INTO outbox (topic, payload, deliver_after) VALUES ('t', '', "+value+")")
		require.ErrorContains(t, err, cause, value)
	}
	execute(t, db, "INSERT INTO outbox (topic, payload, deliver_after) VALUES ('t', '', unixepoch() * 1000), ('t', '', 0), ('t', '', 1000)")
}

func TestBoundedRowsThatEvadeTheGuardStallNothing(t *testing.T) {
	store, db, _ := newOutbox(t)
	execute(t, db, `DROP TRIGGER outbox_guard;
		INSERT INTO outbox (id, topic, payload, ordering_key, priority, deliver_after) VALUES
		(x'01', 't', '', NULL, 0, NULL), ('a', '', '', NULL, 0, NULL), ('b', 't', 1.5, NULL, 0, NULL),
		('c', 't', '', x'ff', 0, NULL), ('d', 't', '', NULL, 'high', NULL), ('e', 't', '', NULL, 0, '2026-01-01')`)
	require.NoError(t, commit(t.Context(), db, store, evtoutbox.Message{ID: "good", Topic: "t"}))
	batch := claim(t, store, evtoutbox.ClaimRequest{Limit: 10})
	require.Contains(t, idsIn(batch), "good")
	require.NoError(t, batch.Ack(t.Context(), batch.Messages()...))
	_, err := store.Count(t.Context())
	require.NoError(t, err)
}

func TestBoundedRowsThatCannotBeSentCanBeAbandoned(t *testing.T) {
	store, db, _ := newOutbox(t)
	execute(t, db, `DROP TRIGGER outbox_guard; INSERT INTO outbox (id, topic, payload, headers) VALUES
		('a', 't', '', 'not JSON'), ('b', 't', '', '[1]'), ('c', 't', '', '{"n":1}'),
		('d', 't', '', '{"n":"' || CAST(x'ff' AS TEXT) || '"}'),
		(CAST(x'ff' AS TEXT), 't', '', NULL), ('f', CAST(x'740074' AS TEXT), '', NULL)`)
	batch := claim(t, store, evtoutbox.ClaimRequest{Limit: 10})
	require.Len(t, batch.Messages(), 6)
	for _, msg := range batch.Messages() {
		if msg.Invalid == nil {
			msg.Invalid = msg.Validate()
		}
		require.ErrorIs(t, msg.Invalid, evtoutbox.ErrInvalidMessage, "%q", msg.ID)
		require.NoError(t, batch.Fail(t.Context(), evtoutbox.Failure{Message: msg, Abandon: evtoutbox.ReasonInvalid}))
	}
	counts, err := store.Count(t.Context())
	require.NoError(t, err)
	require.Equal(t, map[evtoutbox.Status]int{evtoutbox.StatusAbandoned: 6}, counts.ByStatus)

	admin, err := evtoutbox.NewAdmin(store, evtoutbox.AdminConfig{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	discarded, err := admin.Repair(t.Context(), evtoutbox.RepairRequest{Action: evtoutbox.ActionDiscard, All: true})
	require.NoError(t, err)
	require.Equal(t, 6, discarded)
}

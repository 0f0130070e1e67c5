package sqlite_test

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/evtoutbox/outboxtest"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

// openFormat1 returns an outbox that has had only the first migration.
func openFormat1(tb testing.TB) (*sqlite.Store, *sql.DB) {
	db := openNew(tb)
	scripts, err := sqlite.Migrations(sqlite.Config{})
	require.NoError(tb, err)
	execute(tb, db, scripts[0])
	store, err := sqlite.New(db, sqlite.Config{})
	require.NoError(tb, err)
	return store, db
}

// deliverAll returns the IDs that a relay sends.
func deliverAll(t *testing.T, store evtoutbox.Store) (ids []string) {
	var sent outboxtest.Transport
	relay, err := evtoutbox.NewRelay(store, &sent, evtoutbox.Config{Logger: quiet})
	require.NoError(t, err)
	for outcomes := (evtoutbox.Outcomes{Published: 1}); outcomes != (evtoutbox.Outcomes{}); {
		outcomes, err = relay.PublishOnce(t.Context())
		require.NoError(t, err)
	}
	for _, msg := range sent.Published() {
		ids = append(ids, msg.ID)
	}
	return ids
}

// Each is a column of the store's, with a value that no producer may give it.
var strayValues = [][2]string{
	{"state", "'pending'"}, {"state", "''"}, {"state", "CAST('new' AS BLOB)"}, {"state", "'waiting'"}, {"state", "'claimed'"},
	{"frees_key", "1"}, {"retry_at", "'soon'"}, {"created_at", "'infinity'"}, {"created_at", "9e999"}, {"created_at", "1700000000000000000"},
	{"started", "'many'"}, {"finished", "-5"}, {"failed", "0.5"}, {"replays", "x'00'"}, {"expires_at", "'never'"}, {"published_at", "1.5"},
}

func insertWith(id, column, value string) string {
	return fmt.Sprintf("INSERT OR IGNORE INTO outbox (id, topic, ordering_key, payload, %s) VALUES ('%s', 't', 'k', '', %s)", column, id, value)
}

func TestBoundedInsertsThatSetTheStoresColumnsAreRefused(t *testing.T) {
	t.Parallel()
	_, db, _ := newOutbox(t)
	fill(t, db, 3, "t", "'k'")
	execute(t, db, "DELETE FROM outbox WHERE seq = 1")
	for _, c := range append([][2]string{
		{"state", "'published'"}, {"state", "'abandoned'"}, {"state", "'ready'"}, {"state", "NULL"}, {"started", "4"}, {"cleared", "1"}, {"claim", "1"},
		{"seq", "0"}, {"seq", "-1"}, {"seq", "1"}, {"seq", "3"}, {"seq", "9223372036854775807"},
	}, strayValues...) {
		_, err := db.ExecContext(t.Context(), insertWith("a", c[0], c[1]))
		if assert.ErrorContains(t, err, "invalid message: ", c) {
			assert.ErrorContains(t, err, c[0], c)
		}
		execute(t, db, "DELETE FROM outbox WHERE id = 'a'")
	}
}

func TestOrderedRowsThatFormat1LetInAreMendedByTheMigration(t *testing.T) {
	t.Parallel()
	store, db := openFormat1(t)
	// They lie beyond what one step of a sweep reads.
	execute(t, db, `WITH RECURSIVE series (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < 2500)
		INSERT INTO outbox (topic, payload, state, published_at, expires_at) SELECT 't', '', 'published', 0, 9000000000000 FROM series`)
	var want []string
	for i, c := range strayValues {
		want = append(want, fmt.Sprint("stray-", i), fmt.Sprint("good-", i))
		execute(t, db, insertWith(want[2*i], c[0], c[1]))
		require.NoError(t, commit(t.Context(), db, store, evtoutbox.Message{ID: want[2*i+1], Topic: "t", Key: "k"}))
	}
	require.NoError(t, store.Migrate(t.Context()))
	require.Equal(t, want, idsIn(claim(t, store, evtoutbox.ClaimRequest{Limit: 100})))
}

func TestScheduledRowIsNotSentEarlyWhateverItsState(t *testing.T) {
	t.Parallel()
	store, db := openFormat1(t)
	for _, state := range []string{"ready", "pending", "parked", "shelved", "isolated"} {
		execute(t, db, "INSERT INTO outbox (topic, payload, state, deliver_after) VALUES ('t', '', ?, 9000000000000)", state)
	}
	require.NoError(t, store.Migrate(t.Context()))
	require.Empty(t, deliverAll(t, store))
}

func TestBoundedNoValueInAnyColumnStallsAnything(t *testing.T) {
	t.Parallel()
	for columns := range strings.FieldsSeq(`seq created_at state started finished started,finished failed cleared started,cleared replays frees_key claim retry_at
		reason published_at expires_at id topic ordering_key priority deliver_after last_error headers payload`) {
		t.Run(columns, func(t *testing.T) {
			db := openInMemory(t)
			store := migrated(t, db, sqlite.Config{})
			for _, value := range []string{"'text'", "x'ff00'", "CAST(x'ff' AS TEXT)", "-1", "0.5", "9e999", "-9223372036854775808", "NULL"} {
				execute(t, db, "DELETE FROM outbox; INSERT INTO outbox (id, topic, ordering_key, payload) VALUES ('odd', 't', 'k', ''), ('next', 't', 'k', ''), ('other', 't', NULL, '')")
				change := strings.ReplaceAll(columns, ",", " = "+value+", ") + " = " + value
				if _, err := db.ExecContext(t.Context(), "UPDATE outbox SET "+change+" WHERE id = 'odd'"); err != nil {
					continue // The column's own type refuses it.
				}
				page, err := store.List(t.Context(), evtoutbox.ListRequest{Limit: 10})
				require.NoError(t, err, change)
				require.Len(t, page.Records, 3, change)
				_, err = json.Marshal(page.Records)
				require.NoError(t, err, change)
				counts, err := store.Count(t.Context())
				require.NoError(t, err, change)
				require.GreaterOrEqual(t, counts.OldestUndelivered.Nanoseconds(), int64(0), change)
				require.NoError(t, claim(t, store, evtoutbox.ClaimRequest{Limit: 10}).Close(t.Context()), change)

				// Either all go, or the odd one is abandoned for all to see.
				sent := deliverAll(t, store)
				require.Contains(t, sent, "other", change)
				if len(sent) != 3 {
					require.Equal(t, 1, scalar[int](t, db, "SELECT count(*) FROM outbox WHERE state = 'abandoned'"), change)
				}
			}
		})
	}
}

func TestFaithfulHeadersThatJSONWouldAlterAreAbandoned(t *testing.T) {
	t.Parallel()
	store, db, _ := newOutbox(t)
	for id, headers := range map[string]string{
		"high": `{"a":"\ud800"}`, "low": `{"a":"x\uDC00"}`, "swapped": `{"a":"\ude42\ud83d"}`, "bytes": "{\"a\":\"\xff\"}",
		"fine": `{"a":"\ud83d\ude42 \ufffd \\ud800"}`,
	} {
		execute(t, db, "INSERT INTO outbox (id, topic, payload, headers) VALUES (?, 't', '', ?)", id, headers)
	}
	execute(t, db, `INSERT INTO outbox (id, topic, payload) VALUES ('twice', 't', ''), ('number', 't', '');
		UPDATE outbox SET headers = '{"a":"1","\u0061":"2"}' WHERE id = 'twice';
		UPDATE outbox SET payload = 1.10 WHERE id = 'number'`)
	require.Equal(t, []string{"fine"}, deliverAll(t, store))
	require.Equal(t, 6, scalar[int](t, db, "SELECT count(*) FROM outbox WHERE reason = 'invalid'"))
}

func TestOrderedAfterTheOutboxIsMoved(t *testing.T) {
	t.Parallel()
	copyRows := func(statement string) func(*testing.T, string, string) {
		return func(t *testing.T, from, to string) {
			db := open(t, to)
			migrated(t, db, sqlite.Config{})
			execute(t, db, "ATTACH ? AS old; "+statement+"; DETACH old", from)
		}
	}
	for name, move := range map[string]func(t *testing.T, from, to string){
		"VACUUM INTO": func(t *testing.T, from, to string) { execute(t, open(t, from), "VACUUM INTO ?", to) },
		"without the sequence": func(t *testing.T, from, to string) {
			execute(t, open(t, from), "VACUUM INTO ?", to)
			execute(t, open(t, to), "DELETE FROM sqlite_sequence")
		},
		"whole rows": copyRows("INSERT INTO outbox SELECT * FROM old.outbox ORDER BY seq"),
		"producers' columns": copyRows(`INSERT INTO outbox (id, topic, ordering_key, payload, created_at)
			SELECT id, topic, ordering_key, payload, created_at FROM old.outbox ORDER BY seq`),
		"dump": func(t *testing.T, from, to string) {
			shellOutput(t, to, shellOutput(t, from, ".dump outbox%"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			store, db, from := newOutbox(t)
			fill(t, db, 50, "t", "NULL")
			require.Len(t, deliverAll(t, store), 50)
			execute(t, db, "INSERT INTO outbox (id, topic, ordering_key, payload) VALUES ('claimed', 't', 'k', ''), ('first', 't', 'k', '')")
			claim(t, store, evtoutbox.ClaimRequest{Limit: 1})
			execute(t, db, "UPDATE outbox_claims SET lease_until = 0")

			to := newPath(t)
			move(t, from, to)
			db = open(t, to)
			store = migrated(t, db, sqlite.Config{})
			require.NoError(t, commit(t.Context(), db, store, evtoutbox.Message{ID: "second", Topic: "t", Key: "k"}))
			require.Equal(t, []string{"claimed", "first", "second"}, deliverAll(t, store))
		})
	}
}

func TestResilientCheckRefusesACopyWithoutIndexes(t *testing.T) {
	t.Parallel()
	store, db, _ := newOutbox(t)
	execute(t, db, "CREATE TABLE copy AS SELECT * FROM outbox; DROP TABLE outbox; ALTER TABLE copy RENAME TO outbox")
	err := store.Check(t.Context())
	require.ErrorIs(t, err, evtoutbox.ErrSetup)
	require.ErrorContains(t, err, "lacks the index")
}

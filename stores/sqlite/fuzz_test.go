package sqlite_test

import (
	"database/sql"
	"encoding/json"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

func openInMemory(tb testing.TB) *sql.DB {
	db := openDSN(tb, ":memory:")
	db.SetMaxOpenConns(1)
	return db
}

func FuzzTableName(f *testing.F) {
	for _, seed := range []string{"order", "Billing-EU", `a"; DROP TABLE users; --`, "?1 {claims}", "json_each", "evtoutbox_shelf", "evtoutbox_parked", "pragma_encoding", "evtoutbox", "SQLite_x", "é\x00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, table string) {
		db := openInMemory(t)
		store, err := sqlite.New(db, sqlite.Config{Table: table})
		if err != nil {
			require.ErrorIs(t, err, evtoutbox.ErrSetup)
			return
		}
		require.NoError(t, store.Migrate(t.Context()))
		require.NoError(t, commit(t.Context(), db, store, evtoutbox.Message{ID: "a", Topic: "t", Key: "k"}))
		batch := claim(t, store, evtoutbox.ClaimRequest{Limit: 10})
		require.Equal(t, []string{"a"}, idsIn(batch))
		require.NoError(t, batch.Ack(t.Context(), batch.Messages()...))
		_, err = store.RecoverStuck(t.Context())
		require.NoError(t, err)
	})
}

// The trigger that guards plain inserts states the limits a second time, in SQL.
func FuzzGuardAgreesWithValidate(f *testing.F) {
	f.Add("id", "t", "k", "Name", "value")
	f.Add("é", "a b", "", "a", `\u0000`)
	f.Add("id", "t", "k\u0085", "a", "b")
	f.Add("id", "t", "k", "OUTBOX-a", "b")
	f.Add("id", "t", "k", "a", "\\\x00")
	db := openInMemory(f)
	migrated(f, db, sqlite.Config{})
	f.Fuzz(func(t *testing.T, id, topic, key, name, value string) {
		for _, text := range []string{id, topic, key, name, value} {
			if !utf8.ValidString(text) {
				t.Skip("SQL cannot tell, so that is left to the relay")
			}
		}
		msg := evtoutbox.Message{ID: id, Topic: topic, Key: key, Headers: map[string]string{name: value}}
		headers, err := json.Marshal(msg.Headers)
		require.NoError(t, err)
		execute(t, db, "DELETE FROM outbox")
		_, err = db.ExecContext(t.Context(), "INSERT INTO outbox (id, topic, ordering_key, headers, payload) VALUES (?, ?, ?, ?, '')", id, topic, key, string(headers))
		assert.Equal(t, msg.Validate() == nil, err == nil, "Validate: %v; the guard: %v", msg.Validate(), err)
	})
}

package sqlite_test

import (
	"bytes"
	"database/sql"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

const secret = "Jane-Doe"

// holdsSecret reads in another process, since closing a file here would drop SQLite's locks.
func holdsSecret(t *testing.T, path string) bool {
	if _, err := exec.LookPath("cat"); err != nil {
		t.Skip("cat is not installed")
	}
	contents, err := exec.CommandContext(t.Context(), "cat", path, path+"-wal").Output()
	require.NoError(t, err)
	return bytes.Contains(contents, []byte(secret))
}

func personal(id string, repeats int) evtoutbox.Message {
	return evtoutbox.Message{ID: id, Topic: "t", Key: secret + id, Headers: map[string]string{"name": secret}, Payload: []byte(strings.Repeat(secret, repeats))}
}

// failAndErase first has the rows rewritten.
func failAndErase(t *testing.T, store evtoutbox.Store, path string) {
	batch := claim(t, store, claim10)
	var records []evtoutbox.Record
	for _, msg := range batch.Messages() {
		require.NoError(t, batch.Fail(t.Context(), evtoutbox.Failure{Message: msg, Error: "no such user: " + secret}))
		records = append(records, evtoutbox.Record{Message: evtoutbox.Message{ID: msg.ID}})
	}
	require.True(t, holdsSecret(t, path))
	erased, err := store.(evtoutbox.Eraser).Erase(t.Context(), records...)
	require.NoError(t, err)
	require.Len(t, erased, 2)
	assert.False(t, holdsSecret(t, path))
}

func TestErasedBytesLeaveTheFileAndTheLog(t *testing.T) {
	t.Parallel()
	small, large := personal("small", 3), personal("large", 5000)
	for name, openDB := range map[string]func(testing.TB, string) *sql.DB{
		"Open": open,
		"own pool": func(tb testing.TB, path string) *sql.DB {
			return openDSN(tb, path+"?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_pragma=secure_delete(OFF)")
		},
	} {
		t.Run(name, func(t *testing.T) {
			path := newPath(t)
			db := openDB(t, path)
			outbox := migrated(t, db, sqlite.Config{})
			require.NoError(t, commit(t.Context(), db, outbox, small, large))
			failAndErase(t, outbox, path)

			queue := subscribe(t, outbox, broker)
			require.NoError(t, commit(t.Context(), db, outbox, small, large))
			copyAll(t, outbox)
			failAndErase(t, queue, path)

			inbox := migratedInbox(t, db, sqlite.InboxConfig{})
			_, err := inbox.Receive(t.Context(), small, large)
			require.NoError(t, err)
			failAndErase(t, inbox, path)
		})
	}
}

func TestSecureDeleteIsPutBack(t *testing.T) {
	t.Parallel()
	for setting, want := range map[string]int{"OFF": 0, "ON": 1, "FAST": 2} {
		db := openDSN(t, newPath(t)+"?_pragma=secure_delete("+setting+")")
		db.SetMaxOpenConns(1)
		migrated(t, db, sqlite.Config{})
		assert.Equal(t, want, scalar[int](t, db, "PRAGMA secure_delete"), setting)
	}
}

func TestErasedWhileAReaderKeepsTheLog(t *testing.T) {
	t.Parallel()
	store, db, _ := newOutbox(t)
	require.NoError(t, commit(t.Context(), db, store, personal("m", 1)))
	reader, err := db.BeginTx(t.Context(), &sql.TxOptions{ReadOnly: true})
	require.NoError(t, err)
	defer reader.Rollback()
	require.NoError(t, reader.QueryRowContext(t.Context(), "SELECT count(*) FROM outbox").Scan(new(int)))

	erased, err := store.Erase(t.Context(), evtoutbox.Record{Message: evtoutbox.Message{ID: "m"}})
	require.NoError(t, err)
	assert.Len(t, erased, 1)
	assert.Zero(t, scalar[int](t, db, "SELECT count(*) FROM outbox"))
}

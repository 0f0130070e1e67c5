package sqlite

import (
	"context"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// registry has the records of an outbox's or an inbox's relays. A queue uses its outbox's.
type registry struct{ of *table }

var _ = []evtoutbox.RelayRegistry{(*Store)(nil), (*Inbox)(nil)}

const (
	saveRelaySQL = `
INSERT INTO {relays} (id, saved_at, record) VALUES (?1, {now}, ?2)
ON CONFLICT (id) DO UPDATE SET saved_at = excluded.saved_at, record = excluded.record`

	forgetRelaysSQL = "DELETE FROM {relays} WHERE saved_at < {now} - ?2 AND id <> ?1"

	listRelaysSQL = "SELECT record, {now} - CAST(saved_at AS INTEGER) FROM {relays} ORDER BY saved_at DESC LIMIT ?1"
)

// lacksRelays also refuses another program's table of that name.
func (db *session) lacksRelays() bool {
	if db.names.kind == storekit.KindQueue {
		return false
	}
	columns := values[string](db, "SELECT name FROM pragma_table_info(?1 || '_relays', 'main')", db.names.table)
	if len(columns) > 0 && !slices.Contains(columns, "saved_at") {
		db.refuse("the table %s exists but was not made by evtoutbox for its relays; rename it, and migrate again", db.names.quoted("_relays"))
	}
	return len(columns) == 0
}

// SaveRelay implements [evtoutbox.RelayRegistry]. It takes the write lock for a moment, and in
// WAL mode does not wait for the disk.
func (r registry) SaveRelay(ctx context.Context, id string, record []byte, keep time.Duration) error {
	save := transaction(ctx, func(db *session) {
		db.exec(saveRelaySQL, id, string(record))
		db.exec(forgetRelaysSQL, id, milliseconds(keep))
	})
	return during("save the relay's record", r.of.inTurn(ctx, r.of.awaitTurn, func(db *session) {
		db.expendable = true
		save(db)
	}))
}

// pinExpendable is for a commit that a power cut may undo, but that must not damage the file.
func (db *session) pinExpendable() {
	// Left to itself, the log of an idle file would grow to 1,000 pages of records.
	const maxLogPages = 100
	db.pin("main.synchronous", func(int) int { return synchronousNormal })
	db.pin("wal_autocheckpoint", func(pages int) int { return min(pages, maxLogPages) })
}

// Relays implements [evtoutbox.RelayRegistry].
func (r registry) Relays(ctx context.Context) (evtoutbox.StoredRelays, error) {
	return ask(ctx, r.of, "list the relays", func(db *session) (stored evtoutbox.StoredRelays) {
		var (
			record []byte
			age    int64
		)
		for range db.rows(listRelaysSQL, []any{evtoutbox.MaxPerRequest}, &record, &age) {
			stored.Relays = append(stored.Relays, evtoutbox.StoredRelay{Record: record, Age: time.Duration(age) * time.Millisecond})
		}
		stored.ReadOnly = whyReadOnly(db.file.path)
		return stored
	})
}

// whyReadOnly names only files that nobody may write. What this user or this mount may do says
// nothing about a relay's.
func whyReadOnly(path string) string {
	var files []string
	for _, file := range []string{path, path + "-wal", path + "-shm"} {
		if info, err := os.Stat(file); path != "" && err == nil && info.Mode().Perm()&0o222 == 0 {
			files = append(files, "'"+strings.ReplaceAll(file, "'", `'\''`)+"'")
		}
	}
	switch {
	case len(files) == 0:
		return ""
	case runtime.GOOS == "windows":
		return "the database file is read-only; clear that attribute, and start the relays again"
	}
	return "the database file is read-only; run `chmod u+w " + strings.Join(files, " ") + "`, and start the relays again"
}

package connect

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/sqlitefile"
	"github.com/evtoutbox/outbox/storekit"
	"github.com/evtoutbox/outbox/stores/sqlite"
)

func sqliteConfig(settings StoreSettings) sqlite.Config {
	return sqlite.Config{Table: settings.Table, Retention: settings.Retention, Enqueue: settings.enqueueConfig()}
}

func sqliteMigrations(settings StoreSettings) ([]string, error) {
	if settings.Inbox {
		return sqlite.InboxMigrations(sqlite.InboxConfig{Table: settings.Table})
	}
	return sqlite.Migrations(sqliteConfig(settings))
}

func (Connector) openSQLite(addr address, settings StoreSettings, access Access) (*Store, error) {
	path := strings.TrimPrefix(addr.opaque, "//")
	if path == "" || path == ":memory:" {
		return nil, Misuse("--store needs the path of a file, as in sqlite:app.db")
	}
	store := &Store{Name: "sqlite:" + evtoutbox.CleanErrorText(path)}
	_, err := os.Stat(path)
	missing := errors.Is(err, fs.ErrNotExist)
	switch {
	case missing && access != Create:
		return nil, &missingFileError{path: path}
	case missing && strings.Contains(path, "?"):
		return nil, Misuse("--store takes no settings after sqlite:PATH; leave out the ? and what follows")
	case missing:
		store.CreatedFile = path
	}
	if access == AsFound {
		store.SQLite, err = openAsFound(path)
	} else {
		store.SQLite, err = sqlite.Open(path)
	}
	if err != nil {
		return nil, err
	}
	store.Close = func() { _ = store.SQLite.Close() }
	outbox, err := sqlite.New(store.SQLite, sqliteConfig(settings))
	if err != nil {
		store.Close()
		return nil, err
	}
	store.Outbox = outbox
	store.asInbox = func() (Outbox, error) {
		return sqlite.NewInbox(store.SQLite, sqlite.InboxConfig{Table: settings.Table})
	}
	store.readFormat = func(ctx context.Context) (storekit.Format, error) {
		return sqliteFormat(ctx, store.SQLite, settings.Table)
	}
	store.transact = func(ctx context.Context, work func(context.Context, enqueueFunc) error) error {
		tx, err := store.SQLite.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback()
		if err := work(ctx, within[sqlite.SQLTx](outbox, tx)); err != nil {
			return err
		}
		return tx.Commit()
	}
	return store, nil
}

func sqliteFormat(ctx context.Context, db *sql.DB, table string) (format storekit.Format, err error) {
	const findSQL = `SELECT printf('"%w"', name) FROM sqlite_master WHERE name = (? || '_format') COLLATE NOCASE`
	var quoted string
	if err = db.QueryRowContext(ctx, findSQL, table).Scan(&quoted); errors.Is(err, sql.ErrNoRows) {
		return format, nil
	} else if err == nil {
		err = db.QueryRowContext(ctx, readFormatSQL+quoted).Scan(&format.Kind, &format.Version, &format.OldestCompatible)
	}
	return format, err
}

// openAsFound leaves the journal mode alone. Without WAL, only EXTRA makes a commit durable.
func openAsFound(path string) (*sql.DB, error) {
	uri, err := sqlitefile.URI(path, url.Values{
		"mode": {"rw"}, "_txlock": {"immediate"},
		"_pragma": {"busy_timeout(10000)", "synchronous(EXTRA)", "fullfsync(ON)"},
	})
	if err != nil {
		return nil, err
	}
	return sql.Open("sqlite", uri)
}

// missingFileError is both an [evtoutbox.ErrSetup] and an [fs.ErrNotExist].
type missingFileError struct{ path string }

func (e *missingFileError) Error() string {
	return fmt.Sprintf("the SQLite file %q does not exist; check the path, or create it with `evtoutbox migrate`", e.path)
}

func (*missingFileError) Unwrap() []error { return []error{evtoutbox.ErrSetup, fs.ErrNotExist} }

package connect

import (
	"cmp"
	"context"
	"database/sql"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// StoreForms lists the URLs of stores, for help and error texts.
const StoreForms = "postgres://HOST/DATABASE, mongodb://HOST/DATABASE or sqlite:PATH"

// StoreSettings say where an outbox is.
type StoreSettings struct {
	URL       Secret
	Table     string
	Retention time.Duration

	// Inbox asks for an inbox in place of an outbox.
	Inbox bool

	// MaxMessageBytes limits what is enqueued.
	MaxMessageBytes int

	// These are for PostgreSQL.
	Schema   string
	WakeURL  Secret
	NoNotify bool
}

// table is by default named after its kind.
func (s StoreSettings) table() string {
	if s.Inbox {
		return cmp.Or(s.Table, storekit.KindInbox)
	}
	return cmp.Or(s.Table, storekit.KindOutbox)
}

func (s StoreSettings) enqueueConfig() evtoutbox.EnqueueConfig {
	return evtoutbox.EnqueueConfig{MaxMessageBytes: s.MaxMessageBytes}
}

// Access says what opening a store may do to a SQLite file.
type Access int

// The kinds of access.
const (
	AsFound Access = iota // The file must exist, and keeps its journal mode.
	Tune                  // The file must exist, and is put in WAL mode.
	Create                // As Tune, but a missing file is created.
)

// Outbox is what each of the bundled outboxes and inboxes can do.
type Outbox interface {
	evtoutbox.Store
	evtoutbox.Checker
	evtoutbox.Counter
	Migrate(ctx context.Context) error
}

// Store is an outbox and the client beneath it.
type Store struct {
	Outbox Outbox

	// Name says where the database is, with no secret.
	Name  string
	Table string

	// One of these is set.
	Postgres *pgxpool.Pool
	MongoDB  *mongo.Database
	SQLite   *sql.DB

	// CreatedFile is the path of a SQLite file that was not there before.
	CreatedFile string

	// Close closes the client.
	Close func()

	knownVersion int
	transact     transactFunc
	asInbox      func() (Outbox, error)

	// readFormat returns the zero value if there is no record.
	readFormat func(context.Context) (storekit.Format, error)
}

// storeKind is how to deal with one database.
type storeKind struct {
	open       func(Connector, address, StoreSettings, Access) (*Store, error)
	migrations func(StoreSettings) ([]string, error)
	isPostgres bool
}

func storeKinds() map[string]storeKind {
	postgres := storeKind{open: Connector.openPostgres, migrations: postgresMigrations, isPostgres: true}
	mongodb := storeKind{open: Connector.openMongoDB, migrations: mongodbMigrations}
	return map[string]storeKind{
		"postgres": postgres, "postgresql": postgres,
		"mongodb": mongodb, "mongodb+srv": mongodb,
		"sqlite": {open: Connector.openSQLite, migrations: sqliteMigrations},
	}
}

// OpenStore returns the store, whose server need not be up. An error that is
// neither an [ErrMisuse] nor an [evtoutbox.ErrSetup] may pass with time.
func (c Connector) OpenStore(settings StoreSettings, access Access) (*Store, error) {
	kind, addr, err := c.storeKind(settings)
	if err != nil {
		return nil, err
	}
	settings.Table = settings.table()
	store, err := kind.open(c, addr, settings, access)
	if err != nil {
		return nil, err
	}
	if store.Postgres != nil {
		// The password may have come from a variable or a file that only pgx reads.
		if login := store.Postgres.Config().ConnConfig; login.Password != login.User && login.Password != login.Database {
			c.Secrets.Add(login.Password)
		}
	}
	scripts, err := kind.migrations(settings) // One for each version of the format.
	store.Table, store.knownVersion = settings.Table, len(scripts)
	if err == nil && settings.Inbox {
		err = store.useInbox()
	}
	if err != nil {
		store.Close()
		return nil, err
	}
	return store, nil
}

// Migrations returns the scripts that set the store up. It connects to nothing.
func (c Connector) Migrations(settings StoreSettings) ([]string, error) {
	kind, _, err := c.storeKind(settings)
	if err != nil {
		return nil, err
	}
	return kind.migrations(settings)
}

func (c Connector) storeKind(settings StoreSettings) (storeKind, address, error) {
	kinds := storeKinds()
	addr, err := c.address("--store", settings.URL, slices.Collect(maps.Keys(kinds)), StoreForms)
	kind := kinds[addr.scheme]
	switch {
	case err != nil:
	case !kind.isPostgres && settings.Schema != "":
		err = Misuse("--schema is only for PostgreSQL; leave it out")
	case !kind.isPostgres && settings.WakeURL.IsSet():
		err = Misuse("--wake-url is only for PostgreSQL; leave it out")
	default:
		// This checks the names before anything is opened or created.
		if _, err = kind.migrations(settings); err != nil {
			err = Misuse("%s: %v", nameFlag(err), err)
		}
	}
	return kind, addr, err
}

// nameFlag returns the flag behind a store's complaint about its configuration.
func nameFlag(err error) string {
	if strings.Contains(err.Error(), ": Schema ") {
		return "--schema"
	}
	return "--table"
}

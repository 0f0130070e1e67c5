package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/spelling"
	"github.com/evtoutbox/outbox/storekit"
)

// StoreSettings say where an outbox is.
type StoreSettings struct {
	Address

	Table     string
	Retention time.Duration
	NoNotify  bool

	// Inbox asks for an inbox in place of an outbox.
	Inbox bool

	// EitherKind has a pattern find inboxes as well as outboxes.
	EitherKind bool

	// MaxMessageBytes limits what is enqueued.
	MaxMessageBytes int

	tenant *driverkit.Tenant
}

// Key is the same for settings that open the same store in the same way. It holds their secrets.
func (s StoreSettings) Key() string {
	tenant := cmp.Or(s.tenant, new(driverkit.Tenant))
	return fmt.Sprintf("%s %q %q %q %v %v %v", s.key(), s.Table, tenant.URL, tenant.Flags, s.Retention, s.NoNotify, s.Inbox)
}

// table is by default named after its kind.
func (s StoreSettings) table() string {
	if s.Inbox {
		return cmp.Or(s.Table, storekit.KindInbox)
	}
	return cmp.Or(s.Table, storekit.KindOutbox)
}

func (s StoreSettings) blame(driver driverkit.Driver, err error) error {
	fields := fieldsOf(driver, "store")
	fields["Table"], fields["Collection"], fields["Retention"] = "table", "table", "retention"
	return s.Origin.Blame(err, fields)
}

// Access says what opening a store may do to a database that is a file.
type Access int

// The kinds of access.
const (
	AsFound Access = iota // The file must exist, and keeps its settings.
	Tune                  // The file must exist, and is given the settings that suit a relay.
	Create                // As Tune, but a missing file is created.
)

// Store is an outbox or inbox, and the client beneath it.
type Store struct {
	Outbox evtoutbox.Store

	// Name says where the database is, with no secret.
	Name  string
	Table string

	Driver driverkit.Driver

	// Opened is what the driver returned.
	Opened *driverkit.Store

	// CreatedFile is the path of a database that was not there before.
	CreatedFile string

	// Close closes the client.
	Close func()

	// Forget keeps a client that has failed for good from the stores that are opened later.
	Forget func()

	origin Origin
}

// StoreRequest finds the store's driver and checks the settings. It opens nothing.
func (c Connector) StoreRequest(settings StoreSettings) (driverkit.Driver, driverkit.StoreRequest, error) {
	driver, req, err := c.readStore(settings)
	switch {
	case err != nil:
	case hasPattern(driver, req):
		err = settings.Origin.Misuse("the * stands for many outboxes, and this works on one; name it in place of the pattern, or as --outbox NAME:TENANT")
	case driver.Migrations != nil:
		_, err = driver.Migrations(req)
	}
	return driver, req, settings.blame(driver, err)
}

func (c Connector) readStore(settings StoreSettings) (driverkit.Driver, driverkit.StoreRequest, error) {
	driver, common, err := c.request(c.Stores, "store", settings.Address)
	req := driverkit.StoreRequest{
		Request: common, Table: settings.table(), Inbox: settings.Inbox, Retention: settings.Retention, NoNotify: settings.NoNotify,
		Enqueue: evtoutbox.EnqueueConfig{MaxMessageBytes: settings.MaxMessageBytes},
	}
	if err == nil {
		req.Flags, err = c.readOptions(driver, settings.Address, req.Flags)
	}
	if err == nil {
		err = settings.applyTenant(driver, &req)
	}
	return driver, req, settings.blame(driver, err)
}

// ForPrinting returns settings for [Connector.Migrations] in which the URL may be only the kind of
// database, as in "postgres". In a build with one store, it may be left out.
func (c Connector) ForPrinting(settings StoreSettings) (StoreSettings, error) {
	kind := strings.ToLower(strings.TrimRight(Trim(settings.URL.Value), ":/"))
	if !settings.URL.IsSet() && len(c.Stores) == 1 {
		kind = c.Stores[0].Schemes[0]
	}
	if _, known := c.Stores.withScheme(kind); known && settings.URL.File == "" {
		settings.URL.Value, settings.kindOnly = kind, true
	} else if settings.URL.File == "" && !strings.ContainsAny(kind, ":=@/") {
		kinds := c.Stores.list("or", func(d driverkit.Driver) string { return d.Schemes[0] })
		return settings, settings.Origin.Misuse("%s must say which database the SQL is for; give %s, or a URL%s", Flag("store"), kinds, spelling.Hint(kind, c.Stores.schemes()))
	}
	return settings, nil
}

// Migrations returns the scripts that set the store up. It connects to nothing.
func (c Connector) Migrations(settings StoreSettings) ([]string, error) {
	driver, req, err := c.StoreRequest(settings)
	switch {
	case err != nil:
		return nil, err
	case driver.Migrations == nil:
		return nil, lacks(driver, "Migrations", "print its migrations")
	}
	return driver.Migrations(req)
}

// OpenStore returns the store, whose server need not be up. An error that is
// neither an [ErrMisuse] nor an [evtoutbox.ErrSetup] may pass with time.
func (c Connector) OpenStore(settings StoreSettings, access Access) (*Store, error) {
	driver, req, err := c.StoreRequest(settings)
	if err != nil {
		return nil, err
	}
	req.AsFound = access == AsFound
	store := &Store{Name: req.URL.Database(), Table: req.Table, Driver: driver, origin: settings.Origin}
	store.Forget = c.share(driver, &req)
	isFile := driver.Syntax == driverkit.FilePath
	if isFile {
		if err := store.findFile(req.URL, access); err != nil {
			return nil, err
		}
	}
	if store.Opened, err = driver.OpenStore(req); err != nil {
		return nil, settings.blame(driver, err)
	}
	if store.Opened == nil || store.Opened.Store == nil {
		return nil, openedNothing(driver, "store")
	}
	store.Outbox, store.Close = store.Opened.Store, closeSoon(store.Opened.Close)
	if isFile && store.Opened.Close != nil {
		store.Close = store.Opened.Close // A file has no server to go silent, and its last writes may be slow.
	}
	return store, nil
}

func (s *Store) findFile(address driverkit.URL, access Access) error {
	path := address.Path
	if path == "" || path == ":memory:" {
		return s.origin.Misuse("%s needs the path of a file, as in %s:app.db", Flag("store"), address.Scheme)
	}
	s.Name = address.Scheme + ":" + evtoutbox.CleanErrorText(path)
	switch _, err := os.Stat(path); {
	case !errors.Is(err, fs.ErrNotExist):
	case access != Create:
		return &missingFileError{database: s.Driver.Name, path: path}
	case strings.Contains(path, "?"):
		return s.origin.Misuse("%s takes no settings after %s; leave out the ? and what follows", Flag("store"), s.Driver.Form)
	default:
		s.CreatedFile = path
	}
	return nil
}

// missingFileError is both an [evtoutbox.ErrSetup] and an [fs.ErrNotExist].
type missingFileError struct{ database, path string }

func (e *missingFileError) Error() string {
	return fmt.Sprintf("the %s file %q does not exist; check the path, or create it with `evtoutbox migrate`", e.database, e.path)
}

func (*missingFileError) Unwrap() []error { return []error{evtoutbox.ErrSetup, fs.ErrNotExist} }

// Migrate sets up the table, or brings it up to date.
func (s *Store) Migrate(ctx context.Context) error {
	migrator, ok := evtoutbox.As[driverkit.Migrator](s.Outbox)
	if !ok {
		return evtoutbox.BadSetup(errors.ErrUnsupported, "a store of %s has no method Migrate, so set up its table in some other way", s.Driver.Name)
	}
	return migrator.Migrate(ctx)
}

// Check is the store's own, or for one that has none, [Store.Ping].
func (s *Store) Check(ctx context.Context) error {
	if checker, ok := evtoutbox.As[evtoutbox.Checker](s.Outbox); ok {
		return checker.Check(ctx)
	}
	return s.Ping(ctx)
}

// Ping makes the lightest call that every store has.
func (s *Store) Ping(ctx context.Context) error {
	_, err := s.Outbox.Lookup(ctx, "evtoutbox-ping")
	return err
}

// Drop removes the tables whose names begin with the prefix.
func (s *Store) Drop(ctx context.Context, prefix string) error {
	if s.Opened.Drop == nil {
		return lacks(s.Driver, "Drop", "remove scratch tables")
	}
	return s.Opened.Drop(ctx, prefix)
}

// Transact is the driver's [driverkit.Transact].
func (s *Store) Transact(ctx context.Context, work func(driverkit.Enqueue) error) error {
	if s.Opened.Transact == nil {
		return lacks(s.Driver, "Transact", "enqueue")
	}
	return s.Opened.Transact(ctx, work)
}

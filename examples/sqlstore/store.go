// Package sqlstore is the worked store of docs/writing-a-store.md: an outbox and an inbox
// on database/sql, in PostgreSQL's dialect. It is a module of its own, to be copied.
package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	_ "embed"
	"regexp"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Store is an outbox.
type Store struct {
	*storekit.PlainOutbox[*sql.Tx]
	setup
}

// New returns the outbox in that table.
func New(db *sql.DB, table string, cfg storekit.Config) (*Store, error) {
	d := database{db: db, table: table, kind: storekit.KindOutbox}
	outbox, err := storekit.NewOutbox(d, cfg)
	if err := cmp.Or(err, checkName(table)); err != nil {
		return nil, err
	}
	return &Store{outbox, setup{d}}, nil
}

// Inbox is an inbox.
type Inbox struct {
	*storekit.PlainInbox[*sql.Tx]
	setup
}

// NewInbox returns the inbox in that table.
func NewInbox(db *sql.DB, table string, cfg storekit.Config) (*Inbox, error) {
	d := database{db: db, table: table, kind: storekit.KindInbox}
	inbox, err := storekit.NewInbox(d, cfg)
	if err := cmp.Or(err, checkName(table)); err != nil {
		return nil, err
	}
	return &Inbox{inbox, setup{d}}, nil
}

// MaxConcurrency leaves half of a bounded pool to the relay and the receivers.
func (in *Inbox) MaxConcurrency() int {
	if pool := in.d.db.Stats().MaxOpenConnections; pool > 0 {
		return max(1, pool/2)
	}
	return 8
}

// A name goes into statements as it is, so it must need no quoting.
var plainName = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,49}$`)

func checkName(table string) error {
	if !plainName.MatchString(table) {
		return evtoutbox.BadSetting("Table", "is %.64q; use up to 50 of a-z, 0-9 and _, with no digit first", table)
	}
	return nil
}

//go:embed schema.sql
var schema string

// setup makes and checks the tables.
type setup struct{ d database }

// Migrate makes the tables if they are missing.
func (s setup) Migrate(ctx context.Context) error {
	format, err := s.Format(ctx)
	if err != nil || format.Version > 0 {
		return cmp.Or(err, format.CheckMigratable(s.d.table, s.d.kind, s.LatestFormat()))
	}
	_, err = s.d.db.ExecContext(ctx, s.d.sql(strings.ReplaceAll(schema, "{kind}", s.d.kind)))
	return err
}

// Format implements [storekit.Formatted].
func (s setup) Format(ctx context.Context) (f storekit.Format, err error) {
	var exists bool
	if err = s.d.db.QueryRowContext(ctx, s.d.sql("SELECT to_regclass('{table}_format') IS NOT NULL")).Scan(&exists); exists {
		err = s.d.db.QueryRowContext(ctx, s.d.sql("TABLE {table}_format")).Scan(&f.Kind, &f.Version, &f.OldestCompatible)
	}
	return f, err
}

// LatestFormat implements [storekit.Formatted].
func (setup) LatestFormat() int { return 1 }

// Check implements [evtoutbox.Checker].
func (s setup) Check(ctx context.Context) error {
	format, err := s.Format(ctx)
	if err != nil {
		return err
	}
	return format.CheckUsable(s.d.table, s.d.kind, s.LatestFormat())
}

package storekit

import (
	"context"
	"fmt"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// The kinds of table or collection.
const (
	KindOutbox = "outbox"
	KindInbox  = "inbox"
	KindQueue  = "queue" // A subscription's.
)

// Format is what every table or collection records about itself.
type Format struct {
	Kind string

	// Version counts the migrations that have been applied. Zero means none.
	Version int

	// OldestCompatible is the lowest version whose code can still use it.
	OldestCompatible int
}

// Formatted is a store that reports the format of its table.
type Formatted interface {
	// Format only reads, and needs none of a relay's privileges. It returns what the table
	// records, of whichever kind, or the zero value if the table has not been set up.
	Format(ctx context.Context) (Format, error)

	// LatestFormat is the version that the store's Migrate brings a table to.
	LatestFormat() int
}

// CheckMigratable refuses a table of the wrong kind, and a format whose OldestCompatible is above
// known, the newest version that the caller knows. It accepts any other newer format, so rolling
// upgrades and rollbacks work. The table's name is for the error text.
func (f Format) CheckMigratable(name, kind string, known int) error {
	switch {
	case f.Version == 0:
		return nil
	case f.Kind != kind:
		return fmt.Errorf("%w: %s is of kind %q, not %q; use another name", evtoutbox.ErrSetup, name, f.Kind, kind)
	case f.OldestCompatible > known:
		return fmt.Errorf("%w: %s has format %d, which needs a release that knows format %d, and this one knows only %d; upgrade evtoutbox",
			evtoutbox.ErrSetup, name, f.Version, f.OldestCompatible, known)
	}
	return nil
}

// CheckUsable is CheckMigratable for a relay, which also needs the migrations
// to have been run.
func (f Format) CheckUsable(name, kind string, known int) error {
	if f.Version == 0 {
		return fmt.Errorf("%w: %s has not been set up; %s", evtoutbox.ErrSetup, name, MigrateRemedy(kind))
	}
	if f.Kind == kind && f.Version < known {
		return fmt.Errorf("%w: %s has format %d, and this release delivers from format %d; %s, which is safe while the earlier release runs",
			evtoutbox.ErrSetup, name, f.Version, known, MigrateRemedy(kind))
	}
	return f.CheckMigratable(name, kind, known)
}

// MigrateRemedy says how to set up a table of this kind. An inbox needs the flag --inbox, or the
// command would make an outbox under its name.
func MigrateRemedy(kind string) string {
	switch kind {
	case KindInbox:
		return "run `evtoutbox migrate --inbox` or call Migrate"
	case KindQueue: // Without the file, the command would pass over a subscription that has been removed.
		return "run `evtoutbox migrate --config FILE` or call Subscribe"
	}
	return "run `evtoutbox migrate` or call Migrate"
}

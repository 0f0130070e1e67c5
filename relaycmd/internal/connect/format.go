package connect

import (
	"context"
	"errors"
	"fmt"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// ErrNotMigrated marks a name under which the database has no outbox or inbox.
var ErrNotMigrated = errors.New("there is no outbox or inbox")

var errNoFormat = errors.New("the store does not report its format")

func (s *Store) readFormat(ctx context.Context) (storekit.Format, error) {
	if formatted, ok := evtoutbox.As[storekit.Formatted](s.Outbox); ok {
		return formatted.Format(ctx)
	}
	return storekit.Format{}, errNoFormat
}

// latestFormat is for a store whose format has been read.
func (s *Store) latestFormat() int {
	formatted, _ := evtoutbox.As[storekit.Formatted](s.Outbox)
	return formatted.LatestFormat()
}

// IsInbox reports what the table records as its kind. It refuses a table that is
// missing, or whose format is too new for this release.
//
// Unlike a store's Check, it only reads, and needs none of a relay's privileges.
func (s *Store) IsInbox(ctx context.Context) (bool, error) {
	format, err := s.readFormat(ctx)
	if errors.Is(err, errNoFormat) {
		return false, s.Check(ctx)
	} else if err != nil {
		// The store can tell a mistake from an outage, and knows the remedy.
		if explained := s.Check(ctx); errors.Is(explained, evtoutbox.ErrSetup) {
			return false, explained
		}
		return false, fmt.Errorf("read the format of %q in %s: %w", s.Table, s.Name, err)
	}
	return s.judge(format)
}

func (s *Store) judge(format storekit.Format) (isInbox bool, _ error) {
	if format.Version == 0 {
		return false, fmt.Errorf("%w: %w named %q in %s; check %s, or run `evtoutbox migrate`", evtoutbox.ErrSetup, ErrNotMigrated, s.Table, s.Name, s.origin.Name("table"))
	}
	return format.Kind == storekit.KindInbox, format.CheckMigratable(fmt.Sprintf("%q", s.Table), format.Kind, s.latestFormat())
}

// IsOutdated reports whether it is an outbox that migrate would bring up to date.
func (s *Store) IsOutdated(ctx context.Context) bool {
	format, err := s.readFormat(ctx)
	return err == nil && format.Kind == storekit.KindOutbox && format.Version < s.latestFormat()
}

// OpenExisting returns the outbox or inbox that has the settings' name, whichever it
// is, and leaves a file as it was found.
func (c Connector) OpenExisting(ctx context.Context, settings StoreSettings) (*Store, error) {
	store, err := c.OpenStore(settings, AsFound)
	if err != nil {
		return nil, err
	}
	isInbox, err := store.IsInbox(ctx)
	if err == nil && isInbox {
		store.Close()
		settings.Table, settings.Inbox = store.Table, true
		return c.OpenStore(settings, AsFound)
	}
	if errors.Is(err, ErrNotMigrated) {
		err = fmt.Errorf("%w (an inbox is named %q by default, and is made by `evtoutbox migrate --inbox`)", err, storekit.KindInbox)
	}
	if err != nil {
		store.Close()
		return nil, err
	}
	return store, nil
}

// CheckOutbox is the store's Check, with the remedy for a table that is an inbox.
func (s *Store) CheckOutbox(ctx context.Context) error {
	err := s.Check(ctx)
	if errors.Is(err, evtoutbox.ErrSetup) {
		if format, _ := s.readFormat(ctx); format.Kind == storekit.KindInbox {
			return fmt.Errorf("%w: %q is an inbox, which only its own service's handlers may drain; give an outbox's name as %s", evtoutbox.ErrSetup, s.Table, s.origin.Name("table"))
		}
	}
	return err
}

// CheckForProducer refuses a table that is missing or an inbox. A producer's role need
// not be able to read the format, so any other trouble is left for the insert to find.
func (s *Store) CheckForProducer(ctx context.Context) error {
	format, err := s.readFormat(ctx)
	if err != nil {
		return nil
	}
	if isInbox, err := s.judge(format); err != nil || !isInbox {
		return err
	}
	return fmt.Errorf("%w: %q is an inbox, which only its receivers fill; give an outbox's name as %s", evtoutbox.ErrSetup, s.Table, s.origin.Name("table"))
}

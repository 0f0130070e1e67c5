package sqlite

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
	"github.com/evtoutbox/outbox/stores/sqlite/internal/sqlitefile"
)

// listenInterval is the longest that a commit goes unnoticed.
const listenInterval = 25 * time.Millisecond

// The last seq given out rises with each insert and with nothing else, so a
// relay's own writes do not wake it. PRAGMA data_version would, and it needs a
// connection to itself. Loading a dump can leave the table two counters. The count of
// repairs is added, which only rises too.
const lastSeqSQL = "SELECT coalesce(sum(seq), 0) + " + repairsSQL + " FROM main.sqlite_sequence WHERE name = ?1 COLLATE NOCASE"

// Listen implements [evtoutbox.Listener]. SQLite cannot signal another process,
// so this reads one counter 40 times a second. It takes no write lock, and holds
// no connection in between.
func (s *table) Listen(ctx context.Context, wake func()) error {
	for seen := int64(-1); ; {
		var last int64
		err := s.read(ctx, func(db *session) error { return db.query(lastSeqSQL, []any{s.names.table}, []any{&last}, nil) })
		switch {
		case errors.Is(err, sqlitefile.ErrUnsettled):
			// Claims report this. Looking on means that the old log is out of the way
			// soon after a new file arrives.
			last, err = seen, nil
		case errors.Is(err, evtoutbox.ErrClientUnusable):
			wake() // A claim then stops the relay.
		}
		if err == nil {
			if last != seen {
				seen = last
				wake()
			}
			storekit.Sleep(ctx, listenInterval)
			err = ctx.Err()
		}
		if err != nil {
			return fmt.Errorf("listen: %w", err)
		}
	}
}

package sqlite

import (
	"context"
	"errors"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
	"github.com/evtoutbox/outbox/stores/sqlite/internal/sqlitefile"
)

// Listen looks again after the shortest interval when it has seen a change, and doubles
// that up to the longest while it sees none.
const shortestListenInterval, longestListenInterval = 5 * time.Millisecond, 25 * time.Millisecond

// The last seq given out rises with each insert and with nothing else, so a
// relay's own writes do not wake it. PRAGMA data_version would, and it needs a
// connection to itself. Loading a dump can leave the table two counters. The count of
// repairs is added, which only rises too.
const lastSeqSQL = "SELECT coalesce(sum(seq), 0) + " + repairsSQL + " FROM main.sqlite_sequence WHERE name = ?1 COLLATE NOCASE"

// Listen implements [evtoutbox.Listener]. SQLite cannot signal another process,
// so this reads one counter 40 times a second, and up to 200 while messages arrive.
// It takes no write lock, and holds no connection in between.
func (s *table) Listen(ctx context.Context, wake func()) error {
	for seen, interval := int64(-1), longestListenInterval; ; interval = min(2*interval, longestListenInterval) {
		var last int64
		switch err := s.read(ctx, func(db *session) { db.scan(lastSeqSQL, []any{s.names.table}, &last) }); {
		case errors.Is(err, sqlitefile.ErrUnsettled):
			// Claims report this. Looking on means that the old log is out of the way
			// soon after a new file arrives.
		case err != nil:
			if errors.Is(err, evtoutbox.ErrClientUnusable) {
				wake() // A claim then stops the relay.
			}
			return during("listen", err)
		case last != seen:
			seen, interval = last, shortestListenInterval
			wake()
		}
		if !storekit.Sleep(ctx, interval) {
			return during("listen", ctx.Err())
		}
	}
}

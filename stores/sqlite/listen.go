package sqlite

import (
	"context"
	"fmt"
	"time"

	"github.com/evtoutbox/outbox/internal/sleep"
)

// listenInterval is the longest that a commit goes unnoticed.
const listenInterval = 25 * time.Millisecond

// The last seq given out rises with each insert and with nothing else, so a
// relay's own writes do not wake it. PRAGMA data_version would, and it needs a
// connection to itself.
const lastSeqSQL = "SELECT seq FROM sqlite_sequence WHERE name = ?1 COLLATE NOCASE"

// Listen implements [evtoutbox.Listener]. SQLite cannot signal another process,
// so this reads one counter 40 times a second. It takes no write lock, and holds
// no connection in between.
func (s *table) Listen(ctx context.Context, wake func()) error {
	for seen := int64(-1); ; {
		var last int64
		err := s.read(ctx, func(db *session) error { return db.query(lastSeqSQL, []any{s.names.table}, []any{&last}, nil) })
		if err == nil {
			if last != seen {
				seen = last
				wake()
			}
			sleep.For(ctx, listenInterval)
			err = ctx.Err()
		}
		if err != nil {
			return fmt.Errorf("listen: %w", err)
		}
	}
}

package sqlite

import (
	"context"
	"database/sql"
	"time"
)

// idleSQL returns the milliseconds until there may be work, or null. Telling whether what was
// set aside can go takes a search, so it counts as work. So does a message that has lost its claim.
const idleSQL = `
SELECT min(CAST(at AS INTEGER)) - {now} FROM (
    SELECT 0 AS at
    WHERE EXISTS (SELECT 1 FROM {outbox} INDEXED BY {ready index} WHERE {is ready})
       OR EXISTS (SELECT 1 FROM {outbox} INDEXED BY {parked index} WHERE state = 'parked')
       OR EXISTS (SELECT 1 FROM {outbox} INDEXED BY {shelved index} WHERE state = 'shelved')
       OR EXISTS (SELECT 1 FROM {outbox} INDEXED BY {isolated index} WHERE state = 'isolated')
       OR EXISTS (` + findOrphansSQL + `)
    UNION ALL SELECT min(coalesce(retry_at, deliver_after)) FROM {outbox} INDEXED BY {timed index} WHERE {is timed}
    UNION ALL SELECT min(expires_at) FROM {outbox} INDEXED BY {expiry index} WHERE state = 'published'
    UNION ALL SELECT min(lease_until) FROM {claims}
)`

// IdleFor implements [evtoutbox.Idler].
func (s *table) IdleFor(ctx context.Context, limit time.Duration) (time.Duration, error) {
	return ask(ctx, s, "look for work", func(db *session) time.Duration {
		var wait sql.NullFloat64 // An integer that overflows becomes one.
		switch db.scan(idleSQL, nil, &wait); {
		case s.inDoubt.Load() != nil || limit < 0:
			return 0
		case !wait.Valid || wait.Float64 > float64(limit.Milliseconds()):
			return limit
		}
		return time.Duration(max(wait.Float64-1, 0)) * time.Millisecond // The clock was rounded.
	})
}

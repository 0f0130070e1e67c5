package sqlite

import "context"

const (
	purgeableSQL = "SELECT seq FROM {outbox} INDEXED BY {expiry index} WHERE state = 'published' AND expires_at <= {now} ORDER BY expires_at LIMIT ?1"

	// The message may have been replayed since it was read.
	purgeSQL = "DELETE FROM {outbox} WHERE seq = ?1 AND state = 'published' AND expires_at <= {now}"
)

// Purge implements [evtoutbox.Store].
func (s *table) Purge(ctx context.Context, limit int) (purged int, _ error) {
	expired, err := ask(ctx, s, "purge", func(db *session) []int64 { return values[int64](db, purgeableSQL, max(limit, 0)) })
	if len(expired) == 0 {
		return 0, err
	}
	if err := s.write(ctx, func(db *session) { purged = execEach(db, purgeSQL, expired) }); err != nil {
		return 0, during("purge", err)
	}
	return purged, nil
}

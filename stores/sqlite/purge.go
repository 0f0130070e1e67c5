package sqlite

import (
	"context"
	"fmt"
)

const (
	purgeableSQL = "SELECT seq FROM {outbox} INDEXED BY {expiry index} WHERE state = 'published' AND expires_at <= {now} ORDER BY expires_at LIMIT ?1"

	// The message may have been replayed since it was read.
	purgeSQL = "DELETE FROM {outbox} WHERE seq = ?1 AND state = 'published' AND expires_at <= {now}"
)

// Purge implements [evtoutbox.Store].
func (s *table) Purge(ctx context.Context, limit int) (int, error) {
	var (
		expired []int64
		purged  int
	)
	err := s.read(ctx, func(db *session) (err error) {
		expired, err = values[int64](db, purgeableSQL, max(limit, 0))
		return err
	})
	if err == nil && len(expired) > 0 {
		err = s.write(ctx, func(db *session) error {
			for _, seq := range expired {
				count, err := db.exec(purgeSQL, seq)
				if err != nil {
					return err
				}
				purged += count
			}
			return nil
		})
	}
	if err != nil {
		return 0, fmt.Errorf("purge: %w", err)
	}
	return purged, nil
}

package sqlite

import (
	"context"
	"fmt"
	"slices"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	// isListedSQL: ?1 is the message's ID, and ?2 its time of writing as unixMilli reads it, or null.
	isListedSQL = " WHERE id = ?1 AND coalesce(min(max(CAST(created_at AS INTEGER), -62135596799999), 253402300799999) = ?2, true)"

	// ?3 is the status that it had.
	stillAsListedSQL = isListedSQL + " AND " + statusSQL + " = ?3 RETURNING coalesce(ordering_key, '')"

	// A trigger resets cleared, which format 1 and its programs lack.
	resetSQL = `
UPDATE {outbox}
SET state = 'ready', started = 0, finished = 0, failed = 0, frees_key = 0,
    last_error = NULL, reason = NULL, published_at = NULL, expires_at = NULL`

	restartSQL  = resetSQL + stillAsListedSQL
	replaySQL   = resetSQL + ", replays = replays + 1" + stillAsListedSQL
	retryNowSQL = "UPDATE {outbox} SET retry_at = min(retry_at, {now})" + stillAsListedSQL
	discardSQL  = "DELETE FROM {outbox}" + stillAsListedSQL
)

func repairSQL(action evtoutbox.Action, status evtoutbox.Status) string {
	switch {
	case action == evtoutbox.ActionDiscard || action == evtoutbox.ActionCancel:
		return discardSQL
	case action == evtoutbox.ActionReplay:
		return replaySQL
	case status == evtoutbox.StatusRetrying:
		return retryNowSQL
	}
	return restartSQL
}

// Repair implements [evtoutbox.AdminStore].
func (s *table) Repair(ctx context.Context, action evtoutbox.Action, records ...evtoutbox.Record) ([]string, error) {
	statuses := action.AppliesTo()
	if statuses == nil {
		return nil, fmt.Errorf("%w: there is no action %.64q", evtoutbox.ErrInvalidRequest, action)
	}
	var changed []string
	err := s.write(ctx, func(db *session) {
		var keys []string
		for _, r := range records {
			var key string
			if slices.Contains(statuses, r.Status) && db.scan(repairSQL(action, r.Status), []any{r.ID, nullableTime(r.CreatedAt), string(r.Status)}, &key) > 0 {
				changed, keys = append(changed, r.ID), append(keys, key)
			}
		}
		if execEach(db, unparkSQL, keys); len(changed) > 0 {
			db.tellRelays()
		}
	})
	s.searchCache.report(freed{anything: len(changed) > 0})
	if err != nil {
		return nil, fmt.Errorf("%s messages: %w", action, err)
	}
	return changed, nil
}

const (
	hasRepairsSQL  = "SELECT version FROM {format} WHERE version >= 2"
	countRepairSQL = "UPDATE {format} SET repairs = repairs + 1"
	wakeSQL        = "UPDATE main.sqlite_sequence SET seq = seq + 1 WHERE name = ?1 COLLATE NOCASE"
	repairsSQL     = "coalesce((SELECT CAST(repairs AS INTEGER) FROM {format}), 0)"
)

// tellRelays wakes every process's listener, and has its claims look behind their
// bookmarks. Format 1 has no counter, and no relay that reads one.
func (db *session) tellRelays() {
	if db.scan(hasRepairsSQL, nil, new(int)) > 0 {
		db.exec(countRepairSQL)
		db.exec(wakeSQL, db.names.table)
	}
}

const (
	pauseSQL      = "INSERT INTO {paused} (topic) VALUES (?1) ON CONFLICT DO NOTHING"
	resumeSQL     = "DELETE FROM {paused} WHERE topic = ?1"
	listPausedSQL = "SELECT topic FROM {paused} ORDER BY topic"
)

// SetPaused implements [evtoutbox.AdminStore].
func (s *table) SetPaused(ctx context.Context, topic string, paused bool) error {
	return during("pause or resume a topic", s.write(ctx, func(db *session) {
		if paused {
			db.exec(pauseSQL, topic)
		} else if db.exec(resumeSQL, topic) > 0 {
			db.tellRelays()
		}
	}))
}

// PausesPatterns implements [evtoutbox.PatternPauser].
func (s *table) PausesPatterns() bool { return true }

// PausedTopics implements [evtoutbox.AdminStore].
func (s *table) PausedTopics(ctx context.Context) ([]string, error) {
	return ask(ctx, s, "list paused topics", (*session).pausedTopics)
}

func (db *session) pausedTopics() []string { return values[string](db, listPausedSQL) }

package sqlite

import (
	"context"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

const (
	findListedSQL = "SELECT seq, topic, coalesce(ordering_key, ''), CAST(created_at AS INTEGER), " + statusSQL + " FROM {outbox}" + isListedSQL

	eraseSQL = "DELETE FROM {outbox} WHERE seq = ?1"

	wipeSQL = `
UPDATE {outbox}
SET topic = '` + evtoutbox.SeenTopic + `', ordering_key = NULL, headers = NULL, payload = x'', priority = 0, deliver_after = NULL,
    state = 'published', claim = NULL, retry_at = NULL, reason = NULL, last_error = NULL,
    started = 0, finished = 0, failed = 0, frees_key = 0, published_at = {now}, expires_at = 253402214400000
WHERE seq = ?1`

	// logWait is how many milliseconds emptyLog waits for readers, while writers wait for it.
	logWait = 100
)

// Erase implements [evtoutbox.Eraser], in one transaction. It then empties the write-ahead
// log, which has earlier versions of the rows, unless another connection is still using the log.
func (s *table) Erase(ctx context.Context, records ...evtoutbox.Record) ([]evtoutbox.Record, error) {
	template := eraseSQL
	if s.names.kind == storekit.KindInbox {
		template = wipeSQL
	}
	var erased []evtoutbox.Record
	err := s.write(ctx, func(db *session) {
		done := map[int64]bool{}
		for _, listed := range records {
			var (
				seq int64
				r   = evtoutbox.Record{Message: evtoutbox.Message{ID: listed.ID}}
			)
			args := []any{listed.ID, nullableTime(listed.CreatedAt)}
			if db.scan(findListedSQL, args, &seq, &r.Topic, &r.Key, (*unixMilli)(&r.CreatedAt), &r.Status) > 0 && !done[seq] {
				db.exec(template, seq)
				db.exec(unparkSQL, r.Key)
				erased, done[seq] = append(erased, r), true
			}
		}
		if len(erased) > 0 {
			db.tellRelays()
		}
	})
	s.searchCache.report(freed{anything: len(erased) > 0})
	if err != nil {
		return nil, during("erase messages", err)
	}
	if len(erased) > 0 {
		s.emptyLog(ctx)
	}
	return erased, nil
}

// emptyLog reports no failure, since the messages are gone and later writes overwrite the log.
func (s *table) emptyLog(ctx context.Context) {
	_ = s.inTurn(ctx, s.awaitTurn, func(db *session) {
		db.pin("busy_timeout", func(int) int { return logWait })
		db.pinDurability()
		db.lockUse.since = time.Now()
		db.run("PRAGMA main.wal_checkpoint(TRUNCATE)")
	})
}

// pinSecureDelete has SQLite overwrite what the session frees. Doing so only in Erase would not
// be enough, since each claim and each outcome rewrites the row and frees its last version.
func (db *session) pinSecureDelete() {
	const pragma, on = "PRAGMA main.secure_delete", 1
	var old int
	if db.scan(pragma, nil, &old); db.err == nil && old != on {
		db.run(pragma + " = ON")
		db.undo = append(db.undo, func() { db.restore(pragma + " = " + [...]string{"OFF", "ON", "FAST"}[old]) })
	}
}

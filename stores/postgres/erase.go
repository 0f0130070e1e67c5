package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

var _ evtoutbox.Eraser = (*table)(nil)

// eraseSQL: $1 is the IDs, and $2 their times of writing, or nulls.
func eraseSQL(change string) string {
	return `
WITH listed AS MATERIALIZED (
    SELECT id, topic, ordering_key, seq, ` + statusSQL + ` AS status FROM {outbox}
    WHERE id = ANY ($1::text[]) AND coalesce(created_at = ($2::timestamptz[])[array_position($1::text[], id)], true)
    ORDER BY ordering_key, seq
    FOR UPDATE
), erased AS (` + change + ` WHERE id = ANY (ARRAY(SELECT id FROM listed))
)
SELECT id, topic, coalesce(ordering_key, ''), status FROM listed ORDER BY seq DESC`
}

// wipeSQL also clears the claim, so a handler that is running fails to mark the message and rolls
// back.
const wipeSQL = `
UPDATE {outbox}
SET topic = '` + evtoutbox.SeenTopic + `', ordering_key = NULL, payload = '', headers = NULL, priority = 0, deliver_after = NULL,
    state = 'published', claim = NULL, interrupted = false, frees_key = false, retry_at = NULL, last_error = NULL, reason = NULL,
    started = 0, finished = 0, failed = 0, cleared = 0, replays = 0,
    published_at = coalesce(published_at, now()), expires_at = '9999-07-01 00:00:00+00'`

// Erase implements [evtoutbox.Eraser].
func (s *table) Erase(ctx context.Context, records ...evtoutbox.Record) (erased []evtoutbox.Record, _ error) {
	var ids []string
	var times []pgtype.Timestamptz
	for _, record := range records {
		if storekit.Storable(record.ID) {
			ids, times = append(ids, record.ID), append(times, timeOfWriting(record))
		}
	}
	change := deleteSQL
	if s.names.kind == storekit.KindInbox {
		change = wipeSQL
	}
	err := s.transactWithLockRetry(ctx, func(t *trip) {
		t.queue(eraseSQL(change), ids, times).Query(allInto(&erased, scanStatus))
	})
	if err != nil {
		return nil, during("erase messages", err)
	}
	s.afterRepair(ctx, column(erased, func(r evtoutbox.Record) string { return r.Key }))
	return erased, nil
}

func scanStatus(row pgx.CollectableRow) (r evtoutbox.Record, err error) {
	err = row.Scan(&r.ID, &r.Topic, &r.Key, &r.Status)
	return r, err
}

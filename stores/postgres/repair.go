package postgres

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// stillAsListedSQL: $1 is the IDs, $2 their statuses and $3 their times of writing, or
// nulls. If a claim gets to a row first, this waits for it and then finds the row processing.
const stillAsListedSQL = `
WHERE id = ANY ($1::text[]) AND ` + statusSQL + ` = ($2::text[])[array_position($1::text[], id)]
  AND coalesce(created_at = ($3::timestamptz[])[array_position($1::text[], id)], true)`

// lockListedSQL takes the rows in the order that unparking does. A retry changes them in
// two passes, and would otherwise deadlock with another repair.
const lockListedSQL = "SELECT FROM {outbox}" + stillAsListedSQL + " ORDER BY ordering_key, seq FOR UPDATE"

const afreshSQL = `
UPDATE {outbox}
SET state = CASE WHEN deliver_after > now() THEN 'waiting' ELSE 'ready' END,
    started = 0, finished = 0, failed = 0, interrupted = false, frees_key = false,
    last_error = NULL, reason = NULL, published_at = NULL, expires_at = NULL`

var repairSQL = map[evtoutbox.Action]string{
	evtoutbox.ActionRetry: `
WITH afresh AS (` + afreshSQL + stillAsListedSQL + ` AND retry_at IS NULL RETURNING id, ordering_key
), hastened AS (
UPDATE {outbox} SET state = 'ready', retry_at = least(retry_at, now())` + stillAsListedSQL + ` AND state <> 'abandoned' RETURNING id, ordering_key
)
TABLE afresh UNION ALL TABLE hastened`,
	evtoutbox.ActionDiscard: "DELETE FROM {outbox}" + stillAsListedSQL + " RETURNING id, ordering_key",
	evtoutbox.ActionCancel:  "DELETE FROM {outbox}" + stillAsListedSQL + " RETURNING id, ordering_key",
	evtoutbox.ActionReplay:  afreshSQL + ", replays = replays + 1" + stillAsListedSQL + " RETURNING id, ordering_key",
}

const wakeRelaysSQL = "SELECT pg_notify('evtoutbox_' || {outbox text}::text::regclass::oid, '')"

// endEpochSQL invalidates every relay's floor. Format 1 has no such sequence, and no floors.
const endEpochSQL = "SELECT nextval(to_regclass({repairs text}))"

// Repair implements [evtoutbox.AdminStore].
func (s *table) Repair(ctx context.Context, action evtoutbox.Action, records ...evtoutbox.Record) ([]string, error) {
	sql, known := repairSQL[action]
	if !known {
		return nil, fmt.Errorf("%w: there is no action %.64q", evtoutbox.ErrInvalidRequest, action)
	}
	var ids, statuses, changed, keys []string
	var times []pgtype.Timestamptz
	for _, record := range records {
		if slices.Contains(action.AppliesTo(), record.Status) && storekit.Storable(record.ID) {
			ids, statuses = append(ids, record.ID), append(statuses, string(record.Status))
			times = append(times, timeOfWriting(record))
		}
	}
	err := s.transactWithLockRetry(ctx, func(t *trip) {
		if action == evtoutbox.ActionRetry || action == evtoutbox.ActionReplay {
			t.queue(endEpochSQL)
		}
		t.queue(lockListedSQL, ids, statuses, times)
		t.queue(sql, ids, statuses, times).Query(allInto(&changed, func(row pgx.CollectableRow) (id string, _ error) {
			var key pgtype.Text
			err := row.Scan(&id, &key)
			keys = append(keys, key.String)
			return id, err
		}))
	})
	if err != nil {
		return nil, fmt.Errorf("%s messages: %w", action, err)
	}
	s.afterRepair(ctx, keys)
	return changed, nil
}

func timeOfWriting(record evtoutbox.Record) pgtype.Timestamptz {
	return pgtype.Timestamptz{Time: record.CreatedAt, Valid: !record.CreatedAt.IsZero()}
}

// afterRepair lets relays find what a change on these keys has made ready.
func (s *table) afterRepair(ctx context.Context, keys []string) {
	defer s.dropSkippedBookmark()
	slices.Sort(keys)
	// The repair is stored. If this fails, the sweep and the next poll make up for it.
	var unparked int
	_ = s.transact(ctx, func(t *trip) {
		s.queueUnpark(t, slices.Compact(keys), maxUnparkStep, &unparked)
		t.queue(wakeRelaysSQL)
	})
	if unparked > 0 { // They may lie below a relay's floor.
		_ = s.transact(ctx, func(t *trip) { t.queue(endEpochSQL) })
	}
}

// SetPaused implements [evtoutbox.AdminStore].
func (s *table) SetPaused(ctx context.Context, topic string, paused bool) error {
	defer s.shelf.invalidate()
	return during("pause or resume a topic", s.transact(ctx, func(t *trip) {
		if paused {
			t.queue("INSERT INTO {paused} (topic) VALUES ($1::text) ON CONFLICT DO NOTHING", topic)
			return
		}
		t.queue("DELETE FROM {paused} WHERE topic = $1::text", topic)
		t.queue(wakeRelaysSQL)
	}))
}

// PausesPatterns implements [evtoutbox.PatternPauser].
func (s *table) PausesPatterns() bool { return true }

// PausedTopics implements [evtoutbox.AdminStore].
func (s *table) PausedTopics(ctx context.Context) (topics []string, _ error) {
	err := s.ask(ctx, allInto(&topics, pgx.RowTo[string]), "SELECT topic FROM {paused} ORDER BY topic")
	return outcomeOf("list paused topics", topics, err)
}

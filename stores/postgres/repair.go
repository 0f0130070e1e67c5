package postgres

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// stillAsListedSQL: $1 is the IDs, $2 their statuses and $3 their times of writing, or
// nulls. If a claim gets to a row first, this waits for it and then finds the row processing.
const stillAsListedSQL = `
WHERE id = ANY ($1::text[]) AND ` + statusSQL + ` = ($2::text[])[array_position($1::text[], id)]
  AND coalesce(created_at = ($3::timestamptz[])[array_position($1::text[], id)], true)`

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

const wakeRelaysSQL = "SELECT pg_notify('evtoutbox_' || $1::text::regclass::oid, '')"

// Repair implements [evtoutbox.AdminStore].
func (s *table) Repair(ctx context.Context, action evtoutbox.Action, records ...evtoutbox.Record) ([]string, error) {
	sql, known := repairSQL[action]
	if !known {
		return nil, fmt.Errorf("%w: there is no action %.64q", evtoutbox.ErrInvalidRequest, action)
	}
	var ids, statuses, changed []string
	var times []pgtype.Timestamptz
	for _, record := range records {
		if slices.Contains(action.AppliesTo(), record.Status) && isStorable(record.ID) {
			ids, statuses = append(ids, record.ID), append(statuses, string(record.Status))
			times = append(times, pgtype.Timestamptz{Time: record.CreatedAt, Valid: !record.CreatedAt.IsZero()})
		}
	}
	var keys []string
	err := s.transact(ctx, func(batch *pgx.Batch) {
		batch.Queue(s.names.sql(sql), ids, statuses, times).Query(func(rows pgx.Rows) error {
			var id, key pgtype.Text
			_, err := pgx.ForEachRow(rows, []any{&id, &key}, func() error {
				changed, keys = append(changed, id.String), append(keys, key.String)
				return nil
			})
			return err
		})
	})
	if err != nil {
		return nil, fmt.Errorf("%s messages: %w", action, err)
	}
	defer s.crowdMark.drop()
	slices.Sort(keys)
	// The repair is stored. If this fails, the sweep and the next poll make up for it.
	_ = s.transact(ctx, func(batch *pgx.Batch) {
		batch.Queue(s.names.sql(unparkSQL), slices.Compact(keys), maxUnparkStep)
		batch.Queue(wakeRelaysSQL, s.names.qualified(""))
	})
	return changed, nil
}

const (
	pauseSQL      = "INSERT INTO {paused} (topic) VALUES ($1::text) ON CONFLICT DO NOTHING"
	resumeSQL     = "DELETE FROM {paused} WHERE topic = $1::text"
	listPausedSQL = "SELECT topic FROM {paused} ORDER BY topic"
)

// SetPaused implements [evtoutbox.AdminStore].
func (s *table) SetPaused(ctx context.Context, topic string, paused bool) error {
	err := s.transact(ctx, func(batch *pgx.Batch) {
		if paused {
			batch.Queue(s.names.sql(pauseSQL), topic)
			return
		}
		batch.Queue(s.names.sql(resumeSQL), topic)
		batch.Queue(wakeRelaysSQL, s.names.qualified(""))
	})
	s.shelf.doubt()
	if err != nil {
		return fmt.Errorf("pause or resume a topic: %w", err)
	}
	return nil
}

// PausedTopics implements [evtoutbox.AdminStore].
func (s *table) PausedTopics(ctx context.Context) ([]string, error) {
	topics, err := askAll(ctx, s, listPausedSQL, query{}, pgx.RowTo[string])
	if err != nil {
		return nil, fmt.Errorf("list paused topics: %w", err)
	}
	return topics, nil
}

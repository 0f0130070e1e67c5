package postgres

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// claimSQL takes a window of candidates, and claims those that have nothing
// before them on their keys except other candidates. Its arguments: $1 token,
// $2 lease, $3 window, $4 limit, $5 bytes, $6 topics to skip, $7 suspect gap,
// $8 IDs.
const claimSQL = `
WITH skipped (topic) AS (
    SELECT unnest($6::text[]) UNION ALL SELECT topic FROM {paused}
), candidate AS MATERIALIZED (
    SELECT ctid AS address, seq, priority,
           CASE WHEN deliver_after IS NULL THEN nullif(ordering_key, '') END AS key,
           octet_length(id) + octet_length(topic) + octet_length(payload)
               + coalesce(octet_length(ordering_key), 0) + coalesce(octet_length(headers::text), 0) AS size
    FROM {outbox} AS message
    WHERE claim IS NULL
      AND topic NOT IN (SELECT topic FROM skipped)
      AND {source}
    ORDER BY priority DESC, seq
    LIMIT $3::integer
    FOR NO KEY UPDATE SKIP LOCKED
), examined AS MATERIALIZED (
    SELECT address, seq, key, size,
           -- Null if nothing stands in the way.
           bool_or(blocker.stalled) OVER line AS stalled,
           -- A message ranks no higher than those before it on its key, so any
           -- cut of the ranking leaves each key a run from its head.
           CASE WHEN key IS NULL THEN priority ELSE min(priority) OVER line END AS rank
    FROM (
        SELECT *, lag(seq, 1, 0::bigint) OVER (PARTITION BY key ORDER BY seq) AS previous
        FROM candidate
        -- A row that changed after this statement began is at an address that the
        -- update below cannot see. Left out here, it blocks those behind it.
        WHERE (SELECT true FROM {outbox} WHERE ctid = address)
    ) AS this
    -- This read takes no lock, so it sees the rows that SKIP LOCKED passed over.
    LEFT JOIN LATERAL (
        SELECT CASE WHEN claim IS NOT NULL THEN claimed_at < now() - interval '500 milliseconds'
                    ELSE state NOT IN ('new', 'ready') OR priority < this.priority
                         OR started - finished >= $7::integer OR topic IN (SELECT topic FROM skipped)
               END AS stalled
        FROM {outbox}
        WHERE {is in line} AND ordering_key = this.key AND seq > this.previous AND seq < this.seq
        ORDER BY seq
        LIMIT 1
    ) AS blocker ON true
    WINDOW line AS (PARTITION BY key ORDER BY seq ROWS UNBOUNDED PRECEDING)
), chosen AS (
    SELECT address
    FROM (
        SELECT address, row_number() OVER ranking AS place, sum(size) OVER ranking AS bytes
        FROM examined
        WHERE stalled IS NULL
        WINDOW ranking AS (ORDER BY rank DESC, seq ROWS UNBOUNDED PRECEDING)
    ) AS ranked
    WHERE place <= $4::integer AND (bytes <= $5::bigint OR place = 1)
), taken AS (
    UPDATE {outbox} SET claim = $1::uuid, claimed_at = now(), started = started + 1
    WHERE ctid = ANY (ARRAY(SELECT address FROM chosen))
    RETURNING id, ctid
), leased AS (
    INSERT INTO {claims} (token, lease_until, ids, addresses)
    SELECT $1::uuid, clock_timestamp() + $2::interval, array_agg(id), array_agg(ctid) FROM taken HAVING count(*) > 0
)
-- The keys worth parking: those that are stalled or have a long queue, once
-- they crowd the window.
SELECT key, min(seq)
FROM examined
WHERE stalled IS NOT NULL
  AND (SELECT count(stalled) >= 16 FROM examined)
GROUP BY key
HAVING bool_or(stalled) OR count(*) >= 16`

// Where candidates come from. Each mentions $8, so that its type is known.
const (
	fromReadySQL = `{is ready} AND started - finished < $7::integer AND $8::text[] IS NULL`

	// The other two read past parking and shelving, which only steer discovery.
	isDueSQL = `state NOT IN ('published', 'abandoned') AND coalesce(retry_at, deliver_after, now()) <= now()`

	fromIDsSQL = `id = ANY ($8::text[]) AND started - finished < $7::integer AND ` + isDueSQL

	// Suspects are not parked, so the window must hold only heads of their keys.
	fromSuspectsSQL = `interrupted AND started - finished >= $7::integer AND ` + isDueSQL + `
      AND ($8::text[] IS NULL OR id = ANY ($8::text[]))
      AND (deliver_after IS NOT NULL OR (
          SELECT true FROM {outbox}
          WHERE {is in line} AND ordering_key = message.ordering_key AND seq < message.seq
          ORDER BY seq LIMIT 1
      ) IS NULL)`
)

var (
	claimReadySQL   = strings.Replace(claimSQL, "{source}", fromReadySQL, 1)
	claimIDsSQL     = strings.Replace(claimSQL, "{source}", fromIDsSQL, 1)
	claimSuspectSQL = strings.Replace(claimSQL, "{source}", fromSuspectsSQL, 1)
)

// Rows are found by address, which is much cheaper than by ID. One that has moved
// since the claim is missed, and the count shows that.
const (
	readClaimedSQL = `
SELECT ` + messageColumns + `
FROM {outbox}
WHERE ctid = ANY ((SELECT addresses FROM {claims} WHERE token = $1::uuid)::tid[]) AND claim = $1::uuid`

	countClaimedSQL = "SELECT coalesce((SELECT cardinality(addresses) FROM {claims} WHERE token = $1::uuid), 0)"
)

// minWindow lets a small claim see past a few blocked messages.
const minWindow = 64

// Claim implements [evtoutbox.Store].
func (s *table) Claim(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	req = req.WithDefaults()
	claimed := &batch{store: s, token: uuid.NewString(), lease: req.Lease}
	if req.Limit <= 0 {
		return claimed, nil
	}
	req.Limit = min(req.Limit, 1<<20)
	began := time.Now()
	for step := req.Limit; ; step = max(step, shelfStep) {
		found, err := s.claimOnce(ctx, claimed.token, req, step)
		if err != nil {
			claimed.abort(ctx, err)
			return nil, fmt.Errorf("claim: %w", err)
		}
		if len(found.messages) != found.taken {
			// A key's run may have a hole in it.
			if err := claimed.giveBack(ctx); err != nil {
				return nil, fmt.Errorf("claim: %w", err)
			}
			continue
		}
		parked, err := s.park(ctx, found.crowding)
		if len(found.messages) > 0 {
			claimed.hold(found.messages)
			return claimed, nil // Parking can wait for the next claim, so its error is dropped.
		}
		if err != nil {
			return nil, fmt.Errorf("claim: %w", err)
		}
		// Being cut off in the middle of a claim would cost its messages an attempt.
		deadline, limited := ctx.Deadline()
		if parked+found.restored == 0 || limited && time.Until(deadline) < time.Since(began) {
			return claimed, nil
		}
	}
}

// claimRound is the result of one look at the window.
type claimRound struct {
	taken    int
	messages []evtoutbox.ClaimedMessage
	crowding []blockedKey
	restored int64
}

func (s *table) claimOnce(ctx context.Context, token string, req evtoutbox.ClaimRequest, step int) (claimRound, error) {
	var (
		round claimRound
		batch pgx.Batch
		ids   []string
	)
	sql, window := claimReadySQL, max(req.Limit, minWindow)
	if len(req.IDs) > 0 {
		ids = storable(req.IDs)
		sql, window = claimIDsSQL, len(ids)
	}
	if req.Suspect {
		sql, window = claimSuspectSQL, 1
	}
	skip := storable(req.SkipTopics)
	queueTransaction(&batch, func() {
		if sql == claimReadySQL {
			s.queueSorting(&batch, skip, step, &round.restored)
		}
		batch.Queue(s.names.sql(sql), token, req.Lease, window, req.Limit, int64(req.MaxBytes), skip, req.SuspectGap, ids).
			Query(func(rows pgx.Rows) (err error) {
				round.crowding, err = pgx.CollectRows(rows, pgx.RowToStructByPos[blockedKey])
				return err
			})
	})
	// The bodies follow the commit, in the same round trip. Were they returned
	// before it, a client that froze while reading them would keep its locks.
	queueTransaction(&batch, func() {
		batch.Queue(s.names.sql(countClaimedSQL), token).QueryRow(func(row pgx.Row) error { return row.Scan(&round.taken) })
		batch.Queue(s.names.sql(readClaimedSQL), token).Query(func(rows pgx.Rows) (err error) {
			round.messages, err = collectClaimed(rows)
			return err
		})
	})
	err := s.send(ctx, &batch)
	if sql != claimReadySQL {
		round.crowding = nil
	}
	return round, err
}

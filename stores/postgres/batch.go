package postgres

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// isOwnedSQL fences a settle: $1 is the token and $2 the IDs. Locking the claim
// first keeps recovery from working through the same rows in another order.
const isOwnedSQL = `
WHERE id = ANY ($2::text[]) AND claim = $1::uuid
  AND EXISTS (SELECT FROM {claims} WHERE token = $1::uuid FOR KEY SHARE)`

const (
	deleteSQL = "DELETE FROM {outbox}"

	markPublishedSQL = `
UPDATE {outbox}
SET state = 'published', claim = NULL, finished = least(finished, ` + counterCeilingSQL + `) + 1, interrupted = false, retry_at = NULL,
    published_at = statement_timestamp(), expires_at = statement_timestamp() + $3::interval`

	findClaimSQL = "SELECT FROM {claims} WHERE token = $1::uuid"

	failSQL = `
UPDATE {outbox}
SET claim = NULL, finished = least(finished, ` + counterCeilingSQL + `) + 1,
    (state, failed, last_error, reason, frees_key, retry_at, interrupted, cleared) = (
        SELECT CASE WHEN why = '' THEN 'waiting' ELSE 'abandoned' END,
               least(failed, ` + counterCeilingSQL + `) + ($5::boolean[])[place]::integer,
               ($3::text[])[place],
               nullif(why, ''),
               why <> '' AND ($7::boolean[])[place],
               CASE WHEN why = '' THEN now() + ($4::bigint[])[place] * interval '1 microsecond' END,
               why = '' AND interrupted,
               CASE WHEN ($8::boolean[])[place] THEN greatest(started::bigint - finished - 1, 0) ELSE cleared END
        FROM array_position($2::text[], id) AS place, LATERAL (SELECT ($6::text[])[place]) AS abandon (why)
    )` + isOwnedSQL

	releaseSQL = "UPDATE {outbox} SET claim = NULL, started = started - 1" + isOwnedSQL

	extendSQL = "UPDATE {claims} SET lease_until = clock_timestamp() + $2::interval WHERE token = $1::uuid"

	endClaimSQL = "DELETE FROM {claims} WHERE token = $1::uuid"

	// A row with no IDs is a reserved token, which has to stay.
	closeSQL = `
WITH ended AS (DELETE FROM {claims} WHERE token = $1::uuid AND cardinality(ids) > 0 RETURNING ids)
UPDATE {outbox} SET claim = NULL, started = started - 1
WHERE id = ANY ((SELECT ids FROM ended)::text[]) AND claim = $1::uuid`
)

// byAddress makes a fenced statement that reads all of the claim's rows by address,
// which for most of a batch is cheaper than a search for each ID. If any row has
// moved, as after VACUUM FULL, it searches after all.
func byAddress(change string) string {
	return `
WITH in_place AS (` + change + `
    WHERE ctid = ANY ((SELECT addresses FROM {claims} WHERE token = $1::uuid FOR KEY SHARE)::tid[])
      AND claim = $1::uuid AND (id IN (SELECT unnest($2::text[]))) IS TRUE
    RETURNING 1
), moved AS (` + change + isOwnedSQL + `
      AND (SELECT count(*) FROM in_place) < cardinality($2::text[])
    RETURNING 1
)
SELECT FROM (TABLE in_place UNION ALL TABLE moved) AS settled LIMIT 1`
}

var (
	deleteManySQL = byAddress(deleteSQL)
	retainManySQL = byAddress(markPublishedSQL)
)

// batch is one row of the claims table and the messages that carry its token.
type batch struct {
	store    *table
	token    string
	lease    time.Duration
	messages []evtoutbox.ClaimedMessage

	// unsettled lets the last settle end the claim, which saves Close a round trip.
	unsettled map[string]bool
	// unparkStep is how many of a key's parked messages come back when their turn comes.
	unparkStep int
	// behindCrowd says that settling these lets nothing go that is ready ahead of a crowd's mark.
	behindCrowd bool
	// inDoubt says that a settle failed, and may have committed all the same.
	inDoubt bool
}

func (b *batch) hold(messages []evtoutbox.ClaimedMessage) {
	b.messages = messages
	b.unsettled = make(map[string]bool, len(messages))
	for i, msg := range messages {
		b.unsettled[msg.ID] = true
		messages[i].Handle = b
	}
}

func (b *batch) Messages() []evtoutbox.ClaimedMessage { return b.messages }

func (b *batch) Ack(ctx context.Context, msgs ...evtoutbox.ClaimedMessage) error {
	remove, retain := deleteSQL+isOwnedSQL, markPublishedSQL+isOwnedSQL
	if len(msgs) >= max(len(b.messages)/4, minWindow) {
		remove, retain = deleteManySQL, retainManySQL
	}
	if b.store.retention > 0 {
		return b.settle(ctx, msgs, retain, b.store.retention)
	}
	return b.settle(ctx, msgs, remove)
}

func (b *batch) Fail(ctx context.Context, failures ...evtoutbox.Failure) error {
	msgs := column(failures, func(f evtoutbox.Failure) evtoutbox.ClaimedMessage { return f.Message })
	return b.settle(ctx, msgs, failSQL,
		column(failures, func(f evtoutbox.Failure) string { return evtoutbox.CleanErrorText(f.Error) }),
		column(failures, func(f evtoutbox.Failure) int64 { return f.Delay.Microseconds() }),
		column(failures, func(f evtoutbox.Failure) bool { return f.Counted }),
		column(failures, func(f evtoutbox.Failure) string { return string(f.Abandon) }),
		column(failures, func(f evtoutbox.Failure) bool { return f.FreesKey }),
		column(failures, func(f evtoutbox.Failure) bool { return f.ClearsSuspicion }),
	)
}

func (b *batch) Release(ctx context.Context, msgs ...evtoutbox.ClaimedMessage) error {
	defer b.store.backToTheFront()
	if err := b.settle(ctx, msgs, releaseSQL); !errors.Is(err, evtoutbox.ErrClaimLost) {
		return err
	}
	return nil
}

// settle runs a fenced statement on msgs, and unparks what waited behind any that
// have left their keys' lines.
func (b *batch) settle(ctx context.Context, msgs []evtoutbox.ClaimedMessage, sql string, args ...any) error {
	if len(msgs) == 0 {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("settle: %w", err)
	}
	ids := column(msgs, func(m evtoutbox.ClaimedMessage) string { return m.ID })
	last := b.areAllThatIsLeft(ids)
	var settled, unparked int64
	transact := b.store.transact
	if sql == releaseSQL {
		transact = b.store.transactLocally
	}
	unshield := b.store.unheard.shield(b)
	err := transact(ctx, func(batch *pgx.Batch) {
		batch.Queue(b.store.names.sql(sql), append([]any{b.token, ids}, args...)...).Exec(countInto(&settled))
		if b.store.names.kind == storekit.KindInbox || b.inDoubt {
			// A handler or the last try may have settled these, so only the claim can tell.
			batch.Queue(b.store.names.sql(findClaimSQL), b.token).Exec(countInto(&settled))
		}
		if keys := orderedKeys(msgs); len(keys) > 0 {
			batch.Queue(b.store.names.sql(unparkSQL), keys, b.unparkStep).Exec(countInto(&unparked))
		}
		if last {
			batch.Queue(b.store.names.sql(endClaimSQL), b.token)
		}
	})
	unshield(err)
	if unparked > 0 || !b.behindCrowd {
		b.store.crowdMark.drop()
	}
	if err != nil {
		b.inDoubt = true
		return fmt.Errorf("settle: %w", b.store.explainTimeout(ctx, err))
	}
	for _, id := range ids {
		delete(b.unsettled, id)
	}
	if last {
		b.store.bookmark.claimEnded(b)
	}
	if settled == 0 {
		return evtoutbox.ErrClaimLost
	}
	return nil
}

func (b *batch) areAllThatIsLeft(ids []string) bool {
	if len(ids) < len(b.unsettled) {
		return false
	}
	rest := maps.Clone(b.unsettled)
	for _, id := range ids {
		delete(rest, id)
	}
	return len(rest) == 0
}

func orderedKeys(msgs []evtoutbox.ClaimedMessage) []string {
	keys := make([]string, 0, len(msgs))
	for _, msg := range msgs {
		if msg.Ordered() {
			keys = append(keys, msg.Key)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func (b *batch) Extend(ctx context.Context) error {
	var extended int64
	err := b.store.transactLocally(ctx, func(batch *pgx.Batch) {
		batch.Queue(b.store.names.sql(extendSQL), b.token, b.lease).Exec(countInto(&extended))
	})
	if err != nil {
		return fmt.Errorf("extend: %w", err)
	}
	if extended == 0 {
		return evtoutbox.ErrClaimLost
	}
	return nil
}

func (b *batch) Close(ctx context.Context) error {
	if len(b.unsettled) == 0 {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("close claim: %w", err)
	}
	if err := b.giveBack(ctx); err != nil {
		b.store.unheard.add(b.token)
		return fmt.Errorf("close claim: %w", err)
	}
	b.unsettled = nil
	return nil
}

func (b *batch) giveBack(ctx context.Context) error {
	defer b.store.backToTheFront()
	return b.store.transactLocally(ctx, func(batch *pgx.Batch) { batch.Queue(b.store.names.sql(closeSQL), b.token) })
}

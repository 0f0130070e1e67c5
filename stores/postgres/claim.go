package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	// minWindow lets a small claim see past a few blocked messages.
	minWindow = 64

	// parkBusyKeysFor is how long a claim parks the queues of keys that are moving,
	// before it reads past the rest.
	parkBusyKeysFor = 250 * time.Millisecond
)

// Claim implements [evtoutbox.Store].
func (s *table) Claim(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	req = req.WithDefaults()
	req.Limit = min(req.Limit, 1<<20)
	c := &claimer{
		table: s, req: req, filter: filterOf(req), began: time.Now(),
		claimed: &batch{store: s, token: uuid.NewString(), lease: req.Lease, unparkStep: min(req.Limit, maxUnparkStep)},
	}
	if req.Limit <= 0 {
		return c.claimed, nil
	}
	if err := c.run(ctx); err != nil {
		return nil, fmt.Errorf("claim: %w", err)
	}
	return c.claimed, nil
}

// claimer is one call of Claim.
type claimer struct {
	*table

	req     evtoutbox.ClaimRequest
	filter  topicFilter
	began   time.Time
	claimed *batch

	// outdated says that the claim went by a directory of the shelf that had missed something.
	outdated bool
	// crowded says that enough messages were left in the way to be worth setting aside.
	crowded bool
}

func (c *claimer) found() bool { return len(c.claimed.messages) > 0 }

// outOfTime leaves half of the caller's time, so that no backlog makes a claim fail.
func (c *claimer) outOfTime(ctx context.Context) bool {
	deadline, limited := ctx.Deadline()
	return limited && time.Until(deadline) < time.Since(c.began)
}

func (c *claimer) run(ctx context.Context) (err error) {
	if err := c.giveBackUnheard(ctx, false); err != nil {
		return err
	}
	unshield := c.unheard.shield(c.claimed)
	var ids []string
	if len(c.req.IDs) > 0 {
		ids = storable(c.req.IDs)
	}
	switch {
	case c.req.Suspect && c.req.Peek:
		err = c.peek(ctx, ids)
	case c.req.Suspect:
		_, err = c.take(ctx, source{sql: fromSuspectsSQL, args: []any{ids}, window: 1})
	case ids != nil:
		_, err = c.take(ctx, fromIDs(ids))
	default:
		err = c.discover(ctx)
	}
	unshield(err)
	return err
}

func (c *claimer) peek(ctx context.Context, ids []string) error {
	q := query{args: []any{c.req.SuspectGap, ids}}
	sql := c.names.sql(q.filtered(peekSQL, c.filter))
	return c.transact(ctx, func(batch *pgx.Batch) {
		batch.Queue(sql, q.args...).Query(func(rows pgx.Rows) (err error) {
			c.claimed.messages, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (msg evtoutbox.ClaimedMessage, err error) {
				err = row.Scan(&msg.ID)
				return msg, err
			})
			return err
		})
	})
}

// discover claims whatever is ready. Only a claim that finds nothing has time to set
// messages aside, and one that asks for some topics leaves that to the others.
func (c *claimer) discover(ctx context.Context) error {
	c.clutter.noteSkips(c.filter)
	for again := true; again; again = c.outdated && !c.outOfTime(ctx) {
		if err := c.surveyShelf(ctx); err != nil {
			return err
		}
		c.outdated = false
		var err error
		switch shelved := c.shelf.allowedBy(c.filter); {
		case c.req.Only != nil:
			err = c.takeOnly(ctx, shelved)
		case len(shelved) > 0:
			err = c.search(ctx, shelved)
		default:
			err = c.takeFront(ctx)
		}
		if err != nil || c.found() {
			return err
		}
	}
	if c.req.Only != nil || !c.crowded {
		return nil
	}
	// Even a claim that is out of time takes this step, or a process that makes just one
	// would never get further than the last did. Being cut off here leaves it merely empty.
	if _, err := c.setAside(ctx); ctx.Err() == nil {
		return err
	}
	return nil
}

func (c *claimer) surveyShelf(ctx context.Context) (err error) {
	for err == nil && !c.shelf.isComplete() && !c.outOfTime(ctx) {
		err = c.transact(ctx, func(batch *pgx.Batch) {
			c.queueSurvey(batch)
			c.queueGlance(batch, &c.outdated)
		})
	}
	return err
}

// takeFront is the usual claim, which takes one round trip unless its window is full
// of blocked messages.
func (c *claimer) takeFront(ctx context.Context) error {
	if done, err := c.takeBehindCrowd(ctx); done || err != nil {
		return err
	}
	for again := true; again; again = !c.outOfTime(ctx) {
		window := source{sql: fromReadySQL, window: max(c.req.Limit, minWindow), front: true}
		from := c.bookmark.take()
		if from != nil {
			window.sql, window.args = fromBookmarkSQL, []any{from.priority, from.seq}
		}
		round, err := c.take(ctx, window)
		if err != nil {
			return err
		}
		c.leaveMarks(ctx, round, from)
		blocked := c.noteCrowding(round.crowding)
		switch {
		case c.found():
			if blocked && round.full {
				// The next claims would be short too. This much costs about what the claim did.
				_, _ = c.parkNoted(ctx, window.window)
			}
			return nil
		case from != nil || round.woken == setAsideStep:
			continue
		case !blocked || !round.full:
			return nil
		case !round.stalled && time.Since(c.began) < parkBusyKeysFor:
			if parked, err := c.parkNoted(ctx, parkStep); err != nil {
				return err
			} else if parked {
				continue
			}
		}
		return c.search(ctx, nil)
	}
	return nil
}

// noteCrowding has the keys parked later, and reports whether there are any.
func (c *claimer) noteCrowding(blocked blockedKeys) bool {
	if len(blocked.keys) == 0 {
		return false
	}
	c.crowded = true
	c.clutter.noteBlocked(blocked)
	return true
}

// leaveMarks tells later claims where to begin.
func (c *claimer) leaveMarks(ctx context.Context, round claimRound, from *bookmark) {
	switch {
	case round.woken > 0 || c.outdated:
	case c.found() && round.full && round.onePriority:
		c.bookmark.leave(c.claimed, round.next, from, c.began)
	case from == nil && !round.full && round.tookAll:
		c.markSkippedCrowd(ctx)
	}
}

// source says where a claim's candidates come from.
type source struct {
	sql    string
	args   []any
	window int
	// front says that it reads the ready index, which first gets what has come due.
	front bool
	// afterwards, unless nil, adds reads that follow the claim in its round trip.
	afterwards func(*pgx.Batch)
}

func fromIDs(ids []string) source { return source{sql: fromIDsSQL, args: []any{ids}, window: len(ids)} }

// take claims from the source, and puts what it gets in the batch.
func (c *claimer) take(ctx context.Context, from source) (claimRound, error) {
	for {
		round, err := c.claimOnce(ctx, from)
		// A commit whose wait for the standby is cancelled reports success, with a mere warning.
		if err = cmp.Or(err, ctx.Err()); err == nil && len(round.messages) != round.chosen {
			// A row changed while the statement ran, or moved before it was read, and so
			// a key's run may have a hole in it.
			if err = c.claimed.giveBack(ctx); err == nil {
				continue
			}
		}
		switch {
		case err != nil && round.mayHaveCommitted:
			return round, c.abandonClaim(ctx, c.claimed.token, err)
		case err != nil:
			return round, err
		case round.copied:
			return round, c.names.copiedIn()
		}
		c.claimed.hold(round.messages)
		return round, nil
	}
}

// claimRound is the result of one look at a window.
type claimRound struct {
	mayHaveCommitted bool

	chosen   int
	messages []evtoutbox.ClaimedMessage
	woken    int64
	// copied says that nothing may be claimed until the outbox has been migrated.
	copied bool

	crowding blockedKeys
	// stalled says that some of those keys are not moving.
	stalled                    bool
	full, onePriority, tookAll bool
	// next is the first place that may hold something for another claim, if the
	// window is of one priority.
	next place
}

func (c *claimer) claimOnce(ctx context.Context, from source) (claimRound, error) {
	var (
		round    claimRound
		batch    pgx.Batch
		token    = c.claimed.token
		answered bool
	)
	c.queueTransaction(&batch, func() {
		if from.front {
			wake := query{args: []any{setAsideStep}}
			sql := wake.filtered(wakeSQL, c.filter)
			batch.Queue(c.names.sql(sql), wake.args...).Exec(countInto(&round.woken))
		}
		q := query{args: append([]any{token, c.req.Lease, from.window, c.req.Limit, int64(c.req.MaxBytes), c.req.SuspectGap}, from.args...)}
		sql := q.filtered(strings.Replace(claimSQL, "{source}", from.sql, 1), c.filter)
		batch.Queue(c.names.sql(sql), q.args...).QueryRow(func(row pgx.Row) error {
			err := row.Scan(&round.chosen, &round.crowding.keys, &round.crowding.seqs, &round.stalled,
				&round.full, &round.onePriority, &round.tookAll, &round.next.priority, &round.next.seq, &round.copied)
			answered = err == nil
			return err
		})
	})
	// The bodies follow the commit, in the same round trip. Were they returned
	// before it, a client that froze while reading them would keep its locks.
	c.queueTransaction(&batch, func() {
		batch.Queue(c.names.sql(readClaimedSQL), token).Query(func(rows pgx.Rows) (err error) {
			round.messages, err = collectClaimed(rows, round.chosen)
			return err
		})
		if from.afterwards != nil {
			from.afterwards(&batch)
		}
		if from.front {
			c.queueLookAround(&batch)
		}
	})
	err := c.use(ctx, func(conn connection) error {
		err := conn.SendBatch(ctx, &batch).Close()
		// The server answers in order, so an ordinary error ahead of the claim's reply rolled it back.
		pgErr, refused := errors.AsType[*pgconn.PgError](err)
		round.mayHaveCommitted = answered || !refused || pgErr.SeverityUnlocalized != "ERROR"
		return err
	})
	return round, err
}

// queueLookAround finds out what to do next, should the claim be empty.
func (c *claimer) queueLookAround(batch *pgx.Batch) {
	c.queueGlance(batch, &c.outdated)
	if c.req.Only == nil && (c.filter.skipsAny() || c.shelf.anyPaused()) {
		batch.Queue(c.names.sql(isCrowdedSQL), c.claimed.token, minCrowd).QueryRow(func(row pgx.Row) error {
			var crowded bool
			err := row.Scan(&crowded)
			c.crowded = c.crowded || crowded
			return err
		})
	}
}

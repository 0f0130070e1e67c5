package postgres

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

const (
	// minWindow lets a small claim see past a few blocked messages.
	minWindow = 64

	// parkBusyKeysFor is how long a claim spends parking the messages behind keys that are in flight.
	// After that it reads past them.
	parkBusyKeysFor = 250 * time.Millisecond
)

// Claim implements [evtoutbox.Store].
func (s *table) Claim(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, error) {
	return s.newClaim(req).begin(ctx)
}

func (s *table) newClaim(req evtoutbox.ClaimRequest) *claim {
	req = req.WithDefaults()
	req.Limit = min(req.Limit, 1<<20)
	return &claim{table: s, req: req, filter: filterOf(req), began: time.Now(), token: uuid.NewString(), unparkStep: min(req.Limit, maxUnparkStep)}
}

func (c *claim) begin(ctx context.Context) (evtoutbox.Batch, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if c.req.Limit <= 0 {
		return storekit.Unowned(), nil
	}
	batch, err := c.run(ctx)
	return outcomeOf("claim", batch, err)
}

// claim is the state of one call of Claim. Afterwards it stands for the row in the claims table and
// the messages that carry its token.
type claim struct {
	*table

	req      evtoutbox.ClaimRequest
	filter   topicFilter
	began    time.Time
	token    string
	messages []evtoutbox.ClaimedMessage

	// copies says that this is ClaimToCopy, whose acks make copies for the subscriptions.
	copies        bool
	subscriptions []evtoutbox.Subscription

	// unparkStep is how many of a key's parked messages come back when their turn comes.
	unparkStep int
	// outdated says that the claim used a list of shelved or paused topics that was out of date.
	outdated bool
	// worthSettingAside says that the claim read past enough messages to make setting them aside worthwhile.
	worthSettingAside bool
	// behindSkipped says that settling this claim unblocks nothing ahead of a bookmark behind skipped
	// messages.
	behindSkipped bool
	// last is the place of one of the claim's last messages.
	last place

	// wasSmall says that smallClaimSQL made the claim, so its ack may be deferred.
	wasSmall       bool
	deferralAnswer chan bool
	ackStored      atomic.Bool
}

func (c *claim) found() bool { return len(c.messages) > 0 }

// outOfTime reports whether half of the caller's time is used. Searching stops then, so that no
// backlog makes a claim time out.
func (c *claim) outOfTime(ctx context.Context) bool {
	deadline, limited := ctx.Deadline()
	return limited && time.Until(deadline) < time.Since(c.began)
}

func (c *claim) run(ctx context.Context) (_ evtoutbox.Batch, err error) {
	if err := c.giveBackUnconfirmed(ctx, false); err != nil {
		return nil, err
	}
	var ids []string
	if len(c.req.IDs) > 0 {
		ids = storable(c.req.IDs)
	}
	if c.req.Suspect && c.req.Peek {
		var suspects []string
		err = c.transact(ctx, func(t *trip) {
			t.queueFiltered(peekSQL, c.filter, c.req.SuspectGap, ids).Query(allInto(&suspects, pgx.RowTo[string]))
		})
		return storekit.Unowned(suspects...), err
	}
	unprotect := c.protect()
	switch {
	case c.req.Suspect:
		_, err = c.take(ctx, source{sql: fromSuspectsSQL, args: []any{ids}, window: 1})
	case ids != nil:
		_, err = c.take(ctx, fromIDs(ids))
	default:
		err = c.discoverAndSurvey(ctx)
	}
	unprotect(err)
	batch := storekit.NewBatch(c, c.messages, storekit.MessageID)
	if c.wasSmall && c.found() && !c.copies {
		batch = smallBatch{batch, c}
	}
	return batch, err
}

// discover claims whatever is ready. If it finds nothing, it uses the time to set messages aside,
// unless the claim is limited to some topics.
func (c *claim) discover(ctx context.Context) error {
	c.skipTracker.noteSkips(c.filter)
	if done, err := c.takeSmall(ctx); done || err != nil {
		return err
	}
	for again := true; again; again = c.outdated && !c.outOfTime(ctx) {
		if err := c.surveyShelf(ctx); err != nil {
			return err
		}
		c.outdated = false
		var err error
		switch shelved := c.shelf.allowedBy(c.req, c.filter); {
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
	if c.req.Only != nil || !c.worthSettingAside {
		return nil
	}
	// A claim takes this step even when it is out of time. Otherwise processes that claim only once
	// would never get past the skipped messages. If the context ends here, the claim is empty and has
	// not failed.
	if _, err := c.setAside(ctx); ctx.Err() == nil {
		return err
	}
	return nil
}

// takeFront is the usual claim, which takes one round trip unless its window is full
// of blocked messages.
func (c *claim) takeFront(ctx context.Context) error {
	if done, err := c.takeBehindSkipped(ctx); done || err != nil {
		return err
	}
	for again := true; again; again = !c.outOfTime(ctx) {
		from := c.takeBookmark()
		window := c.front(from)
		round, err := c.take(ctx, window)
		if err != nil {
			return err
		}
		c.leaveBookmark(ctx, round, from)
		blocked := c.noteBlockedKeys(round.blocked)
		switch {
		case c.found():
			if blocked && round.full {
				// The next claims would be short too. Parking one window costs about as much as the
				// claim did.
				_, _ = c.parkNoted(ctx, window.window)
			}
			return nil
		case from != nil || round.woken > 0:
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

// source says where a claim's candidates come from.
type source struct {
	// small asks for smallClaimSQL, which needs no other field.
	small bool

	sql    string
	args   []any
	window int
	// front says that the source is the ready index, so messages that have come due are made ready
	// first.
	front bool
	// afterwards, unless nil, adds reads that follow the claim in its round trip.
	afterwards func(*trip)
}

func fromIDs(ids []string) source { return source{sql: fromIDsSQL, args: []any{ids}, window: len(ids)} }

// front reads the ready index, from a bookmark or the floor if there is one.
func (c *claim) front(from *bookmark) source {
	window := source{sql: fromReadySQL, window: max(c.req.Limit, minWindow), front: true}
	if from != nil {
		window.sql, window.args = fromBookmarkSQL, []any{from.priority, from.seq}
	} else if f := c.floors.current.Load(); f != nil {
		window.sql, window.args = fromFloorSQL, []any{f.priority, f.ready, f.strays}
	}
	return window
}

// take claims from the source, and keeps what it gets.
func (c *claim) take(ctx context.Context, from source) (claimRound, error) {
	for {
		round, err := c.claimOnce(ctx, from)
		// If the wait for the standby is cancelled, the commit reports success with only a warning.
		if err = cmp.Or(err, ctx.Err()); err == nil && len(round.messages) != round.chosen {
			// A row changed while the statement ran, or moved before it was read. A key's messages may
			// then have a gap, so the claim is released and made again.
			err = c.transact(ctx, func(t *trip) {
				t.skipStandby()
				t.queue(closeSQL, c.token)
			})
			if c.dropBookmark(); err == nil {
				continue
			}
		}
		switch {
		case err != nil && round.mayHaveCommitted:
			return round, c.abandonClaim(ctx, c.token, err)
		case err != nil:
			return round, err
		case round.copied:
			c.floors.walkSoon()
			return round, c.names.copiedIn()
		}
		if c.messages = round.messages; c.found() {
			c.activity.note()
			c.last = round.last
		}
		for i := range c.messages {
			c.messages[i].Handle = c
		}
		return round, nil
	}
}

// claimRound is the result of one claim statement.
type claimRound struct {
	answered, mayHaveCommitted bool
	// noOlderWriter says that every transaction that wrote before this one had ended.
	noOlderWriter bool

	chosen   int
	messages []evtoutbox.ClaimedMessage
	last     place
	woken    int
	// copied says that nothing may be claimed until the outbox has been migrated.
	copied bool

	blocked blockedKeys
	// stalled says that some of the blocked keys are making no progress.
	stalled                    bool
	full, onePriority, tookAll bool
	// next is the first place that may hold something for another claim, if the
	// window is of one priority.
	next place
}

func (c *claim) claimOnce(ctx context.Context, from source) (round claimRound, _ error) {
	sent, finish := false, func(error) {}
	err := c.transact(ctx, func(t *trip) {
		if sent = true; c.copies {
			t.Queue(asCopierSQL)
		}
		if from.small {
			finish = c.queueSmallClaim(t, &round)
		} else {
			c.queueClaim(t, from, &round)
		}
		if c.copies {
			t.queue(listSubscriptionsSQL).Query(allInto(&c.subscriptions, scanSubscription))
		}
	})
	finish(cmp.Or(err, ctx.Err()))
	// The server answers in order, so an ordinary error ahead of the claim's reply rolled it back.
	pgErr, refused := errors.AsType[*pgconn.PgError](err)
	round.mayHaveCommitted = sent && (round.answered || !refused || pgErr.SeverityUnlocalized != "ERROR")
	return round, err
}

func (c *claim) queueClaim(t *trip, from source, round *claimRound) {
	if from.front {
		c.queueReadying(t, &round.woken, func(template string) *pgx.QueuedQuery { return t.queueFiltered(template, c.filter, setAsideStep) }, wakeSQL)
	}
	args := append([]any{c.token, c.req.Lease, from.window, c.req.Limit, int64(c.req.MaxBytes), c.req.SuspectGap}, from.args...)
	t.queueFiltered(strings.Replace(claimSQL, "{source}", from.sql, 1), c.filter, args...).QueryRow(func(row pgx.Row) error {
		err := row.Scan(&round.chosen, &round.blocked.keys, &round.blocked.seqs, &round.stalled,
			&round.full, &round.onePriority, &round.tookAll, &round.next.priority, &round.next.seq, &round.copied)
		round.answered = err == nil
		return err
	})
	// The bodies follow the commit, in the same round trip. Were they returned
	// before it, a client that froze while reading them would keep its locks.
	t.commitAndBegin()
	t.queue(readClaimedSQL, c.token).Query(func(rows pgx.Rows) error { return round.collect(rows) })
	if from.afterwards != nil {
		from.afterwards(t)
	}
	if from.front {
		c.queueEmptyClaimChecks(t)
	}
}

// queueEmptyClaimChecks adds the reads that decide what to do next if the claim is empty.
func (c *claim) queueEmptyClaimChecks(t *trip) {
	c.queueShelfCheck(t)
	if c.req.Only == nil && c.passesOver(c.filter) {
		t.queue(isCrowdedSQL, minToSetAside, c.token).Query(into(&c.worthSettingAside))
	}
}

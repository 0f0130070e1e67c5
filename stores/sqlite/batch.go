package sqlite

import (
	"context"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// isOwnedSQL fences a settle: ?1 is the message's seq and ?2 the claim's token.
const isOwnedSQL = " WHERE seq = ?1 AND claim = ?2"

const (
	deleteSQL = "DELETE FROM {outbox}" + isOwnedSQL

	retainSQL = `
UPDATE {outbox}
SET state = 'published', claim = NULL, finished = finished + 1, retry_at = NULL,
    published_at = {now}, expires_at = {now} + ?3` + isOwnedSQL

	// The gap that is left does not include this attempt.
	clearSuspicionSQL = "cleared = iif(?5, coalesce(started - finished - 1, 0), cleared)"

	retrySQL = `
UPDATE {outbox}
SET state = 'waiting', claim = NULL, finished = finished + 1, failed = failed + ?3, last_error = ?4,
    ` + clearSuspicionSQL + `, retry_at = {now} + ?6` + isOwnedSQL

	abandonSQL = `
UPDATE {outbox}
SET state = 'abandoned', claim = NULL, finished = finished + 1, failed = failed + ?3, last_error = ?4,
    ` + clearSuspicionSQL + `, retry_at = NULL, reason = ?6, frees_key = ?7` + isOwnedSQL

	releaseSQL = "UPDATE {outbox} SET state = 'ready', claim = NULL, started = started - 1" + isOwnedSQL

	findClaimSQL = "SELECT count(*) FROM {claims} WHERE token = ?1"
	extendSQL    = "UPDATE {claims} SET lease_until = {now} + ?2 WHERE token = ?1"
	endClaimSQL  = "DELETE FROM {claims} WHERE token = ?1"
)

// handle is a claimed message's Handle.
type handle struct {
	names      *names
	token, seq int64
}

func seqOf(msg evtoutbox.ClaimedMessage) int64 {
	h, _ := msg.Handle.(handle)
	return h.seq
}

// Settle stores the outcomes, and unparks what waited behind the messages that
// leave their keys' lines.
func (c *claim) Settle(ctx context.Context, s storekit.Settlement) error {
	var (
		owned int
		ready freed
	)
	err := c.write(ctx, func(db *session) {
		if s.Outcome == storekit.Published {
			c.copyToQueues(db, s.Messages)
		}
		for i, msg := range s.Messages {
			changed := c.settleOne(db, s, i)
			if owned += changed; changed > 0 && s.Outcome == storekit.Released {
				ready.seqs = append(ready.seqs, seqOf(msg))
			}
		}
		if owned > 0 {
			ready.keys = s.FreedKeys()
		} else {
			// They may have been erased, or settled by their handlers, so only the claim can tell.
			db.scan(findClaimSQL, []any{c.token}, &owned)
		}
		if s.EndsClaim {
			db.exec(endClaimSQL, c.token)
		}
		execEach(db, unparkSQL, ready.keys)
	})
	c.searchCache.report(ready)
	return lostUnless(owned > 0, err)
}

// settleOne returns the number of rows changed.
func (c *claim) settleOne(db *session, s storekit.Settlement, i int) int {
	seq := seqOf(s.Messages[i])
	switch {
	case s.Outcome == storekit.Released:
		return db.exec(releaseSQL, seq, c.token)
	case s.Outcome == storekit.Published && c.retention > 0:
		return db.exec(retainSQL, seq, c.token, milliseconds(c.retention))
	case s.Outcome == storekit.Published:
		return db.exec(deleteSQL, seq, c.token)
	}
	f := s.Failures[i]
	if f.Abandon != "" {
		return db.exec(abandonSQL, seq, c.token, f.Counted, f.Error, f.ClearsSuspicion, string(f.Abandon), f.FreesKey)
	}
	return db.exec(retrySQL, seq, c.token, f.Counted, f.Error, f.ClearsSuspicion, milliseconds(f.Delay))
}

func (c *claim) Extend(ctx context.Context) error {
	var extended int
	extend := func(db *session) { extended = db.exec(extendSQL, c.token, milliseconds(c.req.Lease)) }
	err := c.inTurn(ctx, c.awaitFirstTurn, transaction(ctx, extend))
	return lostUnless(extended > 0, err)
}

func lostUnless(owned bool, err error) error {
	if err == nil && !owned {
		return evtoutbox.ErrClaimLost
	}
	return err
}

package sqlite

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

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

// batch is one row of the claims table and the messages that carry its token.
type batch struct {
	store    *table
	token    int64
	lease    time.Duration
	messages []evtoutbox.ClaimedMessage

	// unsettled has the messages by seq. It lets the last settle end the claim,
	// which saves Close a transaction.
	unsettled map[int64]evtoutbox.ClaimedMessage
}

func (b *batch) hold(messages []evtoutbox.ClaimedMessage) {
	b.messages = messages
	b.unsettled = make(map[int64]evtoutbox.ClaimedMessage, len(messages))
	for _, msg := range messages {
		b.unsettled[seqOf(msg)] = msg
	}
}

// handle is a claimed message's Handle.
type handle struct {
	names      *names
	token, seq int64
}

func seqOf(msg evtoutbox.ClaimedMessage) int64 {
	h, _ := msg.Handle.(handle)
	return h.seq
}

func (b *batch) Messages() []evtoutbox.ClaimedMessage { return b.messages }

// outcome is a fenced statement for one message.
type outcome struct {
	msg        evtoutbox.ClaimedMessage
	sql        string
	args       []any // From ?3 on.
	leavesLine bool
}

func (b *batch) Ack(ctx context.Context, msgs ...evtoutbox.ClaimedMessage) error {
	ack := outcome{sql: deleteSQL, leavesLine: true}
	if b.store.retention > 0 {
		ack.sql, ack.args = retainSQL, []any{milliseconds(b.store.retention)}
	}
	return b.settle(ctx, ack.forEach(msgs))
}

func (b *batch) Fail(ctx context.Context, failures ...evtoutbox.Failure) error {
	outcomes := make([]outcome, len(failures))
	for i, f := range failures {
		text := evtoutbox.CleanErrorText(f.Error)
		if f.Abandon == "" {
			outcomes[i] = outcome{msg: f.Message, sql: retrySQL, args: []any{f.Counted, text, f.ClearsSuspicion, milliseconds(f.Delay)}}
		} else {
			outcomes[i] = outcome{msg: f.Message, sql: abandonSQL, args: []any{f.Counted, text, f.ClearsSuspicion, string(f.Abandon), f.FreesKey}, leavesLine: f.FreesKey}
		}
	}
	return b.settle(ctx, outcomes)
}

func (b *batch) Release(ctx context.Context, msgs ...evtoutbox.ClaimedMessage) error {
	if err := b.settle(ctx, outcome{sql: releaseSQL}.forEach(msgs)); !errors.Is(err, evtoutbox.ErrClaimLost) {
		return err
	}
	return nil
}

func (b *batch) Close(ctx context.Context) error {
	return b.Release(ctx, slices.Collect(maps.Values(b.unsettled))...)
}

func (o outcome) forEach(msgs []evtoutbox.ClaimedMessage) []outcome {
	outcomes := make([]outcome, len(msgs))
	for i, msg := range msgs {
		outcomes[i], outcomes[i].msg = o, msg
	}
	return outcomes
}

// settle stores the outcomes, and unparks what waited behind the messages that
// leave their keys' lines.
func (b *batch) settle(ctx context.Context, outcomes []outcome) error {
	if len(outcomes) == 0 {
		return nil
	}
	var (
		settled int
		ready   freed
	)
	rest := maps.Clone(b.unsettled)
	err := b.store.write(ctx, func(db *session) error {
		for _, o := range outcomes {
			changed, err := db.exec(o.sql, append([]any{seqOf(o.msg), b.token}, o.args...)...)
			if err != nil {
				return err
			}
			settled += changed
			delete(rest, seqOf(o.msg))
			if changed > 0 && o.leavesLine && o.msg.Ordered() {
				ready.keys = append(ready.keys, o.msg.Key)
			}
			if changed > 0 && o.sql == releaseSQL {
				ready.seqs = append(ready.seqs, seqOf(o.msg))
			}
		}
		if settled == 0 && b.store.names.kind == storekit.KindInbox {
			// Handlers settle their own messages, so only the claim can tell.
			if err := db.query(findClaimSQL, []any{b.token}, []any{&settled}, nil); err != nil {
				return err
			}
		}
		if len(rest) == 0 {
			if _, err := db.exec(endClaimSQL, b.token); err != nil {
				return err
			}
		}
		slices.Sort(ready.keys)
		ready.keys = slices.Compact(ready.keys)
		return unpark(db, ready.keys)
	})
	b.store.finder.report(ready)
	if err != nil {
		return fmt.Errorf("settle: %w", err)
	}
	b.unsettled = rest
	if settled == 0 {
		return evtoutbox.ErrClaimLost
	}
	return nil
}

func (b *batch) Extend(ctx context.Context) error {
	var extended int
	err := b.store.write(ctx, func(db *session) (err error) {
		extended, err = db.exec(extendSQL, b.token, milliseconds(b.lease))
		return err
	})
	if err != nil {
		return fmt.Errorf("extend: %w", err)
	}
	if extended == 0 {
		return evtoutbox.ErrClaimLost
	}
	return nil
}

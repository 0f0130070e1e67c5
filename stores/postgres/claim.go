package postgres

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/evtoutbox/outbox/evtoutbox"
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
	if err := s.fill(ctx, claimed, req); err != nil {
		return nil, fmt.Errorf("claim: %w", err)
	}
	return claimed, nil
}

// fill looks at the window until it has claimed something, or looking again would
// find nothing new.
func (s *table) fill(ctx context.Context, claimed *batch, req evtoutbox.ClaimRequest) error {
	began := time.Now()
	ordinary := len(req.IDs) == 0 && !req.Suspect
	for step := req.Limit; ; step = max(step, shelfStep) {
		var from *bookmark
		if ordinary {
			from = s.bookmark.take()
		}
		found, err := s.claimOnce(ctx, claimed.token, req, from, step)
		// A commit whose wait for the standby is cancelled reports success, with a mere warning.
		if err = cmp.Or(err, ctx.Err()); err != nil {
			claimed.abort(ctx, err)
			return err
		}
		if found.copied {
			return s.names.copiedIn()
		}
		if len(found.messages) != found.chosen {
			// A row changed while the statement ran, or moved before it was read, and so
			// a key's run may have a hole in it.
			if err := claimed.giveBack(ctx); err != nil {
				return err
			}
			continue
		}
		var parked int64
		if ordinary {
			parked, err = s.park(ctx, found.crowding)
		}
		if len(found.messages) > 0 {
			claimed.hold(found.messages)
			if ordinary && found.backlog && found.restored == 0 {
				s.bookmark.leave(claimed, found.next, from, began)
			}
			return nil // Parking can wait for the next claim, so its error is dropped.
		}
		// Being cut off in the middle of a claim would cost its messages an attempt.
		deadline, limited := ctx.Deadline()
		if err != nil || from == nil && parked+found.restored == 0 || limited && time.Until(deadline) < time.Since(began) {
			return err
		}
	}
}

// claimRound is the result of one look at the window.
type claimRound struct {
	chosen   int
	messages []evtoutbox.ClaimedMessage
	crowding blockedKeys
	restored int64
	// copied says that nothing may be claimed until the outbox has been migrated.
	copied bool
	// backlog says that the window was full, and of one priority. Then next is the
	// first place that may hold something for another claim.
	backlog bool
	next    place
}

func (s *table) claimOnce(ctx context.Context, token string, req evtoutbox.ClaimRequest, from *bookmark, step int) (claimRound, error) {
	var (
		round claimRound
		batch pgx.Batch
		ids   []string
	)
	if len(req.IDs) > 0 {
		ids = storable(req.IDs)
	}
	sql, window, sourceArgs := claimReadySQL, max(req.Limit, minWindow), []any(nil)
	switch {
	case req.Suspect:
		sql, window, sourceArgs = claimSuspectSQL, 1, []any{ids}
	case ids != nil:
		sql, window, sourceArgs = claimIDsSQL, len(ids), []any{ids}
	case from != nil:
		sql, sourceArgs = claimBookmarkSQL, []any{from.priority, from.seq}
	}
	skip := storable(req.SkipTopics)
	s.queueTransaction(&batch, func() {
		if ids == nil && !req.Suspect {
			s.queueSorting(&batch, skip, step, &round.restored)
		}
		args := append([]any{token, req.Lease, window, req.Limit, int64(req.MaxBytes), skip, req.SuspectGap}, sourceArgs...)
		batch.Queue(s.names.sql(sql), args...).QueryRow(func(row pgx.Row) error {
			return row.Scan(&round.chosen, &round.crowding.keys, &round.crowding.seqs, &round.backlog, &round.next.priority, &round.next.seq, &round.copied)
		})
	})
	// The bodies follow the commit, in the same round trip. Were they returned
	// before it, a client that froze while reading them would keep its locks.
	s.queueTransaction(&batch, func() {
		batch.Queue(s.names.sql(readClaimedSQL), token).Query(func(rows pgx.Rows) (err error) {
			round.messages, err = collectClaimed(rows, round.chosen)
			return err
		})
	})
	err := s.send(ctx, &batch)
	return round, err
}

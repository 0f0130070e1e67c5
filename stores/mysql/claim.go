package mysql

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Claim implements [evtoutbox.Store]. It honours every hint.
func (t *table) Claim(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, error) {
	return t.claim(ctx, req, &claim{})
}

func (t *table) claim(ctx context.Context, req evtoutbox.ClaimRequest, c *claim) (evtoutbox.Batch, error) {
	req = req.WithDefaults()
	if req.Limit = min(req.Limit, evtoutbox.MaxPerRequest); req.Limit <= 0 && ctx.Err() == nil {
		return storekit.Unowned(), nil
	}
	if err := t.releaseUnconfirmed(ctx); err != nil {
		return nil, err
	}
	parts := surveyClaimable
	if t.wasEmpty.Load() { // In a drain, the ready lane's front is full of deleted entries that would be crossed twice.
		parts |= surveyReady
	}
	v, err := t.survey(ctx, "claim", parts)
	if err != nil {
		return nil, err
	} else if !v.mayClaim() {
		t.draining.Store(false)
		return storekit.Unowned(), nil
	}

	c.table, c.token, c.lease, c.began = t, randomToken(), req.Lease, time.Now()
	batch, sent := storekit.Unowned(), false
	err = t.use(ctx, "claim", func(s *session) {
		if v.floor.Valid {
			t.loadFloor(s)
		}
		chosen := c.find(s, req, v)
		t.draining.Store(len(chosen) == req.Limit && req.Limit >= 100)
		if t.wasEmpty.Store(len(chosen) == 0); len(chosen) == 0 {
			return
		}
		if s.floorWasRemoved() { // A repair may have put a message back in front of these.
			s.floor = floor{}
			if chosen = c.find(s, req, v); len(chosen) == 0 {
				return
			}
		}
		if t.kind == storekit.KindOutbox { // After the choice, so that a message written since a Subscribe is copied.
			if c.subscriptions = s.subscriptions(); len(c.subscriptions) > 0 && !c.copies {
				s.fail(storekit.ErrSubscribed)
			}
		}
		if req.Suspect && req.Peek {
			batch = storekit.Unowned(chosen[0].id)
			return
		}
		t.advanceFloor(s, chosen)
		var msgs []evtoutbox.ClaimedMessage
		lock := s.readToLock(chosen)
		sent = s.transact(func() { msgs = c.take(s, chosen, lock()) }) && len(msgs) > 0
		batch = storekit.NewBatch(c, msgs, storekit.MessageID)
	})
	if sent {
		t.noteCommit(c, err)
	}
	if err != nil {
		if sent { // The relay may be stopping, and never call again.
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
			defer cancel()
			_ = t.releaseUnconfirmed(ctx)
		}
		return nil, err
	}
	return batch, nil
}

// bookmark is where a full claim ended. While that claim is open, the next claim begins there. It
// then skips the messages in flight, and the deleted rows that the server has yet to purge.
type bookmark struct {
	last entry

	// until is when a claim must begin at the front again, to find late commits.
	until time.Time
}

// find chooses the messages for a claim.
//
// In a backlog on few keys, every message is behind one that is in flight. So while a recent
// claim is open, claims spend at most a tenth of their time reading past blocked keys.
func (c *claim) find(s *session, req evtoutbox.ClaimRequest, v survey) []entry {
	t, q := c.table, s.newSearch(req, v)
	if req.Only != nil || req.Suspect || len(req.IDs) > 0 {
		return q.promoteAndChoose(v)
	}
	usual := evtoutbox.ClaimRequest{SuspectGap: req.SuspectGap, SkipTopics: slices.Concat(req.SkipTopics, q.paused), SkipPatterns: slices.Clone(req.SkipPatterns)}
	var mark bookmark
	t.mu.Lock()
	if t.latest != nil && c.began.Sub(t.latest.began) < min(time.Second, t.latest.lease) { // After its lease, it may have been freed.
		if q.onePage = c.began.Before(t.searchAt); c.began.Before(t.latest.bookmark.until) && reflect.DeepEqual(usual, t.usual) {
			mark, q.from = t.latest.bookmark, &mark.last
		}
	}
	t.usual = usual
	t.mu.Unlock()

	chosen := q.promoteAndChoose(v)
	if q.from == nil {
		mark.until = c.began.Add(500 * time.Millisecond)
	}
	if len(chosen) == req.Limit && len(q.best) > 0 {
		c.bookmark = bookmark{last: q.best[len(q.best)-1], until: mark.until}
	}
	if q.readPastBlocked && !q.onePage {
		t.mu.Lock()
		t.searchAt = time.Now().Add(10 * time.Since(c.began))
		t.mu.Unlock()
	}
	return chosen
}

// startOver makes the next claim ignore the bookmark.
func (t *table) startOver() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.latest = nil
}

// readToLock returns a function that locks those of the entries that are free, and gives their rows.
// It reads large rows beforehand, so that no lock is held while they cross a slow link.
func (s *session) readToLock(entries []entry) func() map[string]row {
	ids, bytes := each(entries, entryID), 0
	for _, e := range entries {
		bytes += e.size
	}
	if bytes <= 512<<10 {
		return func() map[string]row { return rowsByID(s.fetch(withPayload, ids, skipLocked)) }
	}
	rows := rowsByID(s.fetch(withPayload, ids, ""))
	return func() map[string]row {
		locked := s.lock(ids)
		maps.DeleteFunc(rows, func(id string, r row) bool { return locked[id] != r.version() })
		return rows
	}
}

// take claims the chosen messages that are unchanged since they were read. It leaves no gap in a line.
func (c *claim) take(s *session, chosen []entry, rows map[string]row) (msgs []evtoutbox.ClaimedMessage) {
	var seqs []string
	broken := map[string]bool{}
	for _, e := range chosen {
		if r := rows[e.id]; r.version() != e.version || broken[e.line] {
			broken[e.line] = e.line != ""
		} else {
			msg := r.Take("", time.Time{})
			msg.Handle = c
			msgs, c.ids, seqs = append(msgs, msg), append(c.ids, e.id), append(seqs, strconv.FormatInt(e.seq, 10))
		}
	}
	if len(msgs) > 0 {
		s.update(c.ids, fmt.Sprintf("claim = %d, started = started + 1, revision = revision + 1, placed = IF(placed = %s, %s, placed)", c.token, laneParked, laneReady))
		c.insert(s, strings.Join(seqs, ","))
		c.lowestSeq = lowestSeq(chosen)
	}
	return msgs
}

// insert writes the claim's row, in the slot of one of this store's earlier claims if possible.
func (c *claim) insert(s *session, seqs string) {
	t := c.table
	t.mu.Lock()
	if c.slot = randomToken(); len(t.freeSlots) > 0 {
		last := len(t.freeSlots) - 1
		c.slot, t.freeSlots = t.freeSlots[last], t.freeSlots[:last]
	}
	t.mu.Unlock()
	s.exec(fmt.Sprintf("INSERT INTO %s (slot, token, taken_at, lease_until, seqs) VALUES (%d, %d, %s, %s, '%s')", s.claims, c.slot, c.token, nowSQL, fromNow(c.lease), seqs))
	if s.ignoreError(errDuplicateKey) { // A failover has undone the end of the slot's last claim.
		c.insert(s, seqs)
	}
}

// noteCommit remembers a claim whose commit was sent.
func (t *table) noteCommit(c *claim, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil {
		t.unconfirmed = append(t.unconfirmed, c)
	} else {
		t.latest = c
	}
}

// releaseUnconfirmed releases the claims whose commits got no answer, so that they count as no
// attempt and no crash. Locking a claim's row waits until that commit has succeeded or failed.
func (t *table) releaseUnconfirmed(ctx context.Context) error {
	t.mu.Lock()
	unconfirmed := slices.Clone(t.unconfirmed)
	t.mu.Unlock()
	for _, c := range unconfirmed {
		msgs := each(c.ids, func(id string) evtoutbox.ClaimedMessage {
			return evtoutbox.ClaimedMessage{Message: evtoutbox.Message{ID: id}}
		})
		err := c.Settle(ctx, storekit.Settlement{Outcome: storekit.Released, Messages: msgs, EndsClaim: true})
		if err != nil && !errors.Is(err, evtoutbox.ErrClaimLost) {
			return fmt.Errorf("an earlier claim's commit got no answer, as when it waits for a replica: %w", cmp.Or(ctx.Err(), err))
		}
		t.mu.Lock()
		t.unconfirmed = slices.DeleteFunc(t.unconfirmed, func(other *claim) bool { return other == c })
		t.mu.Unlock()
	}
	return nil
}

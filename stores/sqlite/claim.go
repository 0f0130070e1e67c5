package sqlite

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Where candidates come from. The statements of a claim share their arguments:
// ?1 IDs, ?2 topics to skip, ?3 suspect gap.
const (
	fromReadySQL = `{outbox} AS message INDEXED BY {ready index} WHERE {is ready}`

	skippedTopicsSQL = "SELECT value FROM json_each(?2) UNION ALL SELECT topic FROM {paused}"

	// The others read past whatever was set aside, which only steers discovery.
	isAllowedSQL = `state NOT IN ('claimed', 'abandoned', 'published')
  AND coalesce(retry_at, deliver_after, 0) <= {now}
  AND topic NOT IN (` + skippedTopicsSQL + `)`

	fromIDsSQL = byIDsSQL + ` WHERE started - finished < ?3 AND ` + isAllowedSQL

	fromSuspectsSQL = `{outbox} AS message INDEXED BY {interrupted index}
WHERE {is interrupted} AND started - finished >= ?3 AND ` + isAllowedSQL + `
  AND (?1 IS NULL OR id IN (SELECT value FROM json_each(?1)))
  AND ` + previousSQL + ` IS NULL`
)

// source is one way to find candidates.
type source struct {
	// anySQL says whether there is work, and candidatesSQL lists it, best first.
	anySQL, candidatesSQL string
}

func newSource(from, orElse string) source {
	return source{
		anySQL:        "SELECT EXISTS (SELECT 1 FROM " + from + ")" + orElse,
		candidatesSQL: "SELECT " + candidateColumns + " FROM " + from + " ORDER BY priority DESC, seq",
	}
}

var (
	readySource   = newSource(fromReadySQL, " OR EXISTS ("+restorableSQL+")")
	idSource      = newSource(fromIDsSQL, "")
	suspectSource = newSource(fromSuspectsSQL, "")
)

const (
	leaseSQL       = "INSERT INTO {claims} (token, lease_until) VALUES (?1, {now} + ?2)"
	takeSQL        = "UPDATE {outbox} SET state = 'claimed', claim = ?2, started = started + 1 WHERE seq = ?1"
	readClaimedSQL = "SELECT " + messageColumns + " FROM {outbox} INDEXED BY {claimed index} WHERE state = 'claimed' AND claim = ?1"
)

// Claim implements [evtoutbox.Store].
func (s *table) Claim(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	req = req.WithDefaults()
	// A counter would repeat its tokens after the file was restored from a backup.
	claimed := &batch{store: s, token: rand.Int64(), lease: req.Lease}
	if req.Limit <= 0 {
		return claimed, nil
	}
	from, args := readySource, []any{nil, jsonList(req.SkipTopics), req.SuspectGap}
	if len(req.IDs) > 0 {
		from, args[0] = idSource, jsonList(req.IDs)
	}
	if req.Suspect {
		from = suspectSource
	}
	for began := time.Now(); ; {
		var (
			messages []evtoutbox.ClaimedMessage
			moved    int
		)
		found, err := s.exists(ctx, from.anySQL, args...)
		if found {
			err = s.write(ctx, func(db *session) (err error) {
				messages, moved, err = claimed.claimOnce(db, req, from, args)
				return err
			})
		}
		if err != nil {
			return nil, fmt.Errorf("claim: %w", err)
		}
		deadline, limited := ctx.Deadline()
		if len(messages) > 0 || moved == 0 || limited && time.Until(deadline) < time.Since(began) {
			claimed.hold(messages)
			return claimed, nil
		}
	}
}

// claimOnce takes one bounded look at the candidates. It also returns how many
// messages it moved into or out of the ready index, after which another look may
// find more.
func (b *batch) claimOnce(db *session, req evtoutbox.ClaimRequest, from source, args []any) (_ []evtoutbox.ClaimedMessage, moved int, err error) {
	if req.SkipTopics, err = values[string](db, skippedTopicsSQL, args...); err != nil {
		return nil, 0, err
	}
	choice := newChoice(db, req, from == readySource)
	if choice.sorting {
		if moved, err = restore(db, args, req.Limit); err != nil {
			return nil, 0, err
		}
	}
	if err := choice.walk(from.candidatesSQL, args); err != nil {
		return nil, 0, err
	}
	if choice.sorting {
		if err := setStates(db, choice.aside); err != nil {
			return nil, 0, err
		}
		moved += len(choice.aside)
	}
	messages, err := b.take(db, choice.places)
	return messages, moved, err
}

// take claims the messages, given by seq, and returns each at its place.
func (b *batch) take(db *session, places map[int64]int) ([]evtoutbox.ClaimedMessage, error) {
	if len(places) == 0 {
		return nil, nil
	}
	for seq := range places {
		if _, err := db.exec(takeSQL, seq, b.token); err != nil {
			return nil, err
		}
	}
	var row messageRow
	messages := make([]evtoutbox.ClaimedMessage, len(places))
	err := db.query(readClaimedSQL, []any{b.token}, row.targets(), func() error {
		msg := row.decode()
		msg.Handle = handle{names: b.store.names, token: b.token, seq: row.seq}
		messages[places[row.seq]] = msg
		return nil
	})
	if err == nil {
		_, err = db.exec(leaseSQL, b.token, milliseconds(b.lease))
	}
	return messages, err
}

package mongodb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

// A seq is a reading of the cluster's clock, and a dump or a copy keeps it. If the old
// cluster's clock was ahead, what is enqueued on the new one sorts before what was
// moved. This file finds that, and gives the moved messages earlier numbers.

var (
	errBeingRenumbered = errors.New("another relay is renumbering the messages")

	// isNumbered matches the messages whose seq still decides when they are sent.
	isNumbered = join(isUnfinished, doc("deliver_after", nil), doc("seq", doc("$gt", bson.Timestamp{})))

	// renumbering is a ticket of no message, which one relay holds at a time.
	renumbering = ticket{id: noID}
)

// checkClock calls renumberIfMoved once a second. It waits longer, up to ten, when deleted index
// entries make the check slow, so that it takes about a hundredth of the time.
func (s *table) checkClock(ctx context.Context) (moved bool, err error) {
	if until := s.clockGoodUntil.Load(); until != nil && time.Now().Before(*until) {
		return false, nil
	}
	began := time.Now()
	if moved, err = s.renumberIfMoved(ctx); err == nil && !moved {
		s.clockGoodUntil.Store(new(began.Add(min(max(100*time.Since(began), time.Second), 10*time.Second))))
	}
	return moved, err
}

func (s *table) renumberIfMoved(ctx context.Context) (moved bool, err error) {
	newest, now, err := s.readNumbered(ctx, listedIndex.Name, sortBy(doc("seq", -1)), limit(1))
	if err != nil || len(newest) == 0 || newest[0].seq <= now {
		return false, err
	}
	if err := s.renumber(ctx, now); err != nil {
		return false, fmt.Errorf("renumber messages that were moved from a cluster whose clock is ahead (if time runs out, run migrate): %w", err)
	}
	return true, nil
}

// readNumbered also returns the cluster's time, which each reply brings. A seq that is
// ahead of that was given elsewhere.
func (s *table) readNumbered(ctx context.Context, hint any, stages ...bson.D) (found []candidate, now sequence, err error) {
	err = s.db.Client().UseSession(ctx, func(ctx context.Context) error {
		stored, err := s.messages.find(ctx, hint, slices.Concat([]bson.D{match(isNumbered)}, stages, []bson.D{project("_id", "seq", "ordering_key")})...)
		clock := mongo.SessionFromContext(ctx).ClusterTime().Lookup("$clusterTime", "clusterTime")
		found, now = column(stored, decodeCandidate), cmp.Or(sequenceOf(clock), lastSeq)
		return err
	})
	return found, now, err
}

// renumber goes from the oldest to the newest, so the moved messages are in order at
// every step, and any relay can finish what another began.
func (s *table) renumber(ctx context.Context, began sequence) error {
	// The lease must cover the read of the whole collection.
	lease := 10 * time.Minute
	if deadline, limited := ctx.Deadline(); limited {
		lease = min(lease, time.Until(deadline)+repairLease)
	}
	lock := s.newClaim(lease)
	if err := lock.open(ctx, []ticket{renumbering}, isRepairs); mongo.IsDuplicateKeyError(err) {
		return errBeingRenumbered
	} else if err != nil {
		return err
	}
	defer lock.abort(ctx, nil)
	stored, now, err := s.readNumbered(ctx, doc("$natural", 1))
	if err != nil {
		return err
	}
	late, next := planRenumbering(stored, began, now)
	for some := range slices.Chunk(late, wideWindow) {
		if err := lock.Extend(ctx); err != nil {
			return err
		}
		if _, err := s.messages.durable().BulkWrite(ctx, column(some, func(m candidate) mongo.WriteModel {
			next++
			return mongo.NewUpdateOneModel().SetHint(idIndex).
				SetFilter(join(doc("_id", doc("$eq", m.id)), doc("seq", m.seq.timestamp()))).SetUpdate(set(doc("seq", next.timestamp())))
		})); err != nil {
			return err
		}
	}
	return nil
}

// planRenumbering returns the moved messages that need an earlier seq, oldest first, and the seq
// after which they belong. It is given all messages in the order in which they were inserted
// here, and the cluster's time before and after they were read.
func planRenumbering(stored []candidate, began, now sequence) (late []candidate, after sequence) {
	moved, firstOwn := splitMoved(stored, now)
	limit := max(min(firstOwn, began)/second, 1) * second
	after = limit - second/2 // No cluster counts that far within a second.
	for _, m := range moved {
		if m.seq >= limit {
			late = append(late, m)
		} else {
			after = max(after, m.seq)
		}
	}
	slices.SortFunc(late, bySeq)
	return late, after
}

// splitMoved returns the messages that came from elsewhere, and the lowest seq of the
// others. Every message up to the last one whose seq is in the future was moved. If the copy
// shuffled the messages, a later one that is older than a moved message was moved too.
func splitMoved(stored []candidate, now sequence) (moved []candidate, firstOwn sequence) {
	end := len(stored)
	for end > 0 && stored[end-1].seq <= now {
		end--
	}
	var (
		lastOnKey            = map[string]sequence{}
		shuffled             bool
		newest, newestPassed sequence
	)
	for _, m := range stored[:end] {
		// Writers on different keys can pass each other, though only by a moment.
		newest = max(newest, m.seq)
		shuffled = shuffled || m.key != "" && m.seq < lastOnKey[m.key] || newest-m.seq > 2*second
		if lastOnKey[m.key] = m.seq; m.seq <= now {
			newestPassed = max(newestPassed, m.seq)
		}
	}
	moved, firstOwn = slices.Clip(stored[:end]), lastSeq
	for _, m := range stored[end:] {
		if shuffled && m.seq < newestPassed {
			moved = append(moved, m)
		} else {
			firstOwn = min(firstOwn, m.seq)
		}
	}
	return moved, firstOwn
}

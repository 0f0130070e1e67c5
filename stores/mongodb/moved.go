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
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// A seq is a reading of the cluster's clock, and a dump or a copy keeps it. If the old
// cluster's clock was ahead, what is enqueued on the new one sorts before what was
// moved. This file finds that, and gives the moved messages earlier numbers.

// second is the difference between seqs that are a second apart.
const second sequence = 1 << 32

// clockCheckInterval spares a busy relay a command for each claim.
const clockCheckInterval = time.Second

var (
	errBeingRenumbered = errors.New("another relay is renumbering the messages")

	// isNumbered matches the messages whose seq still decides when they are sent.
	isNumbered = join(isUnfinished, doc("deliver_after", nil), doc("seq", doc("$gt", bson.Timestamp{})))

	// renumbering is a ticket of no message, which one relay holds at a time.
	renumbering = ticket{id: noID}
)

// checkClock is renumberIfMoved, at most once in each clockCheckInterval while all is well.
func (s *table) checkClock(ctx context.Context) (moved bool, err error) {
	if until := s.clockGoodUntil.Load(); until != nil && time.Now().Before(*until) {
		return false, nil
	}
	until := time.Now().Add(clockCheckInterval)
	if moved, err = s.renumberIfMoved(ctx); err == nil && !moved {
		s.clockGoodUntil.Store(&until)
	}
	return moved, err
}

func (s *table) renumberIfMoved(ctx context.Context) (moved bool, err error) {
	newest, err := s.readNumbered(ctx, listedIndex.name, sortBy(doc("seq", -1)), limit(1))
	if err != nil || len(newest) == 0 || !newest[0].ahead {
		return false, err
	}
	if err := s.renumber(ctx); err != nil {
		return false, fmt.Errorf("renumber messages that were moved from a cluster whose clock is ahead (if time runs out, run migrate): %w", err)
	}
	return true, nil
}

// numbered is a message's place in the order.
type numbered struct {
	candidate

	// ahead means that the cluster's clock had not reached the seq, so it was given elsewhere.
	ahead bool
}

func (s *table) readNumbered(ctx context.Context, hint any, stages ...bson.D) (found []numbered, err error) {
	err = s.db.Client().UseSession(ctx, func(ctx context.Context) error {
		cursor, err := s.messages.Aggregate(ctx, slices.Concat([]bson.D{match(isNumbered)}, stages, []bson.D{project("_id", "seq", "ordering_key")}),
			options.Aggregate().SetHint(hint).SetBatchSize(oneBatch))
		if err != nil {
			return err
		}
		defer cursor.Close(ctx)
		for cursor.Next(ctx) {
			// Each reply brings the time, which is no earlier than any seq that this cluster gave.
			now := sequenceOf(mongo.SessionFromContext(ctx).ClusterTime().Lookup("$clusterTime", "clusterTime"))
			c := decodeCandidate(cursor.Current)
			found = append(found, numbered{candidate: c, ahead: now != 0 && c.seq > now})
		}
		return cursor.Err()
	})
	return found, err
}

// renumber goes from the oldest to the newest, so the moved messages are in order at
// every step, and any relay can finish what another began.
func (s *table) renumber(ctx context.Context) error {
	// The lease must cover the read of the whole collection.
	lease := 10 * time.Minute
	if deadline, limited := ctx.Deadline(); limited {
		lease = min(lease, time.Until(deadline)+repairLease)
	}
	lock := s.newBatch(lease)
	if err := lock.open(ctx, s.claims.durable, []ticket{renumbering}, isRepairs); mongo.IsDuplicateKeyError(err) {
		return errBeingRenumbered
	} else if err != nil {
		return err
	}
	defer lock.abort(ctx)
	hello, err := s.db.RunCommand(ctx, doc("hello", 1)).Raw()
	if err != nil {
		return err
	}
	stored, err := s.readNumbered(ctx, doc("$natural", 1))
	if err != nil {
		return err
	}
	late, next := planRenumbering(stored, sequenceOf(hello.Lookup("$clusterTime", "clusterTime")))
	for some := range slices.Chunk(late, wideWindow) {
		if err := lock.Extend(ctx); err != nil {
			return err
		}
		if _, err := s.messages.durable.BulkWrite(ctx, column(some, func(m numbered) mongo.WriteModel {
			next++
			return mongo.NewUpdateOneModel().SetHint(idIndex).
				SetFilter(join(doc("_id", doc("$eq", m.id.value())), doc("seq", m.seq.timestamp()))).SetUpdate(set(doc("seq", next.timestamp())))
		})); err != nil {
			return err
		}
	}
	return nil
}

// planRenumbering is given the messages in the order in which they were inserted here.
// It returns the moved ones that do not sort before all that was or will be enqueued
// here, oldest first, and the seq after which they belong.
func planRenumbering(stored []numbered, now sequence) (late []numbered, after sequence) {
	moved, firstOwn := splitMoved(stored)
	limit := max(min(firstOwn, now)/second, 1) * second
	after = limit - second/2 // No cluster counts that far within a second.
	for _, m := range moved {
		if m.seq >= limit {
			late = append(late, m)
		} else {
			after = max(after, m.seq)
		}
	}
	slices.SortFunc(late, func(a, b numbered) int { return cmp.Compare(a.seq, b.seq) })
	return late, after
}

// splitMoved returns the messages that came from elsewhere, and the lowest seq of the
// others. All up to the last that is ahead were moved. If the copy was not made in the
// order of writing, then so were those after it that are older than a moved one.
func splitMoved(stored []numbered) (moved []numbered, firstOwn sequence) {
	end := len(stored)
	for end > 0 && !stored[end-1].ahead {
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
		if lastOnKey[m.key] = m.seq; !m.ahead {
			newestPassed = max(newestPassed, m.seq)
		}
	}
	moved, firstOwn = slices.Clip(stored[:end]), ^sequence(0)
	for _, m := range stored[end:] {
		if shuffled && m.seq < newestPassed {
			moved = append(moved, m)
		} else {
			firstOwn = min(firstOwn, m.seq)
		}
	}
	return moved, firstOwn
}

package postgres

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/jackc/pgx/v5"
)

// A search finds messages that the front of the ready index does not show: those on
// the shelf, behind blocked keys, or among other topics. It writes and locks nothing.
// What it finds is then claimed by ID, under all of a claim's rules.

const (
	maxSearchStep  = 32768 // Messages read from one index by one statement.
	maxSearchLanes = 2048  // Shelved topics read by one statement.
)

// lane is the ready index or one shelved topic, and how far it has been read.
type lane struct {
	topic string
	after place
	// next is roughly where the lane's next message lies.
	next place
}

var beforeAll = place{priority: math.MaxInt16 + 1}

// searchRound is the result of one step along the lanes.
type searchRound struct {
	// ids can be claimed together.
	ids []string
	// onward is where they begin, or else the place after what was read of the ready index.
	onward place

	// The lanes that have more, by number, and the last place read in each.
	numbers, priorities []int32
	seqs                []int64

	crowding blockedKeys
	// stalled says that some key is not moving, and anyBlocked that any message has to wait.
	stalled, anyBlocked bool
}

// These are the numbers of the lanes that are not topics, which count from one.
const readyLane, dueLane = 0, -1

// takeOnly is for a probe, or for a route that other claims skip.
func (c *claimer) takeOnly(ctx context.Context, shelved []shelvedTopic) error {
	// A search takes parked followers where they lie, so only heads need come back.
	c.claimed.unparkStep, c.claimed.behindCrowd = 1, true
	if c.req.Newest {
		if err := c.takeNewest(ctx, shelved); err != nil || c.found() {
			return err
		}
	}
	return c.search(ctx, shelved)
}

// search reads ever longer steps until it has claimed something or read everything.
func (c *claimer) search(ctx context.Context, shelved []shelvedTopic) error {
	var (
		ready    = &lane{after: beforeAll}
		lanes    = column(shelved, func(t shelvedTopic) lane { return lane{topic: t.name, after: beforeAll, next: t.first} })
		lost     = []string{} // Another transaction had these locked.
		readPast = 0
	)
	for step := max(c.req.Limit, minWindow); ; {
		slices.SortFunc(lanes, func(a, b lane) int { return a.next.compare(b.next) })
		nearest := lanes[:min(len(lanes), step, maxSearchLanes)]
		topics := column(nearest, func(l lane) string { return l.topic })
		round, err := c.searchOnce(ctx, ready, nearest, step, lost)
		if err != nil {
			return err
		}
		if readPast >= largeCrowd && round.onward.seq > 0 {
			c.markCrowd(round.onward)
		}
		if len(round.ids) > 0 {
			from := fromIDs(round.ids)
			from.afterwards = func(batch *pgx.Batch) { c.queueRefresh(batch, topics) }
			_, err = c.take(ctx, from)
			if lost = append(lost, round.ids...); err != nil || c.found() || c.outOfTime(ctx) {
				return err
			}
			continue
		}
		if err := c.refresh(ctx, topics); err != nil {
			return err
		}
		if round.anyBlocked && len(round.crowding.keys) == 0 {
			return nil // These keys were claimed a moment ago, and will soon move or count as stalled.
		}

		// What has come due is read from its start each time, so only a longer step sees more.
		moreDue := step < maxSearchStep && slices.Contains(round.numbers, dueLane)
		if ready != nil && round.stalled && len(shelved) == 0 && c.req.Only == nil {
			readPast += step
		}
		ready, lanes = round.advance(nearest, lanes[len(nearest):])
		if ready == nil && len(lanes) == 0 && !moreDue || c.outOfTime(ctx) {
			return nil
		}
		step = max(step, min(8*step, maxSearchStep))
	}
}

// advance returns the lanes that are left to read after this round.
func (r searchRound) advance(read, unread []lane) (ready *lane, lanes []lane) {
	for i, number := range r.numbers {
		last := place{priority: r.priorities[i], seq: r.seqs[i]}
		if number == readyLane {
			ready = &lane{after: last}
		} else if number != dueLane {
			lanes = append(lanes, lane{topic: read[number-1].topic, after: last, next: last})
		}
	}
	return ready, append(lanes, unread...)
}

func (c *claimer) searchOnce(ctx context.Context, ready *lane, lanes []lane, step int, lost []string) (round searchRound, err error) {
	after := place{priority: math.MinInt16 - 1}
	if ready != nil {
		after = ready.after
	}
	q := query{args: []any{
		c.req.SuspectGap, lost, max(c.req.Limit, len(lost)), step, after.priority, after.seq,
		// Twice a lane's share, since topics are seldom even.
		min(step, 2*step/max(len(lanes), 1)),
		column(lanes, func(l lane) string { return l.topic }),
		column(lanes, func(l lane) int32 { return l.after.priority }),
		column(lanes, func(l lane) int64 { return l.after.seq }),
	}}
	sql := c.names.sql(q.filtered(searchSQL, c.filter))
	err = c.transact(ctx, func(batch *pgx.Batch) {
		batch.Queue(sql, q.args...).QueryRow(func(row pgx.Row) error {
			return row.Scan(&round.ids, &round.onward.priority, &round.onward.seq, &round.numbers, &round.priorities, &round.seqs,
				&round.crowding.keys, &round.crowding.seqs, &round.stalled, &round.anyBlocked)
		})
		c.queueLookAround(batch)
	})
	c.noteCrowding(round.crowding)
	return round, err
}

// takeNewest claims the first message on a recent one's key: the least tried, and then the newest.
func (c *claimer) takeNewest(ctx context.Context, shelved []shelvedTopic) error {
	slices.SortFunc(shelved, func(a, b shelvedTopic) int {
		return cmp.Compare(max(b.newest, b.first.seq), max(a.newest, a.first.seq))
	})
	shelved = shelved[:min(len(shelved), minWindow)]
	q := query{args: []any{
		c.req.SuspectGap, minWindow, minWindow / max(len(shelved), 1),
		column(shelved, func(t shelvedTopic) string { return t.name }),
		column(shelved, func(t shelvedTopic) int32 { return t.first.priority }),
	}}
	sql := c.names.sql(q.filtered(newestSQL, c.filter))
	var ids []string
	err := c.transact(ctx, func(batch *pgx.Batch) {
		batch.Queue(sql, q.args...).QueryRow(func(row pgx.Row) error { return row.Scan(&ids) })
	})
	if err == nil && len(ids) > 0 {
		_, err = c.take(ctx, fromIDs(ids))
	}
	return err
}

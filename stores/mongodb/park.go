package mongodb

import (
	"context"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// A claim looks at a bounded window of the ready index, so messages that cannot
// go yet are kept out of that index:
//
//   - waiting, or pending with a deliver_after: until their time comes;
//   - shelved: while claims skip their topic;
//   - parked: while they are behind a blocked message on their key.
//
// This only steers what a claim finds. Order never depends on it.

const (
	// crowd is the number of messages from which moving them is worth the writes.
	crowd = 16
	// stalledAfter is the age from which a claim no longer counts as about to end.
	stalledAfter = 900 * time.Millisecond
	// unparkStep is the most messages of one key to bring back at a time.
	unparkStep = 256
	// probeStep is the size of a claim that probably probes a topic that is down.
	probeStep = 2 * crowd
	// sweepStep is the number of parked keys that one sweep looks at.
	sweepStep = 1000
)

func (s *table) move(ctx context.Context, ids []documentID, from bson.D, to string) (int, error) {
	if len(ids) == 0 {
		return 0, nil
	}
	return update(ctx, s.messages.Collection, among(ids, from), set(doc("status", to)))
}

// restore makes ready what has come due, and up to step messages from the front
// of each shelved topic that is not skipped.
func (s *table) restore(ctx context.Context, v survey, step int) error {
	for _, timed := range []timer{scheduledTimer, retryTimer} {
		if !v.found[timed.field] {
			continue
		}
		from := timed.dueBy(v.now)
		ids, err := s.messages.ids(ctx, timedIndex.name, match(from), sortBy(timedIndex.key), limit(wideWindow))
		if err == nil && len(ids) == 0 {
			from = timed.filter
			ids, err = s.misdated(ctx, timed)
		}
		if err != nil {
			return err
		}
		if _, err := s.move(ctx, ids, from, stateReady); err != nil {
			return err
		}
	}
	if !v.found[shelvedIndex.name] {
		return nil
	}
	var ids []documentID
	for done := slices.Clone(v.skip); len(ids)+step <= maxIDs; {
		var topics []string
		err := s.messages.each(ctx, shelvedIndex.name, []bson.D{
			match(isShelved, notIn("topic", done)), sortBy(byShelf), limit(step), project("_id", "topic"),
		}, func(found bson.Raw) {
			ids, topics = append(ids, idOf(found.Lookup("_id"))), append(topics, text(found.Lookup("topic")))
		})
		if err != nil {
			return err
		}
		if len(topics) < step {
			break
		}
		// The last topic has not had its share, unless it had the whole step.
		topics = slices.Compact(topics)
		done = append(done, topics[:max(1, len(topics)-1)]...)
	}
	_, err := s.move(ctx, ids, isShelved, stateReady)
	return err
}

// setAside shelves and parks what a claim could not take, once it crowds the
// window, and returns the number of messages moved.
func (s *table) setAside(ctx context.Context, skipped []candidate, blocked map[string]*run, full bool, v survey) (int, error) {
	total := len(skipped)
	for _, r := range blocked {
		total += len(r.candidates) - r.clear
	}
	if total < crowd {
		return 0, nil
	}
	shelved, err := s.move(ctx, column(skipped, func(c candidate) documentID { return c.id }), isReady, stateShelved)
	if err != nil {
		return 0, err
	}
	if slices.ContainsFunc(skipped, func(c candidate) bool { return c.epoch > 0 }) {
		s.probing.Store(true)
	}
	keys := worthParking(blocked, full, v)
	var followers []documentID
	for _, key := range keys {
		r := blocked[key]
		for _, c := range r.candidates[r.clear:] {
			followers = append(followers, c.id)
		}
	}
	parked, err := s.move(ctx, followers, isReady, stateParked)
	if err != nil {
		return 0, err
	}
	// A settle looks for parked messages after its write, and this looks for
	// settled heads after its own, so one of the two sees the other.
	return shelved + parked, s.unpark(ctx, keys)
}

// worthParking returns the keys that have a stalled blocker, or a long queue that may
// hide others beyond a full window. A queue behind a fresh claim is how a busy outbox
// always looks.
func worthParking(blocked map[string]*run, full bool, v survey) (keys []string) {
	fresh := make(map[sequence]bool, len(v.held))
	for t, claimedAt := range v.held {
		fresh[t.seq] = fresh[t.seq] || v.now.Sub(claimedAt) < stalledAfter
	}
	for key, r := range blocked {
		if full && len(r.candidates)-r.clear >= crowd || !fresh[r.blocker] {
			keys = append(keys, key)
		}
	}
	return keys
}

// unpark brings back the next few messages of each key whose first in line is
// parked. When none of them has anything parked, it costs one command.
func (s *table) unpark(ctx context.Context, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	parked, err := s.messages.heads(ctx, parkedIndex, in("ordering_key", keys), len(keys))
	if err != nil {
		return err
	}
	return s.unparkHeads(ctx, parked)
}

// sweepParked finds what no settle will: a key whose head was deleted by hand, or
// whose relay died between settling and unparking. Each call goes on from the last.
func (s *table) sweepParked(ctx context.Context) error {
	var after string
	if last := s.sweptTo.Swap(nil); last != nil {
		after = *last
	}
	parked, err := s.messages.heads(ctx, parkedIndex, doc("ordering_key", doc("$gt", after)), sweepStep)
	if err != nil {
		return err
	}
	if len(parked) == sweepStep {
		s.sweptTo.Store(new(slices.Max(slices.Collect(maps.Keys(parked)))))
	}
	return s.unparkHeads(ctx, parked)
}

// unparkHeads is given the first parked message of each key.
func (s *table) unparkHeads(ctx context.Context, parked map[string]sequence) error {
	if len(parked) == 0 {
		return nil
	}
	keys := slices.Sorted(maps.Keys(parked))
	heads, err := s.messages.heads(ctx, lineIndex, in("ordering_key", keys), len(keys))
	if err != nil {
		return err
	}
	keys = slices.DeleteFunc(keys, func(key string) bool { return heads[key] < parked[key] })
	for len(keys) > 0 {
		var (
			ids   []documentID
			asked = keys[:min(len(keys), unparkStep)]
			last  string
		)
		err := s.messages.each(ctx, parkedIndex.name, []bson.D{
			match(isParked, in("ordering_key", asked)), sortBy(byLine), limit(unparkStep), project("_id", "ordering_key"),
		}, func(found bson.Raw) {
			ids, last = append(ids, idOf(found.Lookup("_id"))), text(found.Lookup("ordering_key"))
		})
		if err != nil {
			return err
		}
		if _, err := s.move(ctx, ids, isParked, stateReady); err != nil {
			return err
		}
		if len(ids) < unparkStep {
			last = asked[len(asked)-1]
		}
		keys = keysAfter(keys, max(last, asked[0]))
	}
	return nil
}

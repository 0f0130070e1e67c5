package mongodb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// A message does not show that it is claimed, so no condition on it can keep a repair
// away from one in flight. A repair therefore takes the tickets itself, in a claim
// that is marked as no relay's and counts as no attempt.

// repairLease is how long a repair that dies keeps its messages from relays.
const repairLease = 15 * time.Second

var (
	isRepairs = doc("repair", true)
	isRelays  = doc("repair", nil)
)

// Repair implements [evtoutbox.AdminStore]. If the process dies in it, the messages are freed after
// 15 seconds. A retry or a replay wakes the relays; they find what a discard frees at their next poll.
func (s *table) Repair(ctx context.Context, action evtoutbox.Action, records ...evtoutbox.Record) ([]string, error) {
	if action.AppliesTo() == nil {
		return nil, fmt.Errorf("%w: there is no action %.64q", evtoutbox.ErrInvalidRequest, action)
	}
	return call(ctx, s, string(action)+" messages", func(ctx context.Context) (changed []string, err error) {
		for some := range slices.Chunk(records, wideWindow) {
			listed := map[string]evtoutbox.Record{}
			for _, record := range some {
				if slices.Contains(action.AppliesTo(), record.Status) {
					listed[record.ID] = record
				}
			}
			ids, err := s.repair(ctx, action, listed)
			if changed = append(changed, ids...); err != nil {
				return changed, err
			}
		}
		return changed, nil
	})
}

func (s *table) repair(ctx context.Context, action evtoutbox.Action, listed map[string]evtoutbox.Record) ([]string, error) {
	hold, tickets, err := s.hold(ctx, listed)
	if err != nil || len(tickets) == 0 {
		return nil, err
	}
	// A relay may have claimed and settled one since its ticket was read.
	targets, err := s.stillAsListed(ctx, areCurrent(tickets...), listed)
	if err == nil && len(targets) > 0 {
		targets, err = hold.apply(ctx, action, targets, listed)
	}
	s.forgetPositions()
	if err != nil {
		hold.abort(ctx, tickets)
		return nil, err
	}
	_ = hold.end(ctx) // The changes are stored, and recovery removes a claim that is left over.

	var keys []string
	if action == evtoutbox.ActionDiscard {
		keys, _ = split(column(targets, queueOf))
	}
	return column(targets, func(c candidate) string { return c.id.String() }), s.unpark(ctx, keys)
}

// hold claims those of the listed messages that nobody else has.
func (s *table) hold(ctx context.Context, listed map[string]evtoutbox.Record) (*claim, []ticket, error) {
	named := in("_id", storedIDs(slices.Collect(maps.Keys(listed))))
	for range 4 * maxRaces {
		targets, err := s.stillAsListed(ctx, named, listed)
		if err != nil || len(targets) == 0 {
			return nil, nil, err
		}
		held, err := s.readHeldTickets(ctx, nil)
		hold, free := s.newClaim(repairLease), ticketsFor(held.unowned(targets))
		if err == nil && len(free) > 0 {
			err = hold.open(ctx, free, isRepairs)
		}
		if !mongo.IsDuplicateKeyError(err) {
			return hold, free, err
		}
	}
	return nil, nil, errors.New("relays keep claiming them first; pause their topic and try again")
}

// stillAsListed returns the messages that match and have their listed statuses, if any,
// oldest first. It does not know which are in flight.
func (s *table) stillAsListed(ctx context.Context, filter bson.D, listed map[string]evtoutbox.Record) (targets []candidate, err error) {
	found, err := s.messages.find(ctx, idIndex,
		match(filter), doc("$project", join(ascending("seq", "epoch", "ordering_key", "created_at"), doc("status", publicStatus()))), sortBy(byWriting))
	for _, stored := range found {
		c, status := decodeCandidate(stored), evtoutbox.Status(text(stored.Lookup("status")))
		was, isListed := listed[c.id.String()]
		if isListed && cmp.Or(was.Status, status) == status && (was.CreatedAt.IsZero() || was.CreatedAt.Equal(s.createdAt(stored, c.seq))) {
			targets = append(targets, c)
		}
	}
	return targets, err
}

// apply returns the targets that it changed. It writes to them one by one, so that a
// claim cannot see a message come back to its line before an earlier one does.
func (c *claim) apply(ctx context.Context, action evtoutbox.Action, targets []candidate, listed map[string]evtoutbox.Record) ([]candidate, error) {
	result, err := c.messages.durable().BulkWrite(ctx, column(targets, func(t candidate) mongo.WriteModel {
		return repairOf(action, t.ticket, listed[t.id.String()].Status)
	}))
	if err != nil || int(result.MatchedCount+result.DeletedCount) == len(targets) {
		return targets, err
	}
	if err := c.checkLive(ctx); err != nil {
		return nil, fmt.Errorf("the repair took more than %s, and may be incomplete; run it again: %w", repairLease, err)
	}
	if action != evtoutbox.ActionReplay {
		return targets, nil // Someone deleted a message by hand.
	}
	// Purge takes no tickets.
	kept, err := c.messages.ids(ctx, idIndex, match(haveIDs(ticketsFor(targets))))
	return slices.DeleteFunc(targets, func(t candidate) bool { return !slices.Contains(kept, t.id) }), err
}

func repairOf(action evtoutbox.Action, t ticket, status evtoutbox.Status) mongo.WriteModel {
	change := join(isPending, unset(bookkeeping...))
	switch {
	case action == evtoutbox.ActionDiscard || action == evtoutbox.ActionCancel:
		return mongo.NewDeleteOneModel().SetHint(idIndex).SetFilter(areCurrent(t))
	case action == evtoutbox.ActionReplay:
		change = join(change, increment("replays"))
	case status == evtoutbox.StatusRetrying:
		change = join(doc("status", stateReady), doc("retry_at", op("$min", "$retry_at", "$$NOW")))
	}
	return mongo.NewUpdateOneModel().SetHint(idIndex).SetFilter(areCurrent(t)).SetUpdate([]bson.D{set(change, increment("epoch"))})
}

// SetPaused implements [evtoutbox.AdminStore].
func (s *table) SetPaused(ctx context.Context, topic string, paused bool) error {
	_, err := call(ctx, s, "pause or resume a topic", func(ctx context.Context) (any, error) {
		if paused {
			return s.paused.durable().ReplaceOne(ctx, doc("_id", topic), doc("_id", topic), options.Replace().SetUpsert(true))
		}
		return s.paused.durable().DeleteOne(ctx, doc("_id", topic))
	})
	return err
}

// PausesPatterns implements [evtoutbox.PatternPauser].
func (s *table) PausesPatterns() bool { return true }

// PausedTopics implements [evtoutbox.AdminStore].
func (s *table) PausedTopics(ctx context.Context) ([]string, error) {
	return call(ctx, s, "list paused topics", func(ctx context.Context) ([]string, error) {
		ids, err := s.paused.ids(ctx, idIndex, sortBy(ascending("_id")))
		return column(ids, documentID.String), err
	})
}

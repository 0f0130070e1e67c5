package mongodb

import (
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

// Repair implements [evtoutbox.AdminStore].
func (s *table) Repair(ctx context.Context, action evtoutbox.Action, records ...evtoutbox.Record) (changed []string, err error) {
	if action.AppliesTo() == nil {
		return nil, fmt.Errorf("%w: there is no action %.64q", evtoutbox.ErrInvalidRequest, action)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	for some := range slices.Chunk(records, wideWindow) {
		listed := map[string]evtoutbox.Record{}
		for _, record := range some {
			if slices.Contains(action.AppliesTo(), record.Status) {
				listed[record.ID] = record
			}
		}
		ids, err := s.repair(withoutSession(ctx), action, listed)
		if changed = append(changed, ids...); err != nil {
			return changed, fmt.Errorf("%s messages: %w", action, s.explain(err))
		}
	}
	return changed, nil
}

// target is a message that is to be repaired.
type target struct {
	candidate

	status evtoutbox.Status
}

func (s *table) repair(ctx context.Context, action evtoutbox.Action, listed map[string]evtoutbox.Record) ([]string, error) {
	hold, tickets, err := s.hold(ctx, listed)
	if err != nil || len(tickets) == 0 {
		return nil, err
	}
	// A relay may have claimed and settled one since its ticket was read.
	targets, err := s.stillAsListed(ctx, areCurrent(tickets), listed)
	if err == nil && len(targets) > 0 {
		targets, err = hold.apply(ctx, action, targets)
	}
	if err != nil {
		hold.abort(ctx)
		return nil, err
	}
	s.bookmarks.dropAll()
	_ = hold.end(ctx) // The changes are stored, and recovery removes a claim that is left over.

	var keys []string
	for _, t := range targets {
		if t.key != "" && action == evtoutbox.ActionDiscard {
			keys = append(keys, t.key)
		}
	}
	return column(targets, func(t target) string { return t.id.String() }), s.unpark(ctx, keys)
}

// hold claims those of the listed messages that nobody else has.
func (s *table) hold(ctx context.Context, listed map[string]evtoutbox.Record) (*batch, []ticket, error) {
	named := in("_id", storedIDs(slices.Collect(maps.Keys(listed))))
	for range 4 * maxRaces {
		targets, err := s.stillAsListed(ctx, named, listed)
		if err != nil {
			return nil, nil, err
		}
		free, err := s.unowned(ctx, column(targets, func(t target) candidate { return t.candidate }))
		if err != nil || len(free) == 0 {
			return nil, nil, err
		}
		hold, tickets := s.newBatch(repairLease), column(free, func(c candidate) ticket { return c.ticket })
		switch err := hold.open(ctx, s.claims.durable, tickets, isRepairs); {
		case err == nil:
			return hold, tickets, nil
		case !mongo.IsDuplicateKeyError(err):
			hold.abort(ctx)
			return nil, nil, err
		}
	}
	return nil, nil, errors.New("relays keep claiming them first; pause their topic and try again")
}

// stillAsListed returns the messages that match and have their listed statuses,
// oldest first. It does not know which are in flight.
func (s *table) stillAsListed(ctx context.Context, filter bson.D, listed map[string]evtoutbox.Record) (targets []target, err error) {
	err = s.messages.each(ctx, idIndex, []bson.D{
		match(filter),
		doc("$project", join(ascending("seq", "epoch", "ordering_key"), doc("status", publicStatus()))),
		sortBy(byWriting),
	}, func(found bson.Raw) {
		t := target{decodeCandidate(found), evtoutbox.Status(text(found.Lookup("status")))}
		if was := listed[t.id.String()]; was.Status == t.status && (was.CreatedAt.IsZero() || was.CreatedAt.Equal(t.seq.time())) {
			targets = append(targets, t)
		}
	})
	return targets, err
}

// apply returns the targets that it changed. It writes to them one by one, so that a
// claim cannot see a message come back to its line before an earlier one does.
func (b *batch) apply(ctx context.Context, action evtoutbox.Action, targets []target) ([]target, error) {
	// If the write's outcome is unknown, abort fences it.
	b.unsettled = make(map[ticket]bool, len(targets))
	for _, t := range targets {
		b.unsettled[t.ticket] = true
	}
	result, err := b.store.messages.durable.BulkWrite(ctx, column(targets, func(t target) mongo.WriteModel { return repairOf(action, t) }))
	if err != nil || int(result.MatchedCount+result.DeletedCount) == len(targets) {
		return targets, err
	}
	if err := b.checkLive(ctx); err != nil {
		return nil, fmt.Errorf("the repair took more than %s, and may be incomplete; run it again: %w", repairLease, err)
	}
	if action != evtoutbox.ActionReplay {
		return targets, nil // Someone deleted a message by hand.
	}
	// Purge takes no tickets.
	kept, err := b.store.messages.ids(ctx, idIndex, match(among(column(targets, func(t target) documentID { return t.id }), nil)))
	return slices.DeleteFunc(targets, func(t target) bool { return !slices.Contains(kept, t.id) }), err
}

func repairOf(action evtoutbox.Action, t target) mongo.WriteModel {
	current := areCurrent([]ticket{t.ticket})
	change := join(isPending, unset(bookkeeping...))
	switch {
	case action == evtoutbox.ActionDiscard || action == evtoutbox.ActionCancel:
		return mongo.NewDeleteOneModel().SetHint(idIndex).SetFilter(current)
	case action == evtoutbox.ActionReplay:
		change = join(change, increment("replays"))
	case t.status == evtoutbox.StatusRetrying:
		change = join(doc("status", stateReady), doc("retry_at", op("$min", "$retry_at", "$$NOW")))
	}
	return mongo.NewUpdateOneModel().SetHint(idIndex).SetFilter(current).SetUpdate([]bson.D{set(change, increment("epoch"))})
}

// SetPaused implements [evtoutbox.AdminStore].
func (s *table) SetPaused(ctx context.Context, topic string, paused bool) error {
	ctx, err := withoutSession(ctx), ctx.Err()
	switch entry := doc("_id", topic); {
	case err != nil:
	case paused:
		_, err = s.paused.durable.ReplaceOne(ctx, entry, entry, options.Replace().SetUpsert(true))
	default:
		_, err = s.paused.durable.DeleteOne(ctx, entry)
	}
	if err != nil {
		return fmt.Errorf("pause or resume a topic: %w", s.explain(err))
	}
	return nil
}

// PausedTopics implements [evtoutbox.AdminStore].
func (s *table) PausedTopics(ctx context.Context) ([]string, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	ids, err := s.paused.ids(withoutSession(ctx), idIndex, sortBy(ascending("_id")))
	if err != nil {
		return nil, fmt.Errorf("list paused topics: %w", s.explain(err))
	}
	return column(ids, documentID.String), nil
}

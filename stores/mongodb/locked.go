package mongodb

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/evtoutbox/outbox/storekit"
)

// A message can come due while a transaction that has cancelled it is open. No read shows
// that, and a write to it or to its ticket would wait for the transaction, with all else that
// the write was for. Only a write in another transaction fails at once. So a relay tries such
// a write before it moves or claims scheduled messages, and passes over those that are locked.

const (
	// lockSearchTime is the most that one step of a claim spends on finding locked messages.
	lockSearchTime = 100 * time.Millisecond
	// lockRechecks is how many messages one claim may find to be still locked.
	lockRechecks = 4
	// maxLocked keeps a command that lists them under MongoDB's 16 MiB.
	maxLocked = 40_000
)

// lockedMessages is those that were found locked, the least recently tried first.
type lockedMessages struct {
	mu  sync.Mutex
	ids []documentID
}

func (l *lockedMessages) all() []documentID {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.ids)
}

// note moves a message to the end, or forgets it.
func (l *lockedMessages) note(id documentID, locked bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ids = slices.DeleteFunc(l.ids, func(known documentID) bool { return known == id }); locked && len(l.ids) < maxLocked {
		l.ids = append(l.ids, id)
	}
}

// others matches the messages that are not known to be locked.
func (l *lockedMessages) others() bson.D {
	if ids := l.all(); len(ids) > 0 {
		return notIn("_id", ids)
	}
	return nil
}

// recheckLocked forgets those whose transactions have ended. They are most often freed
// together, so after each success it tries twice as many.
func (s *table) recheckLocked(ctx context.Context) error {
	rest := s.locked.all()
	for size, still := 1, 0; len(rest) > 0 && still < lockRechecks; {
		some := rest[:min(size, len(rest), wideWindow)]
		locked, err := s.anyLocked(ctx, some)
		switch {
		case err != nil:
			return err
		case locked && len(some) > 1:
			size = 1
			continue
		case locked:
			still++
		default:
			size = 2 * len(some)
		}
		for _, id := range some {
			s.locked.note(id, locked)
		}
		rest = rest[len(some):]
	}
	return nil
}

// mayBeLocked is false of a message that was due when it was written, since no cancel can have it.
func (s *table) mayBeLocked(c candidate) bool {
	return s.kind == storekit.KindOutbox && c.scheduled && !c.deliverAfter.Before(c.seq.time())
}

// moveUnlocked is move for messages that have come due. It reports whether it moved them all.
func (s *table) moveUnlocked(ctx context.Context, due []candidate, from bson.D, to string) (all bool, err error) {
	if !slices.ContainsFunc(due, s.mayBeLocked) {
		return true, s.move(ctx, due, from, to)
	}
	began := time.Now()
	unlocked, err := s.withoutLocked(ctx, due)
	if err != nil {
		return false, err
	}
	// A cancel that read the clock just in time may still be on its way to a message.
	moving, cancel := context.WithTimeout(ctx, time.Second+4*time.Since(began))
	defer cancel()
	if err = s.move(moving, unlocked, from, to); mongo.IsTimeout(err) && ctx.Err() == nil {
		return false, nil
	}
	return len(unlocked) == len(due), err
}

// withoutLocked leaves out the candidates that are locked, and those that it had no time to
// tell from them. It halves a group that has any, and looks at the later half first.
func (s *table) withoutLocked(ctx context.Context, window []candidate) ([]candidate, error) {
	var ids []documentID
	doubtful := map[documentID]bool{}
	for _, c := range window {
		if s.mayBeLocked(c) {
			ids, doubtful[c.id] = append(ids, c.id), true
		}
	}
	if len(ids) == 0 {
		return window, nil
	}
	began, decided := time.Now(), false
	for groups := [][]documentID{ids}; len(groups) > 0 && (!decided || time.Since(began) < lockSearchTime); {
		last := groups[len(groups)-1]
		groups = groups[:len(groups)-1]
		switch locked, err := s.anyLocked(ctx, last); {
		case err != nil:
			return nil, err
		case !locked:
			for _, id := range last {
				delete(doubtful, id)
			}
			decided = true
		case len(last) == 1:
			s.locked.note(last[0], true)
			decided = true
		default:
			groups = append(groups, last[:len(last)/2], last[len(last)/2:])
		}
	}
	return slices.DeleteFunc(slices.Clone(window), func(c candidate) bool { return doubtful[c.id] }), nil
}

// anyLocked writes to the messages in a transaction. The same command ends in a statement
// that fails, so the server rolls it back, and a relay that dies here leaves no lock.
func (s *table) anyLocked(ctx context.Context, ids []documentID) (bool, error) {
	session, err := s.db.Client().StartSession()
	if err != nil {
		return false, err
	}
	defer session.EndSession(ctx)
	if err := session.StartTransaction(ownTransaction(readconcern.Local()).SetWriteConcern(writeconcern.W1())); err != nil {
		return false, err
	}
	write := func(filter bson.D) mongo.WriteModel {
		return mongo.NewUpdateManyModel().SetHint(idIndex).SetFilter(filter).SetUpdate(set(doc("epoch", maxCounter+1)))
	}
	_, err = s.messages.BulkWrite(mongo.NewSessionContext(ctx, session),
		[]mongo.WriteModel{write(join(in("_id", ids), isScheduled)), write(doc("_id", doc("$size", -1)))})
	if _, reachedEnd := errors.AsType[mongo.BulkWriteException](err); reachedEnd && !hasLabel(err, labelTransient) && hasCode(err, codeBadValue) {
		return false, nil
	}
	if hasCode(err, codeWriteConflict) {
		return true, nil
	}
	return false, err
}

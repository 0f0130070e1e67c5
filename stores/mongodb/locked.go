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

// A message can come due while a transaction that has cancelled it is still open. No read shows
// that. An ordinary write to the message or its ticket would wait for the transaction, and delay the
// whole batch, but a write in another transaction fails at once. So a relay tries such a write
// before it moves or claims scheduled messages, and skips those that are locked. Identifying a
// locked message takes about two commands.

const (
	// lockSearchTime is how long a claim tells locked messages from others before it looks for work again.
	lockSearchTime = 100 * time.Millisecond
	// lockRechecks is how many messages one claim may find to be still locked.
	lockRechecks = 4
	// maxLocked keeps a command that lists them under MongoDB's 16 MiB.
	maxLocked = 40_000
)

// lockedMessages is what claims pass over. A failed write does not say which message it
// failed on, so a group that has one is halved until that is clear.
type lockedMessages struct {
	mu       sync.Mutex
	doubtful [][]documentID // The last is tried first.
	known    []documentID   // The least recently tried first.
}

func (l *lockedMessages) all() []documentID {
	l.mu.Lock()
	defer l.mu.Unlock()
	all := slices.Concat(slices.Concat(l.doubtful...), l.known)
	return all[:min(len(all), maxLocked)]
}

// others matches the messages that claims need not pass over.
func (l *lockedMessages) others() bson.D {
	if ids := l.all(); len(ids) > 0 {
		return notIn("_id", ids)
	}
	return nil
}

// add is given a group of which at least one is locked.
func (l *lockedMessages) add(ids []documentID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if half := len(ids) / 2; half > 0 {
		l.doubtful = append(l.doubtful, ids[:half], ids[half:])
	} else if !slices.Contains(l.known, ids[0]) {
		l.known = append(l.known, ids[0])
	}
}

func (l *lockedMessages) inDoubt() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.doubtful) > 0
}

func (l *lockedMessages) takeDoubtful() (ids []documentID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if last := len(l.doubtful) - 1; last >= 0 {
		ids, l.doubtful = l.doubtful[last], l.doubtful[:last]
	}
	return ids
}

func (l *lockedMessages) takeKnown(most int) (ids []documentID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	most = min(most, len(l.known))
	ids, l.known = slices.Clone(l.known[:most]), l.known[most:]
	return ids
}

// recheckLocked forgets the locked messages whose transactions have ended. Many are often freed
// together, so after each success it tries twice as many.
func (s *table) recheckLocked(ctx context.Context) error {
	tried := map[documentID]bool{}
	for size := 1; len(tried) < lockRechecks; {
		ids := s.locked.takeKnown(size)
		if len(ids) == 0 {
			break
		}
		if tried[ids[0]] {
			s.locked.add(ids)
			break
		}
		if locked, err := s.tryLocks(ctx, ids); err != nil {
			return err
		} else if locked {
			tried[ids[0]], size = true, 1
		} else {
			size = min(2*size, wideWindow)
		}
	}
	return s.searchDoubtful(ctx)
}

func (s *table) searchDoubtful(ctx context.Context) error {
	for began := time.Now(); time.Since(began) < lockSearchTime; {
		ids := s.locked.takeDoubtful()
		if len(ids) == 0 {
			break
		}
		if _, err := s.tryLocks(ctx, ids); err != nil {
			return err
		}
	}
	return nil
}

// tryLocks makes claims skip the messages if any of them is locked.
func (s *table) tryLocks(ctx context.Context, ids []documentID) (locked bool, err error) {
	if locked, err = s.anyLocked(ctx, ids); locked {
		s.locked.add(ids)
	}
	return locked, err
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

// withoutLocked leaves out the candidates that are locked, or still in doubt.
func (s *table) withoutLocked(ctx context.Context, window []candidate) ([]candidate, error) {
	var ids []documentID
	for _, c := range window {
		if s.mayBeLocked(c) {
			ids = append(ids, c.id)
		}
	}
	if len(ids) == 0 {
		return window, nil
	}
	if locked, err := s.tryLocks(ctx, ids); err != nil || !locked {
		return window, err
	}
	// Those that are found to be free come with the next search, which tries them again.
	return slices.DeleteFunc(slices.Clone(window), s.mayBeLocked), s.searchDoubtful(ctx)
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
		[]mongo.WriteModel{write(join(in("_id", ids), isUntouched, isDated)), write(doc("_id", doc("$size", -1)))})
	if _, reachedEnd := errors.AsType[mongo.BulkWriteException](err); reachedEnd && !hasLabel(err, labelTransient) && hasCode(err, codeBadValue) {
		return false, nil
	}
	if hasCode(err, codeWriteConflict) {
		return true, nil
	}
	return false, err
}

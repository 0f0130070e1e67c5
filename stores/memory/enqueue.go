package memory

import (
	"container/list"
	"context"
	"fmt"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Tx is a transaction: its messages are stored together at Commit, or not at
// all. Any number can be open at once.
type Tx struct {
	store *Store

	// The store's mutex guards these.
	added []*entry
	byID  map[string]*entry
	ended bool
}

var errEnded = fmt.Errorf("%w: the transaction has ended; begin another", evtoutbox.ErrNoTransaction)

// Begin starts a transaction.
func (s *Store) Begin() *Tx {
	return &Tx{store: s, byID: map[string]*entry{}}
}

// Enqueue adds messages to a transaction, as [evtoutbox.Enqueuer] describes.
func (s *Store) Enqueue(ctx context.Context, tx *Tx, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
	if tx == nil || tx.store != s {
		return nil, fmt.Errorf("%w: pass a transaction from this store's Begin", evtoutbox.ErrNoTransaction)
	}
	msgs, err := s.config.Enqueue.Prepare(ctx, msgs)
	if err != nil {
		return nil, err
	}
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.mu.Unlock()
	if tx.ended {
		return nil, errEnded
	}

	var stored []evtoutbox.Message
	for _, msg := range msgs {
		if e := tx.byID[msg.ID]; e != nil {
			stored = append(stored, e.Message)
		} else if e := s.entries[msg.ID]; e != nil {
			stored = append(stored, e.Message)
		}
	}
	fresh, receipts, err := evtoutbox.Deduplicate(msgs, stored)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	for _, msg := range fresh {
		e := &entry{Message: clone(msg), createdAt: now, dueAt: msg.DeliverAfter}
		tx.added = append(tx.added, e)
		tx.byID[e.ID] = e
	}
	return receipts, nil
}

// Commit stores the transaction's messages and ends it. If another transaction
// has committed one of its IDs meanwhile, it stores nothing and returns an
// error, as a database would. Run the transaction again then.
func (tx *Tx) Commit() error {
	s := tx.store
	s.mu.Lock()
	defer s.mu.Unlock()
	added, err := tx.end()
	if err != nil {
		return err
	}
	for _, e := range added {
		if s.entries[e.ID] != nil {
			return fmt.Errorf("another transaction has committed the ID %q; run this one again", e.ID)
		}
	}

	now := time.Now()
	for _, e := range added {
		s.lastSeq++
		e.seq = s.lastSeq
		s.entries[e.ID] = e
		if e.Ordered() {
			if s.lines[e.Key] == nil {
				s.lines[e.Key] = list.New()
			}
			e.place = s.lines[e.Key].PushBack(e)
		}
		s.reindex(e, now)
	}
	if len(added) > 0 {
		s.wakeListeners()
	}
	return nil
}

// Rollback drops the transaction's messages and ends it. After Commit it
// changes nothing and returns an error, so it can be deferred.
func (tx *Tx) Rollback() error {
	tx.store.mu.Lock()
	defer tx.store.mu.Unlock()
	_, err := tx.end()
	return err
}

func (tx *Tx) end() ([]*entry, error) {
	if tx.ended {
		return nil, errEnded
	}
	added := tx.added
	tx.added, tx.byID, tx.ended = nil, nil, true
	return added, nil
}

package memory

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Tx is a transaction: its messages are stored together at Commit, or not at
// all. Any number can be open at once.
type Tx struct {
	mu        *sync.Mutex
	ofHandler bool

	// The mutex guards these.
	added     map[*table]*additions
	cancelled map[*entry]*table
	effects   []func()
	ended     bool
}

// additions are the entries that a transaction will insert in one table.
type additions struct {
	inOrder []*entry
	byID    map[string]*entry
}

var (
	errEnded     = fmt.Errorf("%w: the transaction has ended; begin another", evtoutbox.ErrNoTransaction)
	errOfHandler = errors.New("a handler must not end its transaction; return nil to commit, or an error to roll back")
)

// Begin starts a transaction.
func (s *table) Begin() *Tx {
	return &Tx{mu: s.mu, added: map[*table]*additions{}}
}

// OnCommit stands for the caller's own writes: effect runs if and only if the
// transaction commits, before anyone can see that it has. Effects run one at a
// time and in order, with the store locked, so they must not call it.
func (tx *Tx) OnCommit(effect func()) {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	tx.effects = append(tx.effects, effect)
}

// Commit stores the transaction's messages and ends it. If another transaction
// has committed one of its IDs meanwhile, it stores nothing and returns an
// error, as a database would. Run the transaction again then.
func (tx *Tx) Commit() error {
	if tx.ofHandler {
		return errOfHandler
	}
	tx.mu.Lock()
	defer tx.mu.Unlock()
	return tx.commit(time.Now())
}

// Rollback drops the transaction's messages and ends it. After Commit it
// changes nothing and returns an error, so it can be deferred.
func (tx *Tx) Rollback() error {
	if tx.ofHandler {
		return errOfHandler
	}
	return tx.rollback()
}

func (tx *Tx) commit(now time.Time) error {
	if tx.ended {
		return errEnded
	}
	defer tx.end()
	for s, added := range tx.added {
		for _, e := range added.inOrder {
			if stored := s.entries[e.ID]; stored != nil && stored.cancelledBy != tx {
				return fmt.Errorf("another transaction has committed the ID %q; run this one again", e.ID)
			}
		}
	}
	for _, effect := range tx.effects {
		effect()
	}
	for e, s := range tx.cancelled {
		if !e.deleted {
			s.remove(e, now)
		}
	}
	for s, added := range tx.added {
		for _, e := range added.inOrder {
			s.insert(e, now)
		}
		s.wakeListeners()
	}
	return nil
}

func (tx *Tx) rollback() error {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	if tx.ended {
		return errEnded
	}
	tx.end()
	return nil
}

func (tx *Tx) end() {
	for e, s := range tx.cancelled {
		if e.cancelledBy = nil; !e.deleted {
			s.reindex(e, time.Now())
			s.wakeListeners()
		}
	}
	tx.added, tx.cancelled, tx.effects, tx.ended = nil, nil, nil, true
}

// find returns the entry with that ID as the transaction sees it, or nil.
func (tx *Tx) find(s *table, id string) *entry {
	if added := tx.added[s]; added != nil && added.byID[id] != nil {
		return added.byID[id]
	}
	if e := s.entries[id]; e != nil && e.cancelledBy != tx {
		return e
	}
	return nil
}

// cancel drops an entry that the transaction added, or holds a committed one until it ends.
func (tx *Tx) cancel(s *table, e *entry, now time.Time) {
	if added := tx.added[s]; added != nil && added.byID[e.ID] == e {
		delete(added.byID, e.ID)
		added.inOrder = slices.DeleteFunc(added.inOrder, func(other *entry) bool { return other == e })
		return
	}
	if tx.cancelled == nil {
		tx.cancelled = map[*entry]*table{}
	}
	tx.cancelled[e], e.cancelledBy = s, tx
	s.reindex(e, now)
}

func (tx *Tx) add(s *table, e *entry) {
	if tx.added[s] == nil {
		tx.added[s] = &additions{byID: map[string]*entry{}}
	}
	added := tx.added[s]
	added.inOrder, added.byID[e.ID] = append(added.inOrder, e), e
}

// lockIn is lock for work in a transaction, which must be open and able to reach
// this table.
func (s *table) lockIn(ctx context.Context, tx *Tx) error {
	if tx == nil || tx.mu != s.mu {
		return fmt.Errorf("%w: pass a transaction from this store's Begin, or join an inbox to its outbox with InboxConfig.Outbox", evtoutbox.ErrNoTransaction)
	}
	if err := s.lock(ctx); err != nil {
		return err
	}
	if tx.ended {
		s.mu.Unlock()
		return errEnded
	}
	return nil
}

package conform

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/ledger"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// message is what a scenario enqueues. It is known by its name, from which its ID is made.
type message struct {
	name, topic, key string
	payload          []byte
	headers          map[string]string
	priority         int
	deliverAfter     time.Time

	// plain has it written with the fewest fields: no ID, and where the producer
	// contract allows it, a payload of text.
	plain bool
	id    string
}

const (
	defaultTopic   = "conform.orders"
	reservedHeader = "Outbox-Reserved"
)

// abilitiesOf fills in what the store's driver leaves out.
func abilitiesOf(store *connect.Store) driverkit.Conform {
	db := store.Opened.Conform
	if db.Insert == nil {
		db.Insert = store.Transact
	}
	if db.Now == nil {
		db.Now = func(context.Context) (time.Time, error) { return time.Now(), nil }
	}
	if db.Pulse == nil {
		db.Pulse = func(ctx context.Context, _ string) error { return store.Ping(ctx) }
	}
	return db
}

var errRolledBack = errors.New("rolled back on purpose")

// transaction is held open by a goroutine, since a driver's ends when its work returns.
type transaction struct {
	decide func(verdict error)
	ended  chan struct{}
	err    error // Set before ended is closed.
	cancel func()
}

// begin returns once the messages are written. The context bounds only that.
func begin(ctx context.Context, transact driverkit.Transact, msgs []evtoutbox.Message) (*transaction, []evtoutbox.Receipt, error) {
	open, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, cancel)()
	decided, decide := context.WithCancelCause(context.Background())
	tx := &transaction{decide: decide, ended: make(chan struct{}), cancel: cancel}
	written := make(chan []evtoutbox.Receipt, 1)
	go func() {
		defer close(tx.ended)
		defer cancel()
		tx.err = transact(open, func(enqueue driverkit.Enqueue) error {
			receipts, err := enqueue(open, msgs...)
			if err != nil {
				return err
			}
			select {
			case written <- receipts:
			default: // The driver has run it again.
			}
			if <-decided.Done(); errors.Is(context.Cause(decided), errRolledBack) {
				return errRolledBack
			}
			return nil
		})
	}()
	select {
	case receipts := <-written:
		return tx, receipts, nil
	case <-tx.ended:
		decide(errRolledBack)
		return nil, nil, tx.err
	}
}

func (tx *transaction) commit(ctx context.Context) error { return tx.end(ctx, nil) }

func (tx *transaction) rollBack(ctx context.Context) error {
	if err := tx.end(ctx, errRolledBack); !errors.Is(err, errRolledBack) {
		return err
	}
	return nil
}

// end commits or rolls back as its first call says, and ignores later calls.
func (tx *transaction) end(ctx context.Context, verdict error) error {
	defer context.AfterFunc(ctx, tx.cancel)()
	tx.decide(verdict)
	<-tx.ended
	return tx.err
}

// canWrite reports whether a producer can write a message, which it then rolls back.
func (t *trial) canWrite() (can bool) {
	t.call("roll back", func(ctx context.Context) error {
		tx, _, err := begin(ctx, t.db.Insert, []evtoutbox.Message{{ID: t.idOf("probe"), Topic: defaultTopic, Payload: []byte{}}})
		if can = err == nil; !can {
			return nil
		}
		return tx.rollBack(ctx)
	})
	return can
}

// idOf returns an ID that no message outside this run has.
func (t *trial) idOf(name string) string { return t.suite.prefix + name }

// write inserts the messages, and leaves their transaction open.
func (t *trial) write(msgs ...message) (commit, rollback func()) {
	entries, rows := make([]ledger.Entry, len(msgs)), make([]evtoutbox.Message, len(msgs))
	for i := range msgs {
		m := &msgs[i]
		m.topic = cmp.Or(m.topic, defaultTopic)
		if !m.plain {
			m.id = t.idOf(m.name)
		}
		if m.payload == nil {
			m.payload = []byte(`{"name":"` + m.name + `"}`)
		}
		rows[i] = evtoutbox.Message{ID: m.id, Topic: m.topic, Key: m.key, Payload: m.payload, Headers: m.headers, Priority: m.priority, DeliverAfter: m.deliverAfter}
		if entries[i].ID = m.name; m.deliverAfter.IsZero() {
			entries[i].Key = m.key
		}
	}
	var tx *transaction
	t.call("insert messages", func(ctx context.Context) (err error) {
		var receipts []evtoutbox.Receipt
		if tx, receipts, err = begin(ctx, t.db.Insert, rows); err != nil {
			return err
		}
		t.undo = append(t.undo, func() {
			ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
			defer cancel()
			_ = tx.rollBack(ctx) // Most have ended.
		})
		for i, receipt := range receipts {
			msgs[i].id = receipt.ID
			t.webhook.expect(receipt.ID, msgs[i].name)
		}
		return nil
	})
	commit = func() {
		t.call("commit", tx.commit)
		t.ledger.Committed(entries...)
	}
	return commit, func() { t.call("roll back", tx.rollBack) }
}

// commit enqueues the messages in one transaction.
func (t *trial) commit(msgs ...message) {
	commit, _ := t.write(msgs...)
	commit()
}

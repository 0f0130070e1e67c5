package conform

import (
	"cmp"
	"context"
	"time"

	"github.com/evtoutbox/outbox/internal/conform/ledger"
	"github.com/evtoutbox/outbox/internal/connect"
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

// database writes by the producer contract, with nothing of our own stores. It is
// bound to a name: one table's, or for dropAll the prefix of many.
type database interface {
	now(ctx context.Context) (time.Time, error)
	begin(ctx context.Context) (transaction, error)

	// pulse waits for what a claim would wait for. It may write under the scratch name.
	pulse(ctx context.Context, scratch string) error

	// spoil gives a stored message a reserved header, past the database's guard.
	spoil(ctx context.Context, id string) error

	dropAll(ctx context.Context) error
}

type transaction interface {
	// insert writes the messages in order, and returns their IDs.
	insert(ctx context.Context, msgs []message) ([]string, error)
	Commit(ctx context.Context) error
	Rollback(ctx context.Context) error
}

const (
	defaultTopic   = "conform.orders"
	reservedHeader = "Outbox-Reserved"
)

func newDatabase(store *connect.Store, schema, name string) database {
	switch {
	case store.Postgres != nil:
		return postgresDatabase{pool: store.Postgres, schema: schema, name: name}
	case store.MongoDB != nil:
		return mongoDatabase{db: store.MongoDB, name: name}
	}
	return sqliteDatabase{db: store.SQLite, name: name}
}

// idOf returns an ID that no message outside this run has.
func (t *trial) idOf(name string) string { return t.suite.prefix + name }

// write inserts the messages, and leaves their transaction open.
func (t *trial) write(msgs ...message) (commit, rollback func()) {
	entries := make([]ledger.Entry, len(msgs))
	for i := range msgs {
		m := &msgs[i]
		m.topic = cmp.Or(m.topic, defaultTopic)
		if !m.plain {
			m.id = t.idOf(m.name)
		}
		if m.payload == nil {
			m.payload = []byte(`{"name":"` + m.name + `"}`)
		}
		if entries[i].ID = m.name; m.deliverAfter.IsZero() {
			entries[i].Key = m.key
		}
	}
	var tx transaction
	t.call("insert messages", func(ctx context.Context) (err error) {
		if tx, err = t.db.begin(ctx); err != nil {
			return err
		}
		t.undo = append(t.undo, func() {
			ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
			defer cancel()
			_ = tx.Rollback(ctx) // Most have ended.
		})
		ids, err := tx.insert(ctx, msgs)
		for i, id := range ids {
			msgs[i].id = id
			t.webhook.expect(id, msgs[i].name)
		}
		return err
	})
	commit = func() {
		t.call("commit", tx.Commit)
		t.ledger.Committed(entries...)
	}
	return commit, func() { t.call("roll back", tx.Rollback) }
}

// commit enqueues the messages in one transaction.
func (t *trial) commit(msgs ...message) {
	commit, _ := t.write(msgs...)
	commit()
}

// orNull makes a zero value NULL.
func orNull[T comparable](value T) any {
	var zero T
	if value == zero {
		return nil
	}
	return value
}

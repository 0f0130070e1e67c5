package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// InboxConfig names an inbox and tunes it. The zero value is ready to use.
type InboxConfig struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// Table is as in [Config], but the default is "inbox". Each consumer needs a
	// table of its own.
	Table string

	// Retention is how long a processed message is kept, and so how long a copy of
	// it is recognised. The default is seven days.
	Retention time.Duration
}

// Inbox is an inbox in SQLite: a store that receivers fill, and that a relay drains
// into handlers. It is safe for concurrent use.
type Inbox struct {
	*table
	registry

	guard *txGuard
}

var _ storekit.Inbox[*sql.Tx] = (*Inbox)(nil)

// NewInbox returns an inbox on the database, on the same terms as [New].
func NewInbox(db *sql.DB, cfg InboxConfig) (*Inbox, error) {
	table, err := newTable(db, storekit.KindInbox, cfg.Table, cmp.Or(cfg.Retention, storekit.InboxRetention))
	if err != nil {
		return nil, err
	}
	return &Inbox{table: table, registry: registry{table}, guard: &txGuard{table: table}}, nil
}

// MaxConcurrency implements [evtoutbox.Limiter]. It is one, since a handler holds
// the file's only write lock.
func (in *Inbox) MaxConcurrency() int { return 1 }

const (
	findReceivedSQL = "SELECT topic, coalesce(ordering_key, ''), " + statusSQL + " FROM {outbox} WHERE id = ?1"
	setAsideSQL     = "UPDATE {outbox} SET state = 'abandoned', reason = 'invalid', last_error = ?2 WHERE id = ?1"
)

// Receive implements [evtoutbox.Inbox].
func (in *Inbox) Receive(ctx context.Context, msgs ...evtoutbox.Message) ([]evtoutbox.Arrival, error) {
	return evtoutbox.ReceiveWith(ctx, msgs, in.insert)
}

func (in *Inbox) insert(ctx context.Context, intakes []evtoutbox.Intake) (known []evtoutbox.Record, err error) {
	err = in.write(ctx, func(db *session) {
		for _, intake := range intakes {
			stored := evtoutbox.Record{Message: evtoutbox.Message{ID: intake.ID}}
			if db.scan(findReceivedSQL, []any{intake.ID}, &stored.Topic, &stored.Key, &stored.Status) > 0 {
				known = append(known, stored)
			} else if db.insert(intake.Message); intake.SetAside != "" {
				db.exec(setAsideSQL, intake.ID, intake.SetAside)
			}
		}
		if len(known) == len(intakes) {
			db.exec(confirmSQL, known[0].ID)
		}
	})
	return known, err
}

// As with confirmSQL, a copy changes the file too, so its commit flushes the first.
const markSeenSQL = `
INSERT INTO {outbox} (id, topic, payload, state, published_at, expires_at)
VALUES (?1, '` + evtoutbox.SeenTopic + `', x'', 'published', {now}, {now} + ?2)
ON CONFLICT (id) DO NOTHING`

// MarkSeen is for consumers that want no queue. It records an ID in the caller's
// transaction, and says whether it had been recorded or received before.
//
// Each new ID deletes up to two that have expired, so the inbox needs no relay.
func (in *Inbox) MarkSeen(ctx context.Context, tx SQLTx, id string) (seenBefore bool, err error) {
	if isNil(tx) {
		return false, errNoTransaction
	}
	if err := storekit.ValidateSeenID(id); err != nil {
		return false, err
	}
	db := in.names.join(ctx, tx)
	in.guard.check(db)
	inserted := db.exec(markSeenSQL, id, milliseconds(in.retention))
	return inserted == 0 && db.err == nil, during("mark an ID as seen", in.names.explain(db.err))
}

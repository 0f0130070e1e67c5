package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// InboxConfig names an inbox and tunes it. The zero value is ready to use.
type InboxConfig struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// Database and Table are as in [Config], but the default table is "inbox". Each
	// consumer needs a table of its own.
	Database string
	Table    string

	// Retention is how long a processed message is kept, and so how long a copy of
	// it is recognised. The default is seven days.
	Retention time.Duration

	// MaxHandlers is the most handlers that a relay runs at once. The default is two less
	// than the pool's limit, or 16 if it has none. Handlers never get the pool's last connection.
	MaxHandlers int
}

func (c InboxConfig) tableConfig() Config {
	return Config{Database: c.Database, Table: c.Table, Retention: cmp.Or(c.Retention, storekit.InboxRetention)}
}

// Inbox is an inbox in MySQL or MariaDB: a store that receivers fill, and that a relay
// drains into handlers. It is safe for concurrent use.
type Inbox struct {
	*table
	registry

	maxHandlers int
	marks       atomic.Int64
}

var _ storekit.Inbox[*sql.Tx] = (*Inbox)(nil)

// NewInbox returns an inbox on the pool, which stays the caller's to close. It
// does not touch the database.
func NewInbox(db *sql.DB, cfg InboxConfig) (*Inbox, error) {
	table, err := newTable(db, storekit.KindInbox, cfg.tableConfig())
	if err = cmp.Or(err, storekit.NotNegative("MaxHandlers", cfg.MaxHandlers)); err != nil {
		return nil, err
	}
	return &Inbox{table: table, registry: registry{table}, maxHandlers: cfg.MaxHandlers}, nil
}

// MaxConcurrency implements [evtoutbox.Limiter].
func (in *Inbox) MaxConcurrency() int {
	if size := in.db.Stats().MaxOpenConnections; size > 0 {
		return max(1, min(size-1, cmp.Or(in.maxHandlers, size-2)))
	}
	return cmp.Or(in.maxHandlers, 16)
}

// Receive implements [evtoutbox.Inbox].
func (in *Inbox) Receive(ctx context.Context, msgs ...evtoutbox.Message) ([]evtoutbox.Arrival, error) {
	defer expectCommit(in.db, in.rows, true)
	return evtoutbox.ReceiveWith(ctx, msgs, func(ctx context.Context, intakes []evtoutbox.Intake) (known []evtoutbox.Record, err error) {
		// Receivers that have the same IDs in another order can deadlock.
		err = rerunConflicts(ctx, func() error {
			return in.use(ctx, "insert", func(s *session) {
				s.transact(func() {
					known = s.receive(intakes)
					// Such a message joins its key's line without passing through the ready lane.
					if slices.ContainsFunc(intakes, func(i evtoutbox.Intake) bool { return i.SetAside != "" && i.Key != "" }) {
						s.removeFloor()
					}
				})
			})
		})
		return known, err
	})
}

var errOvertaken = errors.New("another receiver stored one of these messages meanwhile; receive them again")

// receive inserts the messages, and returns the records of those that were stored already.
//
// A statement numbers all of its rows before it writes the first. So another receiver can store
// one of them under a higher number than those that follow it here, which must then be renumbered.
func (s *session) receive(intakes []evtoutbox.Intake) (known []evtoutbox.Record) {
	stored := index(s.insert(intakes), messageID)
	if len(stored) == 0 {
		return nil
	}
	rows := rowsByID(s.fetch(noPayload, each(intakes, func(i evtoutbox.Intake) string { return i.ID }), ""))
	latest := map[string]int64{}
	for _, intake := range intakes {
		if r := rows[intake.ID]; stored[r.ID].ID != "" {
			known, latest[r.Key] = append(known, r.record()), max(latest[r.Key], r.Seq)
		} else if r.Key != "" && r.Seq < latest[r.Key] {
			s.fail(errOvertaken)
		}
	}
	return known
}

// MarkSeen is for consumers that want no queue. It records an ID in the caller's
// transaction, and says whether it had been recorded or received before. If another
// transaction is recording the same ID, it waits to see whether that commits.
//
// One call in 64 also has expired IDs deleted in the background, so the inbox needs no relay.
func (in *Inbox) MarkSeen(ctx context.Context, tx SQLTx, id string) (seenBefore bool, err error) {
	if err := storekit.ValidateSeenID(id); err != nil {
		return false, err
	}
	s := in.join(ctx, tx)
	s.exec("INSERT INTO "+s.rows+" (id, topic, payload, published_at, expires_at) VALUES ("+encoded+", '"+evtoutbox.SeenTopic+"', x'', "+nowSQL+", "+fromNow(in.retention)+")", encode(id))
	if seenBefore = s.ignoreError(errDuplicateKey); in.marks.Add(1)%64 == 0 {
		go func() { // Not in the caller's transaction, whose locks would last as long as it does.
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
			defer cancel()
			_, _ = in.Purge(ctx, evtoutbox.MaxPerRequest)
		}()
	}
	if seenBefore {
		s.commitDurably()
	}
	return seenBefore, s.explain("mark an ID as seen", s.err)
}

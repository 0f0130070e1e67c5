package postgres

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// InboxConfig names an inbox and tunes it. The zero value is ready to use.
type InboxConfig struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// Schema and Table are as in [Config], but the default table is "inbox". Each
	// consumer needs a table of its own.
	Schema string
	Table  string

	// Retention is how long a processed message is kept, and so how long a copy of
	// it is recognised. The default is seven days.
	Retention time.Duration

	// MaxHandlers is the most handlers that a relay runs at once. The default is
	// two less than the pool's size. Handlers that use the pool never get its last
	// connection, whatever this says.
	MaxHandlers int

	// NoNotify and ListenPool are as in [Config].
	NoNotify   bool
	ListenPool *pgxpool.Pool
}

func (c InboxConfig) tableConfig() Config {
	return Config{
		Schema: c.Schema, Table: c.Table, Retention: cmp.Or(c.Retention, storekit.InboxRetention),
		NoNotify: c.NoNotify, ListenPool: c.ListenPool,
	}
}

// Inbox is an inbox in PostgreSQL: a store that receivers fill, and that a relay
// drains into handlers. It is safe for concurrent use.
type Inbox struct {
	*table
	registry

	maxHandlers int
	// handlerSlots limits how many of the pool's connections handlers may hold.
	handlerSlots chan struct{}
}

var _ storekit.Inbox[pgx.Tx] = (*Inbox)(nil)

// NewInbox returns an inbox on the pool, which stays the caller's to close. It
// does not touch the database.
func NewInbox(pool *pgxpool.Pool, cfg InboxConfig) (*Inbox, error) {
	table, err := newTable(pool, storekit.KindInbox, cfg.tableConfig())
	if err != nil {
		return nil, err
	}
	if err := storekit.NotNegative("MaxHandlers", cfg.MaxHandlers); err != nil {
		return nil, err
	}
	size := int(pool.Stat().MaxConns())
	return &Inbox{table: table, registry: registry{table}, maxHandlers: cmp.Or(cfg.MaxHandlers, max(size-2, 1)), handlerSlots: make(chan struct{}, max(size-1, 1))}, nil
}

// MaxConcurrency implements [evtoutbox.Limiter].
func (in *Inbox) MaxConcurrency() int { return in.maxHandlers }

const (
	receiveSQL = `
INSERT INTO {outbox} (id, topic, ordering_key, payload, headers, priority, deliver_after, state, reason, last_error)
SELECT id, topic, nullif(ordering_key, ''), payload, headers::jsonb, priority, deliver_after,
       CASE WHEN fault IS NULL THEN ` + validStateSQL + ` ELSE 'abandoned' END, CASE WHEN fault IS NOT NULL THEN 'invalid' END, fault
FROM (` + unnestMessagesSQL + `) AS message, nullif(($8::text[])[place], '') AS fault
ORDER BY place
ON CONFLICT (id) DO NOTHING
RETURNING id`

	findReceivedSQL = "SELECT id, topic, coalesce(ordering_key, ''), " + statusSQL + `
FROM {outbox} WHERE id = ANY (ARRAY(SELECT unnest($1::text[]) EXCEPT SELECT unnest($2::text[])))`
)

// Receive implements [evtoutbox.Inbox].
func (in *Inbox) Receive(ctx context.Context, msgs ...evtoutbox.Message) ([]evtoutbox.Arrival, error) {
	return evtoutbox.ReceiveWith(ctx, msgs, in.insert)
}

func (in *Inbox) insert(ctx context.Context, intakes []evtoutbox.Intake) (known []evtoutbox.Record, err error) {
	msgs := column(intakes, func(i evtoutbox.Intake) evtoutbox.Message { return i.Message })
	faults := column(intakes, func(i evtoutbox.Intake) string { return i.SetAside })
	in.activity.note()
	// This is not one round trip, since it must not commit with a message missing.
	err = in.inSession(ctx, receivePinsSQL, func(tx *session) {
		var inserted []string
		if tx.read(allInto(&inserted, pgx.RowTo[string]), receiveSQL, append(messageArrays(msgs), faults)...); len(inserted) == len(msgs) {
			return
		}
		tx.read(allInto(&known, scanStatus), findReceivedSQL, column(msgs, func(m evtoutbox.Message) string { return m.ID }), inserted)
		if len(inserted)+len(known) < len(msgs) {
			tx.fail(errors.New("a message was deleted while its copy arrived; receive it again"))
		}
	})
	// If the wait for the standby is cancelled, the commit reports success with only a warning.
	return known, cmp.Or(err, ctx.Err())
}

// A receiver that freezes must not keep others waiting on its IDs.
const receivePinsSQL = relayPinsSQL + ", set_config('idle_in_transaction_session_timeout', '10s', true)"

// markSeenSQL returns a row if the ID is new. A queryFunc reads three columns.
const markSeenSQL = `
INSERT INTO {outbox} (id, topic, payload, state, created_at, published_at, expires_at)
VALUES (convert_from($1::bytea, {encoding}), '` + evtoutbox.SeenTopic + `', '', 'published', statement_timestamp(), statement_timestamp(),
        statement_timestamp() + $2::bigint * interval '1 microsecond')
ON CONFLICT (id) DO NOTHING
RETURNING '', '', ''`

// MarkSeen is for consumers that want no queue. It records an ID in the caller's
// transaction, and says whether it had been recorded or received before. If another
// transaction is recording the same ID, it waits to see whether that commits.
//
// Some calls also delete a few expired IDs, so the inbox needs no relay.
func (in *Inbox) MarkSeen(ctx context.Context, tx pgx.Tx, id string) (seenBefore bool, err error) {
	return in.markSeen(queryPgx(ctx, tx), id)
}

// MarkSeenSQL is [Inbox.MarkSeen] for a database/sql transaction.
func (in *Inbox) MarkSeenSQL(ctx context.Context, tx SQLTx, id string) (seenBefore bool, err error) {
	return in.markSeen(querySQL(ctx, tx), id)
}

func (in *Inbox) markSeen(query queryFunc, id string) (bool, error) {
	if err := storekit.ValidateSeenID(id); err != nil {
		return false, err
	}
	inserted, err := query(in.names.sql(markSeenSQL), []byte(id), in.retention.Microseconds())
	return outcomeOf("mark an ID as seen", len(inserted) == 0, in.names.explain(err))
}

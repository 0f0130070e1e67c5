package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Producer enqueues messages. It holds no connection, and is safe for concurrent
// use.
type Producer struct {
	names  *names
	config evtoutbox.EnqueueConfig
}

// NewProducer returns a producer for a process that only enqueues. Of the
// config it reads Schema, Table and Enqueue.
func NewProducer(cfg Config) (*Producer, error) {
	if err := cfg.Enqueue.Validate(); err != nil {
		return nil, err
	}
	names, err := newNames(storekit.KindOutbox, cfg)
	if err != nil {
		return nil, err
	}
	return &Producer{names: names, config: cfg.Enqueue}, nil
}

// These statements run in the caller's transaction, whose settings are not ours to
// change. So text goes in as bytes and comes out as hex, which no client_encoding
// converts, and arrays hold no NULL, which array_nulls could turn into a word.
//
// The guard trigger checks only rows in the state new, so a message that has been validated here is
// inserted as ready or waiting. Any error would abort the caller's transaction, hence ON CONFLICT.
const (
	validStateSQL = "CASE WHEN deliver_after IS NULL THEN 'ready' ELSE 'waiting' END"

	identitySQL = `encode(convert_to(id, {encoding}), 'hex'), encode(convert_to(topic, {encoding}), 'hex'),
          encode(convert_to(coalesce(ordering_key, ''), {encoding}), 'hex')`

	insertValuesSQL = `
INSERT INTO {outbox} (id, topic, ordering_key, payload, headers, priority, deliver_after, state)
VALUES (convert_from($1::bytea, {encoding}), convert_from($2::bytea, {encoding}), nullif(convert_from($3::bytea, {encoding}), ''),
        $4::bytea, nullif(convert_from($5::bytea, {encoding}), '')::jsonb, $6::smallint, nullif($7::text, '')::timestamptz,
        CASE WHEN $7::text = '' THEN 'ready' ELSE 'waiting' END`

	// This insert always writes. Taking a transaction ID first spares it the trigger evtoutbox_durable.
	insertUniqueSQL = insertValuesSQL + " || CASE WHEN pg_current_xact_id() IS NOT NULL THEN '' END)"

	insertOneSQL = insertValuesSQL + `)
ON CONFLICT (id) DO NOTHING
RETURNING ` + identitySQL

	unnestMessagesSQL = `
    SELECT convert_from(id, {encoding}) AS id, convert_from(topic, {encoding}) AS topic,
           convert_from(ordering_key, {encoding}) AS ordering_key, payload,
           nullif(convert_from(headers, {encoding}), '') AS headers, priority,
           nullif(deliver_after, '')::timestamptz AS deliver_after, place
    FROM unnest($1::bytea[], $2::bytea[], $3::bytea[], $4::bytea[], $5::bytea[], $6::smallint[], $7::text[])
    WITH ORDINALITY AS given (id, topic, ordering_key, payload, headers, priority, deliver_after, place)
`

	insertManySQL = `
WITH message AS (` + unnestMessagesSQL + `)
INSERT INTO {outbox} (id, topic, ordering_key, payload, headers, priority, deliver_after, state)
SELECT id, topic, nullif(ordering_key, ''), payload, headers::jsonb, priority, deliver_after, ` + validStateSQL + `
FROM message
-- If one ID conflicts, nothing is inserted.
WHERE NOT EXISTS (
    SELECT FROM message
    WHERE (SELECT (topic, coalesce(ordering_key, '')) <> (message.topic, message.ordering_key)
           FROM {outbox} WHERE id = message.id)
)
ORDER BY place
ON CONFLICT (id) DO NOTHING
RETURNING ` + identitySQL

	hasIDSQL      = " WHERE id = ANY (ARRAY(SELECT convert_from(unnest($1::bytea[]), {encoding})))"
	findStoredSQL = "SELECT " + identitySQL + " FROM {outbox}" + hasIDSQL
	undoInsertSQL = "DELETE FROM {outbox}" + hasIDSQL + " RETURNING " + identitySQL
)

// Enqueue adds messages to a pgx transaction, as [evtoutbox.Enqueuer] describes.
// Any number of them cost one round trip, and a duplicate one more.
func (p *Producer) Enqueue(ctx context.Context, tx pgx.Tx, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
	return p.enqueue(ctx, msgs, queryPgx(ctx, tx))
}

// EnqueueSQL is [Producer.Enqueue] for a database/sql transaction. To use it as
// an [evtoutbox.Enqueuer], convert it to an [evtoutbox.EnqueuerFunc].
func (p *Producer) EnqueueSQL(ctx context.Context, tx SQLTx, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
	return p.enqueue(ctx, msgs, querySQL(ctx, tx))
}

// Queue adds a message to a batch, so that it costs no round trip of its own.
// Send the batch in the transaction that makes the change, and Close its results
// without reading them by hand: Close sets the receipt's Duplicate and returns
// any [evtoutbox.ErrIDConflict]. The receipt's ID is there at once.
//
// A batch sent on a pool or a connection is a transaction by itself, and has
// committed by the time that Close reports a conflict.
func (p *Producer) Queue(ctx context.Context, batch *pgx.Batch, msg evtoutbox.Message) (*evtoutbox.Receipt, error) {
	if batch == nil {
		return nil, errNoTransaction
	}
	msgs, err := p.config.Prepare(ctx, []evtoutbox.Message{msg})
	if err != nil {
		return nil, err
	}
	receipt := &evtoutbox.Receipt{ID: msgs[0].ID}
	if p.makesTheID(msg) {
		batch.Queue(p.names.sql(insertUniqueSQL), messageArgs(msgs[0])...).Fn = func(results pgx.BatchResults) error {
			_, err := results.Exec()
			return p.names.explain(err)
		}
		return receipt, nil
	}
	batch.Queue(p.names.sql(insertOneSQL), messageArgs(msgs[0])...).Query(func(rows pgx.Rows) error {
		inserted, err := pgx.CollectRows(rows, scanIdentity)
		receipt.Duplicate = err == nil && len(inserted) == 0
		return p.names.explain(err)
	})
	batch.Queue(p.names.sql(findStoredSQL), idBytes(msgs)).Query(func(rows pgx.Rows) error {
		stored, err := pgx.CollectRows(rows, scanIdentity)
		if err != nil {
			return p.names.explain(err)
		}
		if len(stored) == 0 {
			return fmt.Errorf("enqueue: the message with the ID %q was published while this one was written, so the two could not be compared; try again", receipt.ID)
		}
		_, _, err = evtoutbox.Deduplicate(msgs, stored)
		return err
	})
	return receipt, nil
}

func (p *Producer) enqueue(ctx context.Context, msgs []evtoutbox.Message, query queryFunc) ([]evtoutbox.Receipt, error) {
	unique := len(msgs) == 1 && p.makesTheID(msgs[0])
	msgs, err := p.config.Prepare(ctx, msgs)
	if err != nil {
		return nil, err
	}
	if !unique {
		return p.insertUnlessStored(msgs, query)
	}
	_, err = query(p.names.sql(insertUniqueSQL), messageArgs(msgs[0])...)
	return outcomeOf("enqueue", []evtoutbox.Receipt{{ID: msgs[0].ID}}, p.names.explain(err))
}

// makesTheID reports whether the message will get a generated ID, which cannot be a duplicate.
func (p *Producer) makesTheID(msg evtoutbox.Message) bool {
	return msg.ID == "" && p.config.Hook == nil
}

func (p *Producer) insertUnlessStored(msgs []evtoutbox.Message, query queryFunc) ([]evtoutbox.Receipt, error) {
	const maxRounds = 5
	unplaced, receipts, err := evtoutbox.Deduplicate(msgs, nil)
	if err != nil {
		return nil, err
	}
	var added, stored []evtoutbox.Message
	// If a message was neither inserted nor found, it conflicted with a row that has since been
	// published and deleted. Its ID is free again, so the insert is repeated.
	for round := 0; len(unplaced) > 0; round++ {
		if round == maxRounds {
			return nil, fmt.Errorf("enqueue: the ID %q is taken by a row that this transaction cannot see; check row-level security on %s",
				unplaced[0].ID, p.names.qualified(""))
		}
		inserted, err := p.insert(unplaced, query)
		if err != nil || len(inserted) == len(unplaced) {
			return outcomeOf("enqueue", receipts, p.names.explain(err))
		}
		added, unplaced = append(added, inserted...), without(unplaced, inserted)
		found, err := query(p.names.sql(findStoredSQL), idBytes(unplaced))
		if err != nil {
			return nil, during("enqueue", p.names.explain(err))
		}
		stored, unplaced = append(stored, found...), without(unplaced, found)
		if _, receipts, err = evtoutbox.Deduplicate(msgs, stored); err != nil {
			return nil, p.undo(query, added, err)
		}
	}
	return receipts, nil
}

// undo takes back a partial insert, which happens only when the conflicting
// message was committed while the statement ran.
func (p *Producer) undo(query queryFunc, added []evtoutbox.Message, conflict error) error {
	if len(added) == 0 {
		return conflict
	}
	if _, err := query(p.names.sql(undoInsertSQL), idBytes(added)); err != nil {
		// Not ErrIDConflict, which would promise a usable transaction.
		return fmt.Errorf("enqueue: %s; taking back the other messages failed: %w", conflict.Error(), err)
	}
	return conflict
}

func (p *Producer) insert(msgs []evtoutbox.Message, query queryFunc) ([]evtoutbox.Message, error) {
	if len(msgs) == 1 {
		return query(p.names.sql(insertOneSQL), messageArgs(msgs[0])...)
	}
	return query(p.names.sql(insertManySQL), messageArrays(msgs)...)
}

func messageArgs(m evtoutbox.Message) []any {
	return []any{[]byte(m.ID), []byte(m.Topic), []byte(m.Key), m.Payload, headerBytes(m), int64(m.Priority), deliverAfterText(m)}
}

// messageArrays returns the arguments of unnestMessagesSQL.
func messageArrays(msgs []evtoutbox.Message) []any {
	return []any{
		idBytes(msgs),
		column(msgs, func(m evtoutbox.Message) []byte { return []byte(m.Topic) }),
		column(msgs, func(m evtoutbox.Message) []byte { return []byte(m.Key) }),
		column(msgs, func(m evtoutbox.Message) []byte { return m.Payload }),
		column(msgs, headerBytes),
		column(msgs, func(m evtoutbox.Message) int64 { return int64(m.Priority) }),
		column(msgs, deliverAfterText),
	}
}

func idBytes(msgs []evtoutbox.Message) [][]byte {
	return column(msgs, func(m evtoutbox.Message) []byte { return []byte(m.ID) })
}

// unescapeSeparators undoes encoding/json's only escapes beyond ASCII, which PostgreSQL
// would convert to the database's encoding.
var unescapeSeparators = strings.NewReplacer(`\\`, `\\`, `\u2028`, "\u2028", `\u2029`, "\u2029")

func headerBytes(m evtoutbox.Message) []byte {
	if encoded := storekit.EncodeHeaders(m.Headers); encoded != nil {
		return []byte(unescapeSeparators.Replace(*encoded))
	}
	return []byte{}
}

// deliverAfterText is in the one form that every DateStyle reads alike.
func deliverAfterText(m evtoutbox.Message) string {
	if m.DeliverAfter.IsZero() {
		return ""
	}
	return m.DeliverAfter.UTC().Format("2006-01-02T15:04:05.999999-07")
}

func without(msgs, unwanted []evtoutbox.Message) []evtoutbox.Message {
	ids := make(map[string]bool, len(unwanted))
	for _, m := range unwanted {
		ids[m.ID] = true
	}
	return slices.DeleteFunc(msgs, func(m evtoutbox.Message) bool { return ids[m.ID] })
}

package mongodb

import (
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/storekit"
)

// Producer enqueues messages. It holds no connection, and is safe for concurrent
// use.
type Producer struct {
	names

	config evtoutbox.EnqueueConfig
}

// NewProducer returns a producer for a process that only enqueues, to the outbox
// in the named database. Of the config it reads Collection and Enqueue.
func NewProducer(database string, cfg Config) (*Producer, error) {
	if err := cfg.Enqueue.Validate(); err != nil {
		return nil, err
	}
	names, err := newNames(database, storekit.KindOutbox, cfg)
	if err != nil {
		return nil, err
	}
	return &Producer{names: names, config: cfg.Enqueue}, nil
}

// Enqueue adds messages to the session's running transaction, as
// [evtoutbox.Enqueuer] describes, whether or not ctx carries that session. Any
// number of them cost one round trip, and one more if any has its own ID.
//
// Errors keep the driver's labels, so return them from the callback of
// [mongo.Session.WithTransaction], which retries a write conflict.
func (p *Producer) Enqueue(ctx context.Context, session *mongo.Session, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
	if err := checkTransaction(session); err != nil {
		return nil, err
	}
	ctx = mongo.NewSessionContext(ctx, session)
	msgs, chosenIDs, err := p.prepare(ctx, msgs)
	if err != nil {
		return nil, err
	}
	outbox := p.through(session)

	// A duplicate key would abort the transaction, so duplicates are looked for
	// first. One that this snapshot cannot see gives a write conflict instead.
	var stored []evtoutbox.Message
	for ids := range slices.Chunk(chosenIDs, maxIDs) {
		err := outbox.each(ctx, idIndex, []bson.D{match(in("_id", storedIDs(ids))), project("_id", "topic", "ordering_key")}, func(found bson.Raw) {
			stored = append(stored, p.decode(found).Message)
		})
		if err != nil {
			return nil, fmt.Errorf("enqueue: %w", p.explain(err))
		}
	}
	fresh, receipts, err := evtoutbox.Deduplicate(msgs, stored)
	if err != nil || len(fresh) == 0 {
		return receipts, err
	}
	if _, err := outbox.InsertMany(ctx, column(fresh, func(msg evtoutbox.Message) bson.D { return encode(msg, isPending) })); err != nil {
		return nil, fmt.Errorf("enqueue: %w", p.explain(err))
	}
	return receipts, nil
}

func checkTransaction(session *mongo.Session) error {
	if session == nil || !session.TransactionRunning() {
		return fmt.Errorf("%w: call this inside WithTransaction, or between StartTransaction and CommitTransaction", evtoutbox.ErrNoTransaction)
	}
	return nil
}

// prepare also returns the IDs that the caller or the hook chose. The others have
// just been made, and cannot be stored.
func (p *Producer) prepare(ctx context.Context, msgs []evtoutbox.Message) (prepared []evtoutbox.Message, chosenIDs []string, err error) {
	config, renamed := p.config, false
	if config.Hook != nil {
		config.Hook = func(ctx context.Context, msg *evtoutbox.Message) error {
			id := msg.ID
			err := p.config.Hook(ctx, msg)
			renamed = renamed || msg.ID != id
			return err
		}
	}
	prepared, err = config.Prepare(ctx, msgs)
	for i, msg := range prepared {
		if renamed || msgs[i].ID != "" {
			chosenIDs = append(chosenIDs, msg.ID)
		}
	}
	return prepared, chosenIDs, err
}

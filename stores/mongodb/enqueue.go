package mongodb

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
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
// number of them cost one round trip, and one more if any has its own ID. A
// duplicate is reported only once a majority has the first.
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
	defer readFromPrimary(session)()

	// A duplicate key would abort the transaction, so duplicates are looked for
	// first. One that this snapshot cannot see gives a write conflict instead.
	var stored []evtoutbox.Message
	for ids := range slices.Chunk(chosenIDs, maxIDs) {
		found, err := outbox.find(ctx, idIndex, match(in("_id", storedIDs(ids))), project("_id", "topic", "ordering_key"))
		stored = append(stored, column(found, func(first bson.Raw) evtoutbox.Message { return p.decode(first).Message })...)
		if err != nil {
			return nil, fmt.Errorf("enqueue: %w", p.explain(err))
		}
	}
	fresh, receipts, err := evtoutbox.Deduplicate(msgs, stored)
	if err == nil && len(stored) > 0 {
		if err := p.awaitMajority(ctx, session); err != nil {
			return nil, fmt.Errorf("enqueue: %w", p.explain(err))
		}
	}
	if err != nil || len(fresh) == 0 {
		return receipts, err
	}
	if _, err := outbox.InsertMany(ctx, column(fresh, encode)); err != nil {
		return nil, fmt.Errorf("enqueue: %w", p.explain(err))
	}
	return receipts, nil
}

// awaitMajority returns once no failover can undo what the session's transaction has
// read. A caller who is told of a duplicate may roll back, or commit without a
// majority, and then tell its own sender that the first is safe.
func (n *names) awaitMajority(ctx context.Context, session *mongo.Session) error {
	outside, err := session.Client().StartSession(options.Session().SetCausalConsistency(true))
	if err != nil {
		return err
	}
	defer outside.EndSession(ctx)
	if err := errors.Join(outside.AdvanceClusterTime(session.ClusterTime()), outside.AdvanceOperationTime(session.OperationTime())); err != nil {
		return err
	}
	nothing := match(doc("_id", noID))
	if _, err := n.through(session).durable().ids(mongo.NewSessionContext(ctx, outside), idIndex, nothing); err != nil {
		return err
	}
	// A new primary reaches that time too, but has never heard of the transaction.
	defer readFromPrimary(session)()
	_, err = n.through(session).ids(mongo.NewSessionContext(ctx, session), idIndex, nothing)
	return err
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

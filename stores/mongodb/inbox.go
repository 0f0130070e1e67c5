package mongodb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// InboxConfig names an inbox and tunes it. The zero value is ready to use.
type InboxConfig struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// Collection is as in [Config], but the default is "inbox". Each consumer needs
	// a collection of its own.
	Collection string

	// Retention is how long a processed message is kept, and so how long a copy of
	// it is recognised. The default is seven days.
	Retention time.Duration

	// MaxHandlers is the most handlers that a relay runs at once. The default is 32,
	// about a third of the driver's default pool. Keep it below your maxPoolSize.
	MaxHandlers int
}

func (c InboxConfig) tableConfig() Config {
	return Config{Collection: c.Collection, Retention: cmp.Or(c.Retention, storekit.InboxRetention)}
}

// Inbox is an inbox in MongoDB: a store that receivers fill, and that a relay
// drains into handlers. It is safe for concurrent use.
type Inbox struct {
	*table
	registry

	maxHandlers int
	marks       atomic.Uint64
}

var _ storekit.Inbox[*mongo.Session] = (*Inbox)(nil)

// NewInbox returns an inbox in the database, whose client stays the caller's to
// disconnect. It does not touch the server.
func NewInbox(db *mongo.Database, cfg InboxConfig) (*Inbox, error) {
	table, err := newTable(db, storekit.KindInbox, cfg.tableConfig())
	if err != nil {
		return nil, err
	}
	if err := storekit.NotNegative("MaxHandlers", cfg.MaxHandlers); err != nil {
		return nil, err
	}
	return &Inbox{table: table, registry: registry{table}, maxHandlers: cmp.Or(cfg.MaxHandlers, 32)}, nil
}

// MaxConcurrency implements [evtoutbox.Limiter].
func (ib *Inbox) MaxConcurrency() int { return ib.maxHandlers }

// Receive implements [evtoutbox.Inbox]. It returns only when a majority of the
// replica set has every message, whoever stored it.
func (ib *Inbox) Receive(ctx context.Context, msgs ...evtoutbox.Message) ([]evtoutbox.Arrival, error) {
	return call(ctx, ib.table, "store in the inbox", func(ctx context.Context) ([]evtoutbox.Arrival, error) {
		return evtoutbox.ReceiveWith(ctx, msgs, ib.insert)
	})
}

// insert needs no transaction, so a receiver that freezes holds no lock. An ordered
// insert stops at the first copy, and still waits for a majority.
func (ib *Inbox) insert(ctx context.Context, intakes []evtoutbox.Intake) (known []evtoutbox.Record, err error) {
	rest := slices.Clone(intakes)
	for stalls := 0; len(rest) > 0; {
		step, left := firstCommand(rest), len(rest)
		_, err := ib.messages.durable().InsertMany(ctx, column(step, encodeIntake))
		if err == nil {
			rest = rest[len(step):]
			continue
		}
		var refusal mongo.BulkWriteException
		if !errors.As(err, &refusal) || refusal.WriteConcernError != nil || len(refusal.WriteErrors) != 1 || !mongo.IsDuplicateKeyError(err) {
			return nil, err
		}
		stored := refusal.WriteErrors[0].Index
		copies, err := ib.findReceived(ctx, step[stored:])
		if err != nil {
			return nil, err
		}
		rest = slices.DeleteFunc(rest[stored:], func(intake evtoutbox.Intake) bool {
			record, isCopy := copies[intake.ID]
			if isCopy {
				known = append(known, record)
			}
			return isCopy
		})
		// The stored copy may have been deleted since the insert failed, so try a few more times.
		if len(rest) == left {
			if stalls++; stalls == maxRaces {
				return nil, refusal
			}
		}
	}
	return known, nil
}

// firstCommand returns as many as surely fit one command. The driver would send a
// second one even if the first had not reached a majority.
func firstCommand(intakes []evtoutbox.Intake) []evtoutbox.Intake {
	const maxBytes, overhead = 12 << 20, 8 << 10
	bytes := 0
	for i, intake := range intakes {
		if bytes += intake.Size() + overhead; bytes > maxBytes && i > 0 {
			return intakes[:i]
		}
	}
	return intakes
}

func encodeIntake(intake evtoutbox.Intake) document {
	d := encode(intake.Message)
	if intake.SetAside != "" {
		d.Status, d.Outcome, d.Reason, d.LastError = stateAbandoned, evtoutbox.StatusAbandoned, evtoutbox.ReasonInvalid, intake.SetAside
	}
	return d
}

// findReceived passes over a copy that a failover could still undo.
func (ib *Inbox) findReceived(ctx context.Context, intakes []evtoutbox.Intake) (map[string]evtoutbox.Record, error) {
	ids := column(intakes, func(intake evtoutbox.Intake) string { return intake.ID })
	records, err := ib.readRecords(ctx, ib.messages.durable(), in("_id", ids), nil, project("_id", "topic", "ordering_key", "status"))
	found := make(map[string]evtoutbox.Record, len(records))
	for _, record := range records {
		found[record.ID] = record
	}
	return found, err
}

// MarkSeen is for consumers that want no queue. It records an ID in the session's
// running transaction, and says whether it had been recorded or received before. If
// another transaction is recording the same ID, the error is a write conflict, which
// [mongo.Session.WithTransaction] retries.
//
// A copy is reported only once a majority has the first. Some calls also start a purge
// of expired IDs, outside the transaction, so the inbox needs no relay. It needs find, insert,
// update and remove on the collection.
func (ib *Inbox) MarkSeen(ctx context.Context, session *mongo.Session, id string) (seenBefore bool, err error) {
	if err := checkTransaction(session); err != nil {
		return false, err
	}
	if err := storekit.ValidateSeenID(id); err != nil {
		return false, err
	}
	// A duplicate insert would abort the transaction. This leaves a stored message as it is.
	seen := join(seenFields("$$CLUSTER_TIME"), ib.retained())
	result, err := ib.through(session).UpdateOne(mongo.NewSessionContext(ctx, session), doc("_id", id),
		[]bson.D{doc("$replaceWith", op("$cond", "$status", "$$ROOT", seen))}, options.UpdateOne().SetUpsert(true))
	if err == nil && result.UpsertedID == nil {
		err = ib.awaitMajority(ctx, session)
	}
	if err != nil {
		return false, fmt.Errorf("mark an ID as seen: %w", ib.explain(err))
	}
	if ib.marks.Add(1)%marksPerPurge == 1 {
		go ib.purgeSeen()
	}
	return result.UpsertedID == nil, nil
}

// seenFields is what stands for a message of which only the ID is kept.
func seenFields(seq any) bson.D {
	return join(doc("_id", "$_id"), doc("topic", evtoutbox.SeenTopic), doc("payload", ""), doc("priority", 0), doc("seq", seq))
}

// marksPerPurge is how many calls of MarkSeen share a purge. The first call has one,
// for the sake of processes that live briefly.
const marksPerPurge = 100

// purgeSeen deletes more IDs than are marked between two purges, so a backlog shrinks. It leaves
// those that expired in the last minute, for a caller who runs Purge and counts the result.
func (ib *Inbox) purgeSeen() {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	_, _ = ib.purge(ctx, 20*marksPerPurge, time.Minute) // The next one tries again.
}

package bench

import (
	"context"
	"errors"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	watermillsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

var watermillPeer = entrant{"Watermill", openWatermill}

// watermillQueue is the SQL subscriber, read as Watermill's forwarder reads it but with no
// envelope to unwrap. A message counts as finished before Watermill has stored that.
type watermillQueue struct {
	db         mysqlDatabase
	subscriber *watermillsql.Subscriber
}

const watermillTopic = "outbox"

func openWatermill(t testing.TB, s site) queue {
	t.Helper()
	db := s.db.(mysqlServer).newDatabase(t, s)
	subscriber, err := watermillsql.NewSubscriber(watermillsql.BeginnerFromStdSQL(db.DB), watermillsql.SubscriberConfig{
		// Its default schema writes an offset before each message, and this one only after a batch.
		SchemaAdapter: watermillsql.MySQLQueueSchema{
			SubscribeBatchSize: textbookBatch, GeneratePayloadType: func(string) string { return "MEDIUMBLOB" },
		},
		OffsetsAdapter: watermillsql.MySQLQueueOffsetsAdapter{DeleteOnAck: true},
		PollInterval:   peerPoll,
	}, watermill.NopLogger{})
	require.NoError(t, err)
	require.NoError(t, subscriber.SubscribeInitialize(watermillTopic))
	return watermillQueue{db, subscriber}
}

func (q watermillQueue) fill(t testing.TB, size backlog) {
	q.db.fill(t, size, "watermill_"+watermillTopic, "uuid, payload", "n, ?", payload(size.payloadBytes))
}

func (watermillQueue) produce(context.Context, evtoutbox.Message, func()) error {
	return errors.ErrUnsupported
}

// deliver gets the next message only when it has acknowledged the last.
func (q watermillQueue) deliver(ctx context.Context, to *stream, w watcher) error {
	defer q.subscriber.Close()
	msgs, err := q.subscriber.Subscribe(ctx, watermillTopic)
	if err != nil {
		return err
	}
	for msg := range msgs {
		if err := to.publish(ctx, w, plainMessage{msg.UUID, topic, msg.Payload}); err != nil {
			return err
		}
		msg.Ack()
		w.finish(1)
	}
	return nil
}

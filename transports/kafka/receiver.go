package kafka

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/receiverkit"
)

// givenLeaveWait covers the three seconds for which Kafka holds a new group's first join.
const givenLeaveWait = 4 * time.Second

// ReceiverConfig holds the options of a [Receiver]. The zero value is ready to use.
type ReceiverConfig struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// IDHeader names the header, in any letter case, that holds the ID of a record with no
	// Outbox-Id, such as "ce_id". Kafka has no IDs of its own, so a record with neither is set
	// aside.
	IDHeader string

	// BatchSize is the most records in one commit. The default is 256.
	BatchSize int

	// ShutdownTimeout is how long storing and acknowledging fetched records
	// may go on after the context of Run ends. The default is ten seconds.
	ShutdownTimeout time.Duration

	// Logger gets the receiver's log. The default is slog.Default().
	Logger *slog.Logger
}

// Receiver moves records from a consumer group into an inbox, in each partition's
// order, and commits their offsets once they are committed there.
//
// Any number of receivers may share a group, each with its own client, if they share the inbox
// too. A rebalance cannot break the order, since each receiver starts from an offset before
// which everything is stored. When one is killed, its partitions wait for the session timeout.
// That is ten seconds in place of franz-go's default of 45, unless the client has a
// kgo.InstanceID or the brokers refuse so short a timeout.
//
// A record from another producer keeps its Kafka topic and its key. A key that is binary or
// over 255 bytes is replaced by its SHA-256. A tombstone arrives with an empty payload and
// [HeaderTombstone]. A producer's open transaction holds up its partitions until it ends.
type Receiver struct {
	given     *kgo.Client
	givenLeft chan struct{} // Closed once that client has left the group.
	idHeader  string
	kit       *receiverkit.Receiver
}

// NewReceiver takes the client out of its group, and returns a receiver that joins in its place
// and reads only committed records. The client needs kgo.ConsumerGroup and kgo.ConsumeTopics. A
// client that starts from a partition's end could skip records, and is refused with
// [evtoutbox.ErrSetup].
func NewReceiver(client *kgo.Client, inbox evtoutbox.Inbox, cfg ReceiverConfig) (*Receiver, error) {
	if fault := consumerFault(client); fault != "" {
		return nil, fmt.Errorf("kafka: %w: %s", evtoutbox.ErrSetup, fault)
	}
	kit, err := receiverkit.New("kafka", inbox, receiverkit.Config{BatchSize: cfg.BatchSize, ShutdownTimeout: cfg.ShutdownTimeout, Logger: cfg.Logger})
	if err != nil {
		return nil, err
	}
	r := &Receiver{given: client, givenLeft: make(chan struct{}), idHeader: cfg.IDHeader, kit: kit}
	go func() {
		defer close(r.givenLeft)
		client.LeaveGroup() // Or it would hold partitions that nothing polls.
	}()
	return r, nil
}

func consumerFault(client *kgo.Client) string {
	if client == nil {
		return nilClient
	}
	topics, _ := client.OptValue(kgo.ConsumeTopics).([]string)
	start, _ := client.OptValue(kgo.ConsumeStartOffset).(kgo.Offset)
	reset, _ := client.OptValue(kgo.ConsumeResetOffset).(kgo.Offset)
	switch {
	case client.OptValue(kgo.ConsumerGroup) == "":
		return "the client is in no group, so nothing remembers what was received; add kgo.ConsumerGroup"
	case len(topics) == 0:
		return "the client consumes nothing; add kgo.ConsumeTopics"
	case followsTheEnd(start) || followsTheEnd(reset):
		return "the client starts from a partition's end, so a crash before its first commit would skip records; " +
			"remove kgo.ConsumeStartOffset and kgo.ConsumeResetOffset, or use AtStart or a fixed AfterMilli"
	}
	return ""
}

func followsTheEnd(offset kgo.Offset) bool {
	at := offset.EpochOffset().Offset
	return at == kgo.NewOffset().AtEnd().EpochOffset().Offset && offset != kgo.NoResetOffset() ||
		at == kgo.LookbackOffset(0).EpochOffset().Offset
}

// Run receives until the context ends, and then leaves the group and returns nil. It retries
// through any outage of Kafka or the database, and reads a topic that is deleted and created
// again from its start. It fails only with [evtoutbox.ErrSetup].
func (r *Receiver) Run(ctx context.Context) error {
	// A member that is still leaving would cost the group a second rebalance.
	select {
	case <-r.givenLeft:
	case <-time.After(givenLeaveWait):
	case <-ctx.Done():
	}

	session := sessionTimeoutFor(r.given)
	return r.kit.Run(ctx, func(ctx context.Context, s *receiverkit.Session) error {
		c, err := newConsumer(r.given, session, s.Logger())
		if err != nil {
			return err
		}
		defer c.close(s.FinishContext())
		if !s.Started() {
			if err := checkClient(ctx, r.given, c.client); errors.Is(err, evtoutbox.ErrSetup) {
				return err
			}
			s.MarkStarted()
		}
		if err = r.consume(ctx, s, c); errors.Is(err, kerr.InvalidSessionTimeout) {
			session = valueOf[time.Duration](r.given, kgo.SessionTimeout) // The brokers' minimum may be above ours.
		}
		return err
	})
}

// consume returns when the context ends or the consumer must be replaced. The next consumer
// starts from the committed offsets.
func (r *Receiver) consume(ctx context.Context, s *receiverkit.Session, c *consumer) error {
	uncommitted := false
	commit := func(ctx context.Context) error {
		uncommitted = !c.commit(ctx)
		return nil // A commit that fails costs only repeats, so receiving goes on meanwhile.
	}
	for ctx.Err() == nil {
		fetches := c.poll(ctx, s.BatchSize(), uncommitted)
		if isClosed(r.given) && ctx.Err() == nil {
			return errClosed
		}
		if !uncommitted {
			c.logGaps(ctx, fetches)
		}
		msgs := make([]evtoutbox.Message, 0, fetches.NumRecords())
		for record := range fetches.RecordsAll() {
			msgs = append(msgs, r.message(record))
		}
		if err := s.Store(ctx, msgs, commit); err != nil {
			return err
		}
		if len(msgs) == 0 && uncommitted {
			uncommitted = !c.commit(s.FinishContext())
		}
		if err := c.stuckOn(ctx, fetches); err != nil {
			return err
		}
	}
	return nil
}

func (r *Receiver) message(record *kgo.Record) evtoutbox.Message {
	wire := receiverkit.Delivery{
		Topic: record.Topic, Key: string(record.Key), Body: record.Value,
		Position: func() string {
			// A topic that is made anew uses its offsets again.
			return fmt.Sprintf("topic %s, partition %d, offset %d, at %s",
				record.Topic, record.Partition, record.Offset, record.Timestamp.UTC().Format(time.RFC3339Nano))
		},
	}
	tombstone := HeaderTombstone
	for _, header := range record.Headers {
		if record.Value == nil && strings.EqualFold(header.Key, HeaderTombstone) {
			tombstone = header.Key
			continue
		}
		if r.idHeader != "" && strings.EqualFold(header.Key, r.idHeader) {
			wire.ID = string(header.Value)
		}
		wire.AddHeader(header.Key, string(header.Value))
	}
	if record.Value == nil {
		wire.AddHeader(tombstone, "true")
	}
	return wire.Message()
}

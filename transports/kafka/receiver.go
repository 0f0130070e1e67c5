package kafka

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/internal/await"
	"github.com/evtoutbox/outbox/transports/internal/intake"
)

// commitRetry is how soon a failed commit is tried again if no records come.
const commitRetry = time.Second

// ReceiverConfig holds the options of a [Receiver]. The zero value is ready to use.
type ReceiverConfig struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// IDHeader names a header, in any letter case, that holds the ID of a record
	// with no Outbox-Id, such as "ce_id". Kafka has no IDs of its own, so a record
	// with neither is set aside.
	IDHeader string

	// BatchSize is the most records in one commit. The default is 256.
	BatchSize int

	// ShutdownTimeout is how long storing and acknowledging the records in hand
	// may go on after the context of Run ends. The default is ten seconds.
	ShutdownTimeout time.Duration

	// Logger gets the receiver's log. The default is slog.Default().
	Logger *slog.Logger
}

// Receiver moves records from a consumer group into an inbox, in each partition's
// order, and commits their offsets once they are committed there.
//
// Any number of receivers, each with its own client, may share a group, if they
// share the inbox too. A rebalance cannot break the order, since each stores an
// unbroken run of a partition, from an offset up to which all is stored.
type Receiver struct {
	client   *kgo.Client
	idHeader string
	intake   *intake.Intake
}

// NewReceiver returns a receiver on the caller's client, which nothing else may
// poll. The client needs kgo.ConsumerGroup, kgo.ConsumeTopics and
// kgo.DisableAutoCommit. One that could lose records is refused with
// [evtoutbox.ErrSetup].
func NewReceiver(client *kgo.Client, inbox evtoutbox.Inbox, cfg ReceiverConfig) (*Receiver, error) {
	if fault := consumerFault(client); fault != "" {
		return nil, fmt.Errorf("kafka: %w: %s", evtoutbox.ErrSetup, fault)
	}
	in, err := intake.New("kafka", inbox, intake.Config{BatchSize: cfg.BatchSize, ShutdownTimeout: cfg.ShutdownTimeout, Logger: cfg.Logger})
	if err != nil {
		return nil, err
	}
	return &Receiver{client: client, idHeader: cfg.IDHeader, intake: in}, nil
}

func consumerFault(client *kgo.Client) string {
	if client == nil {
		return "the client is nil; pass one from kgo.NewClient"
	}
	topics, _ := client.OptValue(kgo.ConsumeTopics).([]string)
	start, _ := client.OptValue(kgo.ConsumeStartOffset).(kgo.Offset)
	reset, _ := client.OptValue(kgo.ConsumeResetOffset).(kgo.Offset)
	switch {
	case client.OptValue(kgo.ConsumerGroup) == "":
		return "the client is in no group, so nothing remembers what was received; add kgo.ConsumerGroup"
	case len(topics) == 0:
		return "the client consumes nothing; add kgo.ConsumeTopics"
	case client.OptValue(kgo.DisableAutoCommit) != true:
		return "the client commits offsets by itself, perhaps before the inbox has the records; add kgo.DisableAutoCommit"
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

// Run receives until the context ends, and then returns nil. It outlasts any outage
// of Kafka or the database. It fails only with [evtoutbox.ErrSetup]. Close the
// client afterwards, so that its partitions pass to the rest of the group.
func (r *Receiver) Run(ctx context.Context) error {
	if err := intake.OnlySetup(checkClient(ctx, r.client)); err != nil {
		return err
	}
	return r.intake.Run(ctx, func(ctx, finish context.Context) error {
		// A commit that fails costs only repeats, so receiving goes on meanwhile.
		for uncommitted := false; ctx.Err() == nil; {
			stored, err := r.receive(ctx, finish, uncommitted)
			if err != nil {
				return err
			}
			if stored || uncommitted {
				uncommitted = !r.commit(finish)
			}
		}
		return nil
	})
}

// receive polls once. Whatever happens, all that the client then counts as polled
// is in the inbox.
func (r *Receiver) receive(ctx, finish context.Context, briefly bool) (stored bool, err error) {
	poll := ctx
	if briefly {
		var cancel context.CancelFunc
		poll, cancel = context.WithTimeout(ctx, commitRetry)
		defer cancel()
	}
	fetches := r.client.PollRecords(poll, r.intake.BatchSize)
	defer r.client.AllowRebalance() // In case the client has kgo.BlockRebalanceOnPoll.
	if fetches.IsClientClosed() {
		return false, fmt.Errorf("%w: %w; keep it open while the receiver runs", evtoutbox.ErrSetup, kgo.ErrClientClosed)
	}
	fetches.EachError(func(topic string, partition int32, err error) {
		if !errors.Is(err, poll.Err()) { // The client goes on trying by itself.
			r.intake.Logger.WarnContext(ctx, "cannot fetch", "topic", topic, "partition", partition, "error", err)
		}
	})
	msgs := make([]evtoutbox.Message, 0, fetches.NumRecords())
	for record := range fetches.RecordsAll() {
		if !record.Attrs.IsControl() {
			msgs = append(msgs, r.message(record))
		}
	}
	if err := r.intake.Store(ctx, finish, msgs); err != nil {
		r.rewind(fetches)
		return false, err
	}
	return fetches.NumRecords() > 0, nil
}

// rewind keeps a later Run on this client from carrying on past unstored records.
func (r *Receiver) rewind(fetches kgo.Fetches) {
	first := map[string]map[int32]kgo.EpochOffset{}
	for record := range fetches.RecordsAll() {
		if first[record.Topic] == nil {
			first[record.Topic] = map[int32]kgo.EpochOffset{}
		}
		if _, ok := first[record.Topic][record.Partition]; !ok {
			first[record.Topic][record.Partition] = kgo.EpochOffset{Epoch: -1, Offset: record.Offset}
		}
	}
	r.client.SetOffsets(first)
}

// commit leaves out partitions that have passed to another member meanwhile.
func (r *Receiver) commit(ctx context.Context) (ok bool) {
	err := await.Call(ctx, func() error { return r.client.CommitUncommittedOffsets(ctx) })
	if err != nil {
		r.intake.Logger.WarnContext(ctx, "cannot commit offsets; trying again", "error", err)
	}
	return err == nil
}

func (r *Receiver) message(record *kgo.Record) evtoutbox.Message {
	wire := intake.Delivery{
		Topic: record.Topic, Key: string(record.Key), Body: record.Value,
		Position: func() string {
			// A topic that is made anew uses its offsets again.
			return fmt.Sprintf("topic %s, partition %d, offset %d, at %s",
				record.Topic, record.Partition, record.Offset, record.Timestamp.UTC().Format(time.RFC3339Nano))
		},
	}
	for _, header := range record.Headers {
		if r.idHeader != "" && strings.EqualFold(header.Key, r.idHeader) {
			wire.ID = string(header.Value)
		}
		wire.AddHeader(header.Key, string(header.Value))
	}
	return wire.Message()
}

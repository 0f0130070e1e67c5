package natsjs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/receiverkit"
)

// ReceiverConfig holds the options of a [Receiver]. The zero value is ready to use.
type ReceiverConfig struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// BatchSize is the most messages that are fetched at once. The default is 256.
	BatchSize int

	// ShutdownTimeout is how long storing and acknowledging fetched messages
	// may go on after the context of Run ends. The default is ten seconds.
	ShutdownTimeout time.Duration

	// Logger gets the receiver's log. The default is slog.Default().
	Logger *slog.Logger
}

// Receiver moves messages from a JetStream consumer into an inbox, in the stream's
// order, and acknowledges each once it is committed there.
//
// Any number of receivers may share a consumer, if they share the inbox too. When one is
// killed, its messages come back after the consumer's AckWait, and later messages wait for
// them. So keep AckWait to a few seconds; too short a time only causes duplicates. While it
// restores the order, a receiver holds up to MaxAckPending messages in memory.
//
// A message from another producer gets its ID from Nats-Msg-Id and its topic from the subject,
// and has no key. Headers that begin with "Nats-" are left out.
type Receiver struct {
	consumer jetstream.Consumer
	kit      *receiverkit.Receiver
}

// NewReceiver returns a receiver for your durable pull consumer. Pass the consumer unwrapped,
// so that the receiver can open a spare connection while yours is silent.
//
// A consumer that could lose messages or their order is refused with [evtoutbox.ErrSetup]: one
// with no acks, a MaxDeliver, an InactiveThreshold, HeadersOnly, priority groups or an
// unlimited MaxAckPending.
func NewReceiver(consumer jetstream.Consumer, inbox evtoutbox.Inbox, cfg ReceiverConfig) (*Receiver, error) {
	if consumer == nil {
		return nil, fmt.Errorf("natsjs: %w: the consumer is nil; pass one from CreateOrUpdateConsumer", evtoutbox.ErrSetup)
	}
	if info := consumer.CachedInfo(); info != nil {
		if err := checkConsumer(info); err != nil {
			return nil, fmt.Errorf("natsjs: %w", err)
		}
	}
	kit, err := receiverkit.New("natsjs", inbox, receiverkit.Config{BatchSize: cfg.BatchSize, ShutdownTimeout: cfg.ShutdownTimeout, Logger: cfg.Logger})
	if err != nil {
		return nil, err
	}
	return &Receiver{consumer: consumer, kit: kit}, nil
}

// Run receives until the context ends, and then returns nil. It retries through any outage
// of NATS or the database. It fails only with [evtoutbox.ErrSetup].
func (r *Receiver) Run(ctx context.Context) error {
	js := jetStreamOf(r.consumer)
	if js == nil {
		return r.kit.Run(ctx, func(ctx context.Context, kit *receiverkit.Session) error {
			err := (&session{kit: kit, consumer: r.consumer}).run(ctx)
			if errors.Is(err, nats.ErrConnectionClosed) || errors.Is(err, jetstream.ErrConnectionClosed) {
				return evtoutbox.ClientUnusable(evtoutbox.BadSetup(nats.ErrConnectionClosed, closedRemedy))
			}
			return explainMissing(err, kit.Started())
		})
	}

	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	link := newLink(life, js.Conn())
	return r.kit.Run(ctx, func(ctx context.Context, kit *receiverkit.Session) error {
		for {
			conn := link.current.Load()
			// A session on a silent connection may be stuck, and is left to end by itself.
			// Until then it is like another replica.
			err := receiverkit.Await(conn.inUse, func() (err error) {
				ctx, cancel := context.WithCancel(ctx)
				defer cancel()
				defer context.AfterFunc(conn.inUse, cancel)()
				s := &session{kit: kit, conn: conn.Conn, heard: link.silence.Heard}
				if s.consumer, err = consumerOn(ctx, conn.Conn, js, r.consumer); err == nil {
					err = s.run(ctx)
				}
				if ctx.Err() == nil && conn.IsClosed() {
					return link.down(conn.Conn)
				}
				return err
			})
			if link.life.Err() != nil && ctx.Err() == nil {
				return context.Cause(link.life)
			}
			if conn.inUse.Err() == nil || ctx.Err() != nil {
				return explainMissing(err, kit.Started())
			}
		}
	})
}

func explainMissing(err error, started bool) error {
	if errors.Is(err, jetstream.ErrConsumerNotFound) && !started { // Later, a server may only be restarting.
		return evtoutbox.BadSetup(err, "the consumer does not exist; create it")
	}
	return err
}

func checkConsumer(info *jetstream.ConsumerInfo) error {
	var fault string
	switch config := info.Config; {
	case config.AckPolicy != jetstream.AckExplicitPolicy && config.AckPolicy != jetstream.AckAllPolicy:
		fault = "does not wait for acks; set AckPolicy to AckExplicitPolicy"
	case config.MaxDeliver > 0:
		fault = "drops a message after MaxDeliver deliveries; set that to -1, since the inbox does the retrying"
	case config.InactiveThreshold > 0:
		fault = "is deleted when idle, as it is while the database is down; set Durable, and no InactiveThreshold"
	case config.HeadersOnly:
		fault = "delivers no payloads; unset HeadersOnly"
	case config.MaxAckPending <= 0:
		fault = "has no MaxAckPending, which bounds what is held while order is restored; leave it at the default"
	case len(config.PriorityGroups) > 0:
		fault = "has PriorityGroups; remove them, since receivers take turns by themselves"
	default:
		return nil
	}
	return fmt.Errorf("%w: the consumer %q %s", evtoutbox.ErrSetup, info.Name, fault)
}

// A delivery is one delivery of a message. The consumer numbers deliveries without gaps,
// including redeliveries.
type delivery struct {
	jetstream.Msg
	meta *jetstream.MsgMetadata
}

func (d delivery) number() uint64   { return d.meta.Sequence.Consumer }
func (d delivery) position() uint64 { return d.meta.Sequence.Stream }

func (d delivery) message() evtoutbox.Message {
	wire := receiverkit.Delivery{
		ID: d.Headers().Get(nats.MsgIdHdr), Topic: d.Subject(), Body: d.Data(),
		Position: func() string {
			// A stream that is made anew uses its sequence numbers again.
			return fmt.Sprintf("stream %s, sequence %d, at %s", d.meta.Stream, d.position(), d.meta.Timestamp.UTC().Format(time.RFC3339Nano))
		},
	}
	for name, values := range d.Headers() {
		if isServerHeader(name) {
			continue
		}
		for _, value := range values {
			wire.AddHeader(name, value)
		}
	}
	return wire.Message()
}

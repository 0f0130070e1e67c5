package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/receiverkit"
)

// ReceiverConfig holds the options of a [Receiver]. Only Queue is required.
type ReceiverConfig struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// Queue is the queue to consume. Nothing else may consume it.
	Queue string

	// BatchSize is the most messages in one commit. Twice as many are prefetched.
	// The default is 256.
	BatchSize int

	// ShutdownTimeout is how long storing and acknowledging fetched messages
	// may go on after the context of Run ends. The default is ten seconds.
	ShutdownTimeout time.Duration

	// Logger gets the receiver's log. The default is slog.Default().
	Logger *slog.Logger
}

// Receiver moves messages from a queue into an inbox, in the queue's order, and
// acknowledges each once it is committed there.
//
// Only one of a queue's receivers is active, since two would each get part of a key's messages.
// It holds a lock, which is an empty exclusive queue with ".evtoutbox-lock" added to the name.
// The user must be allowed to configure that queue. The others try the lock each second, and
// the broker logs each refusal. The broker frees a silent receiver's lock after about 9 seconds
// with [Connect], and three times as long with amqp.Dial.
//
// RabbitMQ 4 drops a message that has come back to a quorum queue 20 times, as happens while
// receivers keep dying. After ten, the receiver moves its messages to a queue with
// ".evtoutbox-held" added to the name, which it always empties first. The user must be allowed
// to configure and read that queue, and to write to the default exchange. If not, the receiver
// logs an error and stores the messages as usual.
//
// The receiver waits for another consumer that was there first, and logs an error for one that
// joins later. It stops at start for a missing queue or permission, and at its first message
// for a stream.
//
// A message from another producer gets its ID from message-id, and has no key. Its topic is the
// routing key, or else its type, or else the queue's name. The broker's own headers, such as
// x-death, are left out. Numbers, lists and tables in headers become JSON. A queue has no
// positions, so an invalid message that is redelivered is set aside twice.
type Receiver struct {
	dial  DialFunc
	queue string
	kit   *receiverkit.Receiver
}

// NewReceiver returns a receiver that dials when it runs, and again whenever it has
// lost its connection. An error wraps [evtoutbox.ErrSetup].
func NewReceiver(dial DialFunc, inbox evtoutbox.Inbox, cfg ReceiverConfig) (*Receiver, error) {
	const longestQueue = maxShortString - len(lockSuffix)
	switch {
	case dial == nil:
		return nil, errNoDial
	case cfg.Queue == "" || len(cfg.Queue) > longestQueue:
		return nil, fmt.Errorf("rabbitmq: %w", evtoutbox.BadSetting("Queue", "has %d bytes; set it to a queue's name, of at most %d", len(cfg.Queue), longestQueue))
	}
	kit, err := receiverkit.New("rabbitmq", inbox, receiverkit.Config{BatchSize: cfg.BatchSize, ShutdownTimeout: cfg.ShutdownTimeout, Logger: cfg.Logger})
	if err != nil {
		return nil, err
	}
	asReceiver := func(ctx context.Context) (*amqp.Connection, error) {
		return dial(context.WithValue(ctx, forReceiver{}, true))
	}
	return &Receiver{dial: asReceiver, queue: cfg.Queue, kit: kit}, nil
}

// Run receives until the context ends, and then returns nil. It retries through any outage
// of RabbitMQ or the database. It fails only with [evtoutbox.ErrSetup].
func (r *Receiver) Run(ctx context.Context) error {
	if err := r.checkLogin(ctx); err != nil {
		return err
	}
	return r.kit.Run(ctx, func(ctx context.Context, kit *receiverkit.Session) error {
		return (&session{kit: kit, dial: r.dial, queue: r.queue}).run(ctx)
	})
}

func (r *Receiver) checkLogin(ctx context.Context) error {
	probe, err := New(r.dial, Config{})
	if err != nil {
		return err
	}
	defer probe.Close()
	if err := probe.Check(ctx); errors.Is(err, evtoutbox.ErrSetup) {
		return err
	}
	return nil
}

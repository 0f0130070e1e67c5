package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/sleep"
	"github.com/evtoutbox/outbox/transports/internal/intake"
)

const (
	// lockSuffix ends the name of the exclusive queue that the active receiver holds.
	lockSuffix = ".evtoutbox-lock"
	lockPoll   = time.Second

	consumerTag = "evtoutbox"

	// consumerPoll is how often a busy receiver looks for a consumer that has joined it.
	consumerPoll = 3 * time.Second

	// batchWait is how long a batch stays open after its first message.
	batchWait = 2 * time.Millisecond
)

// ReceiverConfig holds the options of a [Receiver]. Only Queue is required.
type ReceiverConfig struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// Queue is the queue to consume. Nothing else may consume it.
	Queue string

	// BatchSize is the most messages in one commit. Twice as many are prefetched.
	// The default is 256.
	BatchSize int

	// ShutdownTimeout is how long storing and acknowledging the messages in hand
	// may go on after the context of Run ends. The default is ten seconds.
	ShutdownTimeout time.Duration

	// Logger gets the receiver's log. The default is slog.Default().
	Logger *slog.Logger
}

// Receiver moves messages from a queue into an inbox, in the queue's order, and
// acknowledges each once it is committed there.
//
// Of the receivers on one queue, one is active and the rest stand by. The active
// one holds an empty exclusive queue, named like the queue with ".evtoutbox-lock"
// added, which the user must be allowed to configure.
//
// RabbitMQ 4 drops a message that has come back to a quorum queue 20 times, as it does
// while receivers keep dying. After ten, the receiver logs that and moves the messages
// in hand to a queue with ".evtoutbox-held" added, which it empties first. The user
// must be allowed to configure and read that one, and write to the default exchange.
type Receiver struct {
	dial   DialFunc
	queue  string
	intake *intake.Intake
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
	in, err := intake.New("rabbitmq", inbox, intake.Config{BatchSize: cfg.BatchSize, ShutdownTimeout: cfg.ShutdownTimeout, Logger: cfg.Logger})
	if err != nil {
		return nil, err
	}
	asReceiver := func(ctx context.Context) (*amqp.Connection, error) {
		return dial(context.WithValue(ctx, forReceiver{}, true))
	}
	return &Receiver{dial: asReceiver, queue: cfg.Queue, intake: in}, nil
}

// Run receives until the context ends, and then returns nil. It outlasts any outage
// of RabbitMQ or the database. It fails only with [evtoutbox.ErrSetup].
func (r *Receiver) Run(ctx context.Context) error {
	if err := r.checkLogin(ctx); err != nil {
		return err
	}
	started := false
	return r.intake.Run(ctx, func(ctx, finish context.Context) error {
		// Each delivery that is not stored counts towards a queue's delivery limit.
		if err := r.intake.CheckInbox(ctx); err != nil {
			return err
		}
		life, disconnect := context.WithCancel(finish)
		conn := connect(life, r.dial)
		defer conn.awaitEnd()
		defer disconnect()
		keep := context.AfterFunc(ctx, disconnect) // Until there are messages to finish.
		ch, err := r.lock(ctx, conn)
		if keep(); err == nil {
			// This returns once the broker has the acks, and has requeued the rest.
			defer ch.Close()
			err = r.emptyHeld(ctx, finish, conn.amqp)
		}
		if err == nil {
			_, err = unconsumed(ch, r.queue)
		}
		var sub *subscription
		if err == nil {
			sub, err = r.subscribe(ch, r.queue)
		}
		if err != nil {
			if started {
				return err
			}
			return r.explain(err)
		}
		started = true
		return r.consume(ctx, finish, sub)
	})
}

func (r *Receiver) checkLogin(ctx context.Context) error {
	probe, err := New(r.dial, Config{})
	if err != nil {
		return err
	}
	defer probe.Close()
	return intake.OnlySetup(probe.Check(ctx))
}

// explain marks the errors that at start are mistakes in set-up.
func (r *Receiver) explain(err error) error {
	switch code := replyCode(err); {
	case isMissingQueue(err):
		return fmt.Errorf("%w: declare the queue: %w", evtoutbox.ErrSetup, err)
	case code == amqp.AccessRefused:
		return fmt.Errorf("%w: let the user read %q and configure %q: %w", evtoutbox.ErrSetup, r.queue, r.queue+lockSuffix, err)
	}
	return err
}

// isMissingQueue is false for a queue whose node is down.
func isMissingQueue(err error) bool {
	return replyCode(err) == amqp.NotFound && strings.Contains(err.Error(), "no queue")
}

type subscription struct {
	ch         *amqp.Channel
	deliveries <-chan amqp.Delivery
	closed     <-chan *amqp.Error
}

// unconsumed returns the queue's length. It fails if the queue has a consumer, since two
// would each get part of a key's messages. An exclusive consumer would not do: quorum
// queues have none. The broker may free a dead receiver's lock before its consumer.
func unconsumed(ch *amqp.Channel, name string) (int, error) {
	queue, err := ch.QueueDeclarePassive(name, false, false, false, false, nil)
	if err == nil && queue.Consumers > 0 {
		err = anotherConsumer(name)
	}
	return queue.Messages, err
}

func anotherConsumer(name string) error {
	return fmt.Errorf("the queue %q has another consumer, which would take messages and break their order; stop it", name)
}

func (r *Receiver) subscribe(ch *amqp.Channel, name string) (_ *subscription, err error) {
	if err := ch.Qos(2*min(r.intake.BatchSize, math.MaxInt16), 0, false); err != nil {
		return nil, err
	}
	sub := &subscription{ch: ch, closed: ch.NotifyClose(make(chan *amqp.Error, 1))}
	sub.deliveries, err = ch.Consume(name, consumerTag, false, false, false, false, nil)
	return sub, err
}

func (s *subscription) endReason() error {
	select {
	case reason := <-s.closed:
		if reason != nil {
			return reason
		}
	default:
	}
	return errors.New("the broker ended the subscription; the queue may have been deleted")
}

// lock returns a channel once the connection holds the lock, as it will until it closes.
func (r *Receiver) lock(ctx context.Context, conn *connection) (*amqp.Channel, error) {
	if err := conn.awaitDial(ctx); err != nil {
		return nil, err
	}
	for first := true; ; first = false {
		ch, err := conn.amqp.Channel()
		if err != nil {
			return nil, err
		}
		const durable, autoDelete, exclusive = false, false, true
		_, err = ch.QueueDeclare(r.queue+lockSuffix, durable, autoDelete, exclusive, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeClassic})
		if replyCode(err) != amqp.ResourceLocked {
			return ch, err
		}
		if first {
			r.intake.Logger.InfoContext(ctx, "standing by while another receiver has the queue", "queue", r.queue)
		}
		if !sleep.For(ctx, lockPoll) {
			return nil, ctx.Err()
		}
	}
}

func (r *Receiver) consume(ctx, finish context.Context, sub *subscription) error {
	looked := time.Now()
	for ctx.Err() == nil {
		batch := r.nextBatch(ctx, sub.deliveries)
		if len(batch) == 0 {
			break
		}
		if slices.ContainsFunc(batch, nearsLimit) {
			return r.rescue(ctx, finish, sub, batch)
		}
		if err := r.store(ctx, finish, batch); err != nil {
			return err
		}
		if time.Since(looked) > consumerPoll {
			// To stop would leave all the messages to the stranger.
			if queue, err := sub.ch.QueueDeclarePassive(r.queue, false, false, false, false, nil); err == nil && queue.Consumers > 1 {
				r.intake.Logger.ErrorContext(ctx, "messages may bypass the inbox", "error", anotherConsumer(r.queue))
			}
			looked = time.Now()
		}
	}
	return sub.endReason()
}

func (r *Receiver) store(ctx, finish context.Context, batch []amqp.Delivery) error {
	msgs := make([]evtoutbox.Message, len(batch))
	for i := range batch {
		if _, ok := batch[i].Headers[streamOffsetHeader].(int64); ok {
			return fmt.Errorf("%w: %q is a stream, which does not remember what was acknowledged; use a quorum queue", evtoutbox.ErrSetup, r.queue)
		}
		msgs[i] = received(r.queue, &batch[i])
	}
	if err := r.intake.Store(ctx, finish, msgs); err != nil {
		return err
	}
	return ackAll(batch)
}

func ackAll(batch []amqp.Delivery) error {
	const andAllBefore = true
	if err := batch[len(batch)-1].Ack(andAllBefore); err != nil {
		return fmt.Errorf("ack: %w", err)
	}
	return nil
}

// nextBatch is empty only when the context or the subscription has ended.
func (r *Receiver) nextBatch(ctx context.Context, deliveries <-chan amqp.Delivery) (batch []amqp.Delivery) {
	var due <-chan time.Time
	for len(batch) < r.intake.BatchSize {
		select {
		case delivery, open := <-deliveries:
			if !open {
				return batch
			}
			if batch = append(batch, delivery); due == nil {
				due = time.After(batchWait)
			}
		case <-due:
			return batch
		case <-ctx.Done():
			return batch
		}
	}
	return batch
}

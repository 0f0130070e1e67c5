package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// DialFunc opens a new connection, which the transport or receiver then owns. It may be called
// concurrently, and must leave amqp.Config.Recovery nil. The context is for the dial alone.
// [Connect] makes a DialFunc from a URL.
type DialFunc func(ctx context.Context) (*amqp.Connection, error)

// Config holds the options of a [Transport]. The zero value is ready to use.
type Config struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// Exchange receives every message. The default exchange, "", delivers to the
	// queue whose name is the topic.
	Exchange string
}

const (
	// maxPrivateChannels bounds the messages that are being tried on their own.
	maxPrivateChannels = 16

	// maxSharedTries limits how often a message is resent because other messages closed its
	// channel.
	maxSharedTries = 3
)

var (
	errTransportClosed  = evtoutbox.ClientUnusable(errors.New("the transport is closed; keep it open until Run returns"))
	errNoPrivateChannel = errors.New("the broker is refusing messages, and others are being tried alone to find which; check their size, and the user's write access")
	errNoDial           = fmt.Errorf("rabbitmq: %w: the dial function is nil; pass one from rabbitmq.Connect", evtoutbox.ErrSetup)
)

// Transport publishes to RabbitMQ. It is an [evtoutbox.Transport] and an
// [evtoutbox.Checker].
type Transport struct {
	dial     DialFunc
	exchange string
	life     context.Context
	end      context.CancelFunc

	liveness     liveness
	throttle     throttle
	privateSlots chan struct{}
	forbidden    sync.Map // The topics that were last refused for want of permission.

	mu     sync.Mutex
	conn   *connection
	shared *channel
}

// New returns a transport that dials when it is first used, and again whenever
// its connection is lost or silent.
func New(dial DialFunc, cfg Config) (*Transport, error) {
	switch {
	case dial == nil:
		return nil, errNoDial
	case len(cfg.Exchange) > maxShortString:
		return nil, fmt.Errorf("rabbitmq: %w", evtoutbox.BadSetting("Exchange", "is longer than AMQP's 255 bytes; shorten it"))
	}
	t := &Transport{dial: dial, exchange: cfg.Exchange, privateSlots: make(chan struct{}, maxPrivateChannels)}
	t.life, t.end = context.WithCancel(context.Background())
	return t, nil
}

// Publish sends one message and waits for the broker's confirm, or for the
// context to end.
func (t *Transport) Publish(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
	p, err := publishing(msg)
	if err != nil {
		return evtoutbox.Permanent(fmt.Errorf("rabbitmq: %w", err))
	}
	if t.exchange == "" { // It routes to one queue, so a nack leaves no copy.
		return t.classify(msg.Topic, t.send(ctx, msg.Topic, p))
	}
	return t.classify(msg.Topic, t.throttle.publish(ctx, msg.Topic, msg.ID, func() error { return t.send(ctx, msg.Topic, p) }))
}

// send publishes a message, and returns an error that one message may have caused only if this
// message did. The broker refuses a message by closing its channel, which fails all the others
// on it with the same error. If the error does not identify the message, send tries it on a
// channel of its own.
func (t *Transport) send(ctx context.Context, topic string, p amqp.Publishing) error {
	// A topic known to be forbidden goes alone from the start, or each probe of
	// it would make duplicates of other topics' messages.
	_, alone := t.forbidden.Load(topic)
	for tries := 1; !alone; tries++ {
		err := t.publishShared(ctx, topic, p)
		if !mayBeCausedByOneMessage(err) {
			return err
		}
		limit, isSize := sizeLimit(err)
		if isSize && len(p.Body) > limit {
			return err
		}
		forbidden, isTopic := forbiddenTopic(err)
		if isTopic && forbidden == topic {
			t.forbidden.Store(topic, nil)
			return err
		}
		alone = !isSize && !isTopic || tries == maxSharedTries
	}
	err := t.publishAlone(ctx, topic, p)
	if replyCode(err) == amqp.AccessRefused {
		t.forbidden.Store(topic, nil)
	} else if err == nil {
		t.forbidden.Delete(topic)
	}
	return err
}

func (t *Transport) publishShared(ctx context.Context, topic string, p amqp.Publishing) error {
	shared, err := t.sharedChannel()
	if err != nil {
		return err
	}
	if err = shared.publish(ctx, topic, p); err == nil {
		t.liveness.detector.Heard()
	}
	return err
}

func (t *Transport) publishAlone(ctx context.Context, topic string, p amqp.Publishing) error {
	select {
	case t.privateSlots <- struct{}{}:
		defer func() { <-t.privateSlots }()
	default:
		return errNoPrivateChannel // The relay does the waiting.
	}
	shared, err := t.sharedChannel()
	if err != nil {
		return err
	}
	private := openChannel(shared.conn, t.exchange)
	defer close(private.discard)
	return private.publish(ctx, topic, p)
}

// sharedChannel replaces the connection and the channel as needed, without
// waiting for either.
func (t *Transport) sharedChannel() (*channel, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.life.Err() != nil {
		return nil, errTransportClosed
	}
	if t.conn == nil || t.conn.broken() {
		t.conn, t.shared = connect(t.life, t.dial), nil
		go t.liveness.watch(t.life, t.conn, t.dial)
	}
	if t.shared == nil || isClosed(t.shared.ended) {
		t.shared = openChannel(t.conn, t.exchange)
	}
	return t.shared, nil
}

// Close closes the connection, and fails publishes that are still waiting. It
// waits a few seconds at most for a broker that does not answer.
func (t *Transport) Close() error {
	t.mu.Lock()
	t.end()
	conn := t.conn
	t.mu.Unlock()
	if conn != nil && !conn.awaitEnd() {
		return errors.New("rabbitmq: the broker does not answer; the connection will close in the background")
	}
	return nil
}

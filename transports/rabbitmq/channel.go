package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	// queueBuffer lets a relay's default MaxInFlight queue without blocking.
	queueBuffer  = 2048
	returnBuffer = 256
)

var (
	errReturned = errors.New("no queue is bound for it; bind one, or with no exchange set, declare a queue of that name")
	errNacked   = errors.New("a queue refused it; it may be full, or short of replicas")
	errSilent   = errors.New("the connection stopped answering, and was dropped")
)

// A channel is an AMQP channel in confirm mode. Its own goroutines make all the calls on it,
// since those calls ignore contexts and block during an alarm.
type channel struct {
	conn     *connection
	amqp     *amqp.Channel // Set before the first write.
	exchange string
	outgoing chan *attempt
	acked    chan *attempt    // To the listener, which first takes in all returns.
	unmarked chan amqp.Return // A copy of each return, until the listener has marked it.
	discard  chan struct{}    // Its owner closes this to close the channel.

	ended chan struct{} // Closed once err is set, and all returns are taken in.
	err   error

	mu       sync.Mutex
	watching map[string][]*attempt // By message ID, since a return has no delivery tag.
}

// An attempt is one message on one channel.
type attempt struct {
	ctx      context.Context
	key      string
	msg      amqp.Publishing
	step     chan struct{} // Signalled once it is written, and again once returned is final.
	confirm  *amqp.DeferredConfirmation
	writeErr error
	returned bool // Guarded by channel.mu.
}

// openChannel returns at once. Messages queue until the channel is open.
func openChannel(conn *connection, exchange string) *channel {
	c := &channel{
		conn: conn, exchange: exchange, watching: map[string][]*attempt{},
		outgoing: make(chan *attempt, queueBuffer), acked: make(chan *attempt, queueBuffer),
		unmarked: make(chan amqp.Return, returnBuffer+1),
		discard:  make(chan struct{}), ended: make(chan struct{}),
	}
	go func() {
		if c.err = c.run(); conn.silent.Load() {
			c.err = errSilent
		}
		close(c.ended)
	}()
	return c
}

// run opens the channel and listens to it. It returns the reason for its end.
func (c *channel) run() error {
	<-c.conn.dialed
	if c.conn.err != nil {
		return c.conn.err
	}
	ch, err := c.conn.amqp.Channel()
	if err != nil {
		return fmt.Errorf("cannot open a channel: %w", err)
	}
	closes := ch.NotifyClose(make(chan *amqp.Error, 1))
	ch.NotifyReturn(c.unmarked) // The client serves its listeners in order.
	returns := ch.NotifyReturn(make(chan amqp.Return, returnBuffer))
	if err := ch.Confirm(false); err != nil {
		_ = ch.Close()
		return fmt.Errorf("cannot turn on confirms: %w", err)
	}
	c.amqp = ch
	go c.write()

	for {
		select {
		case returned, open := <-returns:
			if open {
				c.markReturned(returned.MessageId)
				continue
			}
			if reason := <-closes; reason != nil {
				return reason
			}
			return amqp.ErrClosed
		case a := <-c.acked:
			// The broker acks an unroutable message too, after returning it. So
			// its return, if there is one, is in the buffer by now.
			for range len(returns) {
				c.markReturned((<-returns).MessageId)
			}
			a.step <- struct{}{}
		}
	}
}

func (c *channel) write() {
	const mandatory, immediate = true, false
	frameMax := c.conn.amqp.Config.FrameSize
	for {
		select {
		case a := <-c.outgoing:
			if a.ctx.Err() != nil {
				continue
			}
			if frameMax > 0 && headerFrameBytes(&a.msg) > frameMax {
				a.writeErr = evtoutbox.Permanent(fmt.Errorf("the headers do not fit the connection's frame_max of %d bytes; shrink them, or raise that", frameMax))
			} else {
				a.confirm, a.writeErr = c.amqp.PublishWithDeferredConfirm(c.exchange, a.key, mandatory, immediate, a.msg)
			}
			a.step <- struct{}{}
		case <-c.discard:
			_ = c.amqp.Close()
			return
		case <-c.ended:
			return
		}
	}
}

// publish returns nil if the broker has confirmed the message and not returned it.
func (c *channel) publish(ctx context.Context, key string, msg amqp.Publishing) error {
	if reason := c.conn.blockedBy.Load(); reason != nil {
		return fmt.Errorf("the broker has blocked publishers (%s); clear its alarm", *reason)
	}
	a := &attempt{ctx: ctx, key: key, msg: msg, step: make(chan struct{}, 1)}
	c.watch(a)
	defer c.forget(a)

	if err := c.pass(a, c.outgoing); err != nil {
		return err
	}
	if errors.Is(a.writeErr, evtoutbox.ErrPermanent) {
		return a.writeErr
	}
	if a.writeErr != nil { // The channel or its connection is closing.
		return c.awaitEnd(ctx)
	}
	select {
	case <-a.confirm.Done():
	case <-ctx.Done():
		return ctx.Err()
	}
	if !a.confirm.Acked() {
		// A closed channel nacks all that is pending.
		if c.amqp.IsClosed() {
			return c.awaitEnd(ctx)
		}
		return errNacked
	}
	if len(c.unmarked) > 0 {
		if err := c.pass(a, c.acked); err != nil && !isClosed(c.ended) {
			return err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if a.returned {
		return errReturned
	}
	return nil
}

// pass hands the attempt to one of the channel's goroutines and waits for its step.
func (c *channel) pass(a *attempt, to chan<- *attempt) error {
	select {
	case to <- a: // The usual case, which is cheaper on its own.
		to = nil
	default:
	}
	for {
		select {
		case to <- a:
			to = nil
		case <-a.step:
			return nil
		case <-c.ended:
			if len(a.step) == 0 {
				return c.err
			}
		case <-a.ctx.Done():
			return a.ctx.Err()
		}
	}
}

func (c *channel) awaitEnd(ctx context.Context) error {
	select {
	case <-c.ended:
		return c.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *channel) watch(a *attempt) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watching[a.msg.MessageId] = append(c.watching[a.msg.MessageId], a)
}

func (c *channel) forget(a *attempt) {
	c.mu.Lock()
	defer c.mu.Unlock()
	id := a.msg.MessageId
	if others := slices.DeleteFunc(c.watching[id], func(other *attempt) bool { return other == a }); len(others) > 0 {
		c.watching[id] = others
	} else {
		delete(c.watching, id)
	}
}

// markReturned marks every attempt with the ID. At worst that repeats a message.
func (c *channel) markReturned(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, a := range c.watching[id] {
		a.returned = true
	}
	select {
	case <-c.unmarked:
	default:
	}
}

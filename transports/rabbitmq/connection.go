package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	dialTimeout  = 30 * time.Second
	closeTimeout = 2 * time.Second

	// An unanswered dial lasts 30 s and cannot be cancelled, so another starts beside it after
	// redialAfter.
	redialAfter = 2 * time.Second
)

var errUnparsableURL = evtoutbox.BadSetting("URL", "does not parse; percent-encode the user and password")

// A connection is the result of one dial. It is replaced, never reopened.
type connection struct {
	dialed chan struct{} // Closed once amqp or err is set.
	amqp   *amqp.Connection
	err    error

	ended     chan struct{}          // Closed once the dial has failed or the socket is closed.
	blockedBy atomic.Pointer[string] // The broker's reason, during an alarm.
	silent    atomic.Bool            // It was dropped for not answering.
}

// connect dials in the background. The connection lasts until the context ends.
func connect(ctx context.Context, dial DialFunc) *connection {
	c := &connection{dialed: make(chan struct{}), ended: make(chan struct{})}
	go func() {
		defer close(c.ended)
		if c.amqp, c.err = dialUntilAnswered(ctx, dial); c.err != nil {
			close(c.dialed)
			return
		}
		defer context.AfterFunc(ctx, func() { closeConnection(c.amqp) })()
		alarms := c.amqp.NotifyBlocked(make(chan amqp.Blocking, 1))
		close(c.dialed)
		for alarm := range alarms {
			if alarm.Active {
				c.blockedBy.Store(&alarm.Reason)
			} else {
				c.blockedBy.Store(nil)
			}
		}
	}()
	return c
}

// dialUntilAnswered dials every few seconds, and returns the result of the first dial to
// finish.
func dialUntilAnswered(ctx context.Context, dial DialFunc) (*amqp.Connection, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	type outcome struct {
		conn *amqp.Connection
		err  error
	}
	first := make(chan outcome)
	for {
		go func() {
			conn, err := dialChecked(ctx, dial)
			select {
			case first <- outcome{conn, err}:
			case <-ctx.Done():
				if err == nil {
					closeConnection(conn)
				}
			}
		}()
		select {
		case got := <-first:
			return got.conn, got.err
		case <-ctx.Done():
			return nil, fmt.Errorf("cannot connect: %w", ctx.Err())
		case <-time.After(redialAfter):
		}
	}
}

func closeConnection(conn *amqp.Connection) { _ = conn.CloseDeadline(time.Now().Add(closeTimeout)) }

func dialChecked(ctx context.Context, dial DialFunc) (*amqp.Connection, error) {
	conn, err := dial(ctx)
	if urlErr, ok := errors.AsType[*url.Error](err); ok && urlErr.Op == "parse" {
		// The parser's own error repeats the URL, password and all.
		return nil, errUnparsableURL
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("cannot connect: %w", err)
	case conn == nil:
		return nil, fmt.Errorf("%w: the dial function returned neither a connection nor an error", evtoutbox.ErrSetup)
	case conn.IsRecoveryEnabled():
		closeConnection(conn)
		return nil, fmt.Errorf("%w: the transport reconnects by itself and must see each close; leave amqp.Config.Recovery nil", evtoutbox.ErrSetup)
	}
	return conn, nil
}

func (c *connection) awaitDial(ctx context.Context) error {
	select {
	case <-c.dialed:
		return c.err
	case <-ctx.Done():
		return fmt.Errorf("cannot connect: %w", ctx.Err())
	}
}

// broken reports whether the connection is known to be of no more use.
func (c *connection) broken() bool {
	return isClosed(c.dialed) && (c.err != nil || c.amqp.IsClosed())
}

// awaitEnd waits a few seconds for the connection to close, after its context has ended.
func (c *connection) awaitEnd() (ended bool) {
	select {
	case <-c.ended:
		return true
	case <-time.After(2 * closeTimeout):
		return false
	}
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
